"""Newer compilers' `fsm` blocks, as the register and wires that they stand for. Any compiler takes those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from wavescope.calyx.language import syntax as s

_CONTROL = (("control", 1),)  # or the compiler may drop the guards of a cell's inputs


@dataclass(frozen=True, slots=True)
class State(s.Node):
    """The first transition whose guard holds is taken; a guard of None always does."""

    number: int
    assignments: tuple[s.Assignment, ...]
    transitions: tuple[tuple[s.Guard | None, int], ...]


@dataclass(frozen=True, slots=True)
class Machine(s.Node):
    name: str
    states: tuple[State, ...]


def with_machines(component: s.Component, machines: Sequence[Machine]) -> s.Component:
    """Each machine is in state 0 after reset, and steps in every cycle, whether it was started or not."""
    cells, groups, wires = list(component.cells), list(component.groups), list(component.continuous)
    enabled = {s.group_of(node) for node in s.walk(component.control)}
    holes: dict[s.Atom, str] = {}
    for machine in machines:
        name = machine.name
        line = machine.line
        numbers = [n for state in machine.states for n in (state.number, *(n for _, n in state.transitions))]
        width = max(numbers).bit_length() or 1
        register = _add(cells, s.Cell(f"{name}_state", "std_reg", (width,), line=line))
        start, done = (s.Hole(name, role) for role in ("start", "done"))
        for hole in (start, done):
            holes[hole] = _add(cells, s.Cell(f"{name}_{hole.name}", "std_wire", (1,), line=line))
        wires.append(s.Assignment(s.Port(register, "write_en"), s.ONE, line=line))
        wires += [wire for state in machine.states for wire in _wires(state, register, width)]
        if name in enabled:
            run = (s.Assignment(start, s.ONE, line=line), s.Assignment(done, done, line=line))
            groups.append(s.Group(name, run, line=line))

    def rewired(assignment: s.Assignment, group: str = "") -> s.Assignment:
        target = assignment.target
        if target in holes and target != s.Hole(group, "done"):
            assignment = replace(assignment, target=s.Port(holes[target], "in"))
        return assignment.substitute(lambda atom: s.Port(holes[atom], "out") if atom in holes else atom)

    groups = [replace(g, assignments=tuple(rewired(a, g.name) for a in g.assignments)) for g in groups]
    groups = [group if group.name in enabled else _opaque(group) for group in groups]
    return replace(component, cells=tuple(cells), groups=tuple(groups), continuous=tuple(map(rewired, wires)))


def _opaque(group: s.Group) -> s.Group:
    """Calyx 0.7.1 replaces a group that plainly waits for one cell, and loses those that wires start."""

    def hide(a: s.Assignment) -> s.Assignment:
        if a.target != s.Hole(group.name, "done"):
            return a
        return replace(a, value=s.ONE, guard=s.conjunction(a.guard, s.Operation("==", (a.value, s.ONE))))

    return replace(group, assignments=tuple(map(hide, group.assignments)))


def _add(cells: list[s.Cell], cell: s.Cell) -> str:
    name = cell.name
    while any(other.name == name for other in cells):
        name += "_"
    cells.append(replace(cell, name=name, attributes=_CONTROL))
    return name


def _wires(state: State, register: str, width: int) -> Iterator[s.Assignment]:
    here = s.Operation("==", (s.Port(register, "out"), s.Constant(width, state.number)))
    yield from (replace(a, guard=s.conjunction(here, a.guard)) for a in state.assignments)
    undecided: list[s.Guard] = [here]
    for guard, following in state.transitions:
        taken = s.conjunction(*undecided, guard)
        yield s.Assignment(s.Port(register, "in"), s.Constant(width, following), taken, line=state.line)
        if guard is None:
            return
        undecided.append(s.Operation("!", (guard,)))
