"""Add Petal's probes to a program at source level, in a form that leaves its schedule alone.

Each use of a group gets a private copy, `gUG`, `gUG0`, ..., and each copy drives one-bit probe cells
whose names hold the call graph. A probe is a combinational, shareable primitive with a unique parameter,
so passes that count stateful cells ignore it and none merges two; it reads its own output, so it is not dead.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from wavescope.cycles.calyx import syntax as s
from wavescope.cycles.calyx.design import Design
from wavescope.cycles.calyx.interfaces import go_ports
from wavescope.cycles.calyx.parser import parse

PROBE = "wavescope_probe"
_PRIMITIVE = f"""comb primitive {PROBE}<"share"=1>[ID](in: 1) -> (@stable one: 1, out: 1) {{
  assign one = 1'b1;
  assign out = in;
}}"""


@dataclass(frozen=True, slots=True)
class Site:
    """A place in a component's control. `descriptor` is its path in the tree, spelt as Petal does."""

    component: str
    descriptor: str
    node: s.Control
    enable: str = ""  # the private group's name; empty for a compound statement


@dataclass(frozen=True, slots=True)
class Probed:
    design: Design
    sites: tuple[Site, ...]


def add_probes(design: Design) -> Probed:
    program, sites = design.program, []
    for component in design.bottom_up():
        if component.groups or not isinstance(component.control, s.Empty):
            prober = _Prober(design, component)
            program = program.with_component(prober.finish())
            sites += prober.sites
    (primitive,) = parse(_PRIMITIVE).definitions
    program = replace(program, definitions=(replace(primitive, line=0), *program.definitions))
    return Probed(design.with_program(program), tuple(sites))


def probed_enable(cell: str, component: str) -> str | None:
    """The private group whose activity the probe `cell` shows, if it is a group probe."""
    suffix = f"___{component}_group_probe"
    return cell.removesuffix(suffix) if cell.endswith(suffix) else None


class _Prober:
    def __init__(self, design: Design, component: s.Component) -> None:
        self._design, self._component = design, component
        self._cells = {cell.name: cell for cell in component.cells}
        self._sources = {group.name: group for group in component.groups}
        self._uses: Counter[str] = Counter()
        self._groups: list[s.Group] = []
        self._probes: dict[str, s.Cell] = {}
        self.sites: list[Site] = []

    def finish(self) -> s.Component:
        component = self._component
        alone = isinstance(component.control, s.Enable | s.Invoke)
        everything = (*component.continuous, *(a for g in component.groups for a in g.assignments))
        started = {
            a.target.group for a in everything if isinstance(a.target, s.Hole) and a.target.name == "go"
        }
        for group in component.groups:  # first, because a group must be defined before it is started
            if group.name in started:
                self._copy(group, group.name)
        control = self._visit(component.control, f"{component.name}.{'0' * alone}")
        cells = (*component.cells, *self._probes.values())
        return replace(component, cells=cells, groups=tuple(self._groups), control=control)

    def _visit(self, node: s.Control, slot: str) -> s.Control:
        if isinstance(node, s.Empty):
            return node
        if isinstance(node, s.Enable):
            return replace(node, group=self._private(node, node.group, slot))
        if isinstance(node, s.Invoke):
            return self._invoke(node, slot)
        self.sites.append(Site(self._component.name, f"{slot}-", node))
        if isinstance(node, s.If | s.While) and node.comb_group:
            node = replace(node, comb_group=self._private(node, node.comb_group, f"{slot}-c"))
        selectors = iter(
            map(str, range(len(node.body)))
            if isinstance(node, s.Block)
            else "tf"
            if isinstance(node, s.If)
            else "b"
        )
        return s.map_children(node, lambda child: self._visit(child, f"{slot}-{next(selectors)}"))

    def _private(self, node: s.Control, group: str, slot: str) -> str:
        name = f"{group}UG{self._uses[group] - 1 if self._uses[group] else ''}"
        self._uses[group] += 1
        self.sites.append(Site(self._component.name, slot, node, name))
        self._copy(self._sources[group], name)
        return name

    def _copy(self, group: s.Group, name: str) -> None:
        def rename(atom: s.Atom) -> s.Atom:
            return s.Hole(name, atom.name) if isinstance(atom, s.Hole) and atom.group == group.name else atom

        assignments = [
            replace(a.substitute(rename), target=s.Hole(name, "done"))
            if a.target == s.Hole(group.name, "done")
            else a.substitute(rename)
            for a in group.assignments
        ]
        self._groups.append(
            replace(group, name=name, assignments=(*assignments, *self._watch(name, assignments, group.comb)))
        )

    def _invoke(self, node: s.Invoke, slot: str) -> s.Control:
        stem = f"invoke_{node.cell}" + (f"_{node.comb_group}" if node.comb_group else "")
        name = f"{stem}{self._uses[f'invoke {stem}']}UG"
        self._uses[f"invoke {stem}"] += 1
        self.sites.append(Site(self._component.name, slot, node, name))
        held = self._sources[node.comb_group].assignments if node.comb_group else ()
        probes = list(self._watch(name, list(held), comb=True))
        callee = self._design.definitions[self._cells[node.cell].prototype]
        if isinstance(callee, s.Component):
            probes.append(self._drive(f"{node.cell}___{name}", "cell"))
        if not node.static:
            self._groups.append(s.Group(name, (*held, *probes), comb=True))
            return replace(node, comb_group=name)
        # The compiler refuses `with` on a static invoke, so the probes run beside it.
        intervals = (s.attribute(port.attributes, "interval") for port in callee.inputs)
        latency = node.latency or callee.latency or next(filter(None, intervals), 1)
        self._groups.append(s.Group(name, (*held, *probes), latency=latency))
        return s.Block("par", (replace(node, comb_group=None), s.Enable(name)), static=True)

    def _watch(self, group: str, assignments: list[s.Assignment], comb: bool) -> Iterator[s.Assignment]:
        yield self._drive(group, "group")
        conditions: dict[tuple[str, str], list[s.Guard | None]] = {}
        for a in assignments:
            if isinstance(a.target, s.Hole):
                if a.target.name == "go":
                    conditions.setdefault((a.target.group, "se"), []).append(a.guard)
            elif a.target.cell:
                definition = self._design.definitions[self._cells[a.target.cell].prototype]
                starts = a.target.name in go_ports(definition)
                if isinstance(definition, s.Component):
                    if starts:
                        conditions.setdefault((a.target.cell, "cell"), []).append(a.guard)
                elif starts:
                    conditions.setdefault((a.target.cell, "primitive"), []).append(_when_high(a))
                elif definition.comb or comb:
                    conditions.setdefault((a.target.cell, "primitive"), []).append(None)
        for (target, kind), guards in conditions.items():
            known = tuple(guard for guard in guards if guard is not None)
            guard = (
                None if len(known) < len(guards) else known[0] if len(known) == 1 else s.Operation("|", known)
            )
            yield self._drive(f"{target}___{group}", kind, guard)

    def _drive(self, path: str, kind: str, guard: s.Guard | None = None) -> s.Assignment:
        name = f"{path}___{self._component.name}_{kind}_probe"
        self._probes.setdefault(
            name, s.Cell(name, PROBE, (len(self._probes),), attributes=(("protected", 1),))
        )
        return s.Assignment(s.Port(name, "in"), s.Port(name, "one"), guard)


def _when_high(assignment: s.Assignment) -> s.Guard | None:
    parts = tuple(part for part in (assignment.guard, assignment.value) if part not in (None, s.ONE) and part)
    return None if not parts else parts[0] if len(parts) == 1 else s.Operation("&", parts)
