"""A component being rewritten: its parts by name, fresh names, and the clean-up afterwards."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design
from wavescope.calyx.language.renaming import rename_control, rename_group, rename_parts


@dataclass(frozen=True, slots=True)
class Change:
    """One application of a rule, at a line of the original source."""

    rule: str
    line: int
    description: str


class Editor:
    def __init__(self, design: Design, component: s.Component) -> None:
        self.design = design
        self.component = component
        self.control = component.control
        self.cells = {cell.name: cell for cell in component.cells}
        self.groups = {group.name: group for group in component.groups}
        self.continuous: dict[str, list[s.Assignment]] = defaultdict(list)  # by the cell that they drive
        self.changes: list[Change] = []
        self._original_names: dict[str, str] = {}
        self._idle = {g.latency: g.name for g in reversed(component.groups) if not g.assignments}
        self._taken = {*self.cells, *self.groups, *(p.name for p in (*component.inputs, *component.outputs))}
        self.connect(component.continuous)

    def definition(self, cell: str) -> s.Primitive | s.Component:
        return self.design.definitions[self.cells[cell].prototype]

    def library_type(self, cell: str) -> str:
        """The cell's primitive, if it is the library's own and so behaves as documented; else empty."""
        prototype = self.cells[cell].prototype
        return prototype if self.design.library.get(prototype) is self.definition(cell) else ""

    def is_comb(self, cell: str) -> bool:
        return self.definition(cell).comb

    def is_external(self, cell: str) -> bool:
        return self.cells[cell].reference or bool(s.attribute(self.cells[cell].attributes, "external"))

    def is_stable(self, port: s.Port) -> bool:
        """Whether the port holds state, and so does not follow its cell's inputs within a cycle."""
        if not port.cell or self.is_done(port):
            return True
        outputs = self.definition(port.cell).outputs
        return any(p.name == port.name and s.attribute(p.attributes, "stable") for p in outputs)

    def is_go(self, place: s.Atom) -> bool:
        return self._is_among(place, s.go_ports)

    def is_done(self, place: s.Atom) -> bool:
        return self._is_among(place, s.done_ports)

    def _is_among(self, atom: s.Atom, ports: Callable[[s.Signature], list[str]]) -> bool:
        return isinstance(atom, s.Port) and bool(atom.cell) and atom.name in ports(self.definition(atom.cell))

    def latency(self, cell: str) -> int | None:
        """The cycles from go to done that a primitive declares."""
        definition = self.definition(cell)
        starts = [port for port in definition.inputs if s.attribute(port.attributes, "go")]
        if not isinstance(definition, s.Primitive) or len(starts) != 1:
            return None
        return s.attribute(starts[0].attributes, "interval")

    def constant(self, atom: s.Atom) -> s.Constant | None:
        if isinstance(atom, s.Port) and atom.cell and self.library_type(atom.cell) == "std_const":
            width, value = map(int, self.cells[atom.cell].arguments)
            return s.Constant(width, value)
        return atom if isinstance(atom, s.Constant) else None

    def assignments(self, group: str | None) -> list[s.Assignment]:
        """What is active while a group runs: its own assignments, and those of the groups that it starts."""
        names = [group] if group else []
        found: list[s.Assignment] = []
        for name in names:
            found += self.groups[name].assignments
            started = (a.target for a in self.groups[name].assignments if isinstance(a.target, s.Hole))
            names += {hole.group for hole in started} - set(names)
        return found

    def cone(self, roots: Iterable[s.Atom], active: Iterable[s.Assignment] = ()) -> list[s.Assignment]:
        """The assignments, active or continuous, on which `roots` depend within one cycle."""
        driving = defaultdict(list)
        for assignment in active:
            driving[cell_of(assignment.target)].append(assignment)
        found = []
        seen = set()
        pending = list(roots)
        while pending:
            port = pending.pop()
            if isinstance(port, s.Port) and port.cell not in seen and not self.is_stable(port):
                seen.add(port.cell)
                inputs = [*driving[port.cell], *self.continuous.get(port.cell, ())]
                if self.library_type(port.cell).startswith("comb_mem"):
                    inputs = [a for a in inputs if a.target.name.startswith("addr")]
                found += inputs
                pending += s.reads(inputs)
        return found

    def fan_in(self, roots: Sequence[s.Atom], active: Iterable[s.Assignment] = ()) -> list[s.Atom]:
        """`roots`, and all that their cone reads."""
        return [*roots, *s.reads(self.cone(roots, active))]

    def fresh(self, wanted: str) -> str:
        names = chain([wanted], (f"{wanted}_{number}" for number in count(2)))
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        return name

    def add_cell(self, cell: s.Cell) -> str:
        """Add under a fresh name. If the name's holder falls out of use, the newcomer takes the name."""
        name = self.fresh(cell.name)
        self.cells[name] = replace(cell, name=name)
        self._original_names[name] = self._original_names.get(cell.name, cell.name)
        return name

    def add_group(self, group: s.Group) -> str:
        """As `add_cell`."""
        name = self.fresh(group.name)
        self.groups[name] = rename_group(group, {group.name: name})
        self._original_names[name] = self._original_names.get(group.name, group.name)
        return name

    def connect(self, assignments: Iterable[s.Assignment]) -> None:
        for assignment in assignments:
            self.continuous[cell_of(assignment.target)].append(assignment)

    def substitute(self, change: s.Substitution) -> None:
        """Apply `change` wherever a port is read."""
        self.groups |= {group.name: rename_group(group, {}, change) for group in self.used_groups()}
        for assignments in self.continuous.values():
            assignments[:] = [assignment.substitute(change) for assignment in assignments]
        self.control = rename_control(self.control, {}, change)

    def wait(self, cycles: int) -> s.Control:
        """A static statement that does nothing for `cycles`."""
        if not cycles:
            return s.Empty()
        if cycles not in self._idle:
            self._idle[cycles] = self.add_group(s.Group(f"wait_{cycles}", (), latency=cycles))
        return s.Enable(self._idle[cycles])

    def note(self, rule: str, line: int, description: str) -> None:
        self.changes.append(Change(rule, line, description))

    def where(self, node: s.Node) -> str:
        return self.design.sources.line_text(node.line)

    def all_continuous(self) -> list[s.Assignment]:
        return [assignment for assignments in self.continuous.values() for assignment in assignments]

    def used_groups(self) -> list[s.Group]:
        names = {name for node in s.walk(self.control) if (name := s.group_of(node))}
        names |= {a.target.group for a in self.continuous.get("", ()) if isinstance(a.target, s.Hole)}
        names |= {a.target.group for n in names for a in self.assignments(n) if isinstance(a.target, s.Hole)}
        return [group for group in self.groups.values() if group.name in names]

    def finish(self) -> s.Component:
        """The component without what has fallen out of use."""
        groups = self.used_groups()
        used = self._used_cells(groups)
        cells = tuple(cell for cell in self.cells.values() if cell.name in used)
        present = used | {group.name for group in groups}
        names: dict[str, str] = {}
        for name, wanted in self._original_names.items():
            if name in present and wanted not in present and (wanted in self.cells or wanted in self.groups):
                names[name] = wanted
                present.add(wanted)
        wires = tuple(a for a in self.all_continuous() if cell_of(a.target) in used)
        kept = replace(self.component, cells=cells, groups=tuple(groups), continuous=wires)
        return rename_parts(replace(kept, control=self.control), names)

    def _used_cells(self, groups: list[s.Group]) -> set[str]:
        pending = ["", *(cell_of(atom) for node in s.walk(self.control) for atom in control_atoms(node))]
        pending += [cell_of(x) for g in groups for a in g.assignments for x in (a.target, *a.reads())]
        pending += filter(self.is_external, self.cells)
        pending += [cell for cell in self.continuous if cell and not self.is_comb(cell)]
        used: set[str] = set()
        while pending:
            if (cell := pending.pop()) not in used:
                used.add(cell)
                pending += [cell_of(atom) for a in self.continuous.get(cell, ()) for atom in a.reads()]
        return used


def cell_of(atom: s.Atom) -> str:
    return atom.cell if isinstance(atom, s.Port) else ""


def control_atoms(node: s.Control) -> Iterator[s.Atom]:
    """The ports that a statement itself names; a whole cell is a port without a name."""
    if isinstance(node, s.If | s.While):
        yield node.port
    elif isinstance(node, s.Invoke):
        yield from (s.Port(cell, "") for cell in (node.cell, *(actual for _, actual in node.references)))
        yield from (atom for _, atom in (*node.inputs, *node.outputs))
