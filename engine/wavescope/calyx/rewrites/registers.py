"""Cut logic that is too slow for the clock in two, with a register between.

The new step writes only that register, so to the rest of the program it is a cycle's wait. In a loop whose
iterations overlap it often costs no throughput at all; the search finds out by simulation.
"""

from collections.abc import Sequence
from dataclasses import replace

from wavescope.calyx.analysis.costs import LUT_NS, REGISTER_NS
from wavescope.calyx.analysis.delay import Delays, chain_ns
from wavescope.calyx.analysis.editor import Editor, cell_of
from wavescope.calyx.analysis.effects import transform
from wavescope.calyx.language import syntax as s
from wavescope.calyx.rewrites.conditions import latched

_WORTH_NS = LUT_NS  # a register that saves less is not added


def insert_registers(editor: Editor, period_ns: float) -> None:
    delays = Delays(editor)
    made: dict[str, list[str]] = {}

    def steps(group: s.Group) -> list[str]:
        if not (halves := _cut(editor, delays, group, period_ns)):
            return [group.name if editor.groups.get(group.name) is group else editor.add_group(group)]
        return [name for half in halves for name in steps(half)]

    def visit(node: s.Control) -> s.Control:
        if isinstance(node, s.Enable) and editor.groups[node.group].latency:
            if node.group not in made:
                made[node.group] = steps(editor.groups[node.group])
            return s.block("seq", [replace(node, group=name) for name in made[node.group]], line=node.line)
        if isinstance(node, s.If | s.While) and _is_slow_test(editor, delays, node, period_ns):
            editor.note(
                "register", node.line, f"Holds this test in a register, for a {_mhz(period_ns)} clock."
            )
            return latched(editor, node, s.Group(f"{node.port.cell}_test", (), line=node.line))
        return node

    editor.control = transform(editor, editor.control, visit)


def _is_slow_test(editor: Editor, delays: Delays, node: s.If | s.While, period_ns: float) -> bool:
    counted = s.attribute(node.attributes, "bound") is not None  # its test is about to go
    if node.comb_group or s.is_static(node) or counted or not _is_steady(editor, [node.port], ()):
        return False
    return delays.arrival_ns(node.port) > REGISTER_NS + _WORTH_NS and delays.test_ns(node) > period_ns


def _cut(editor: Editor, delays: Delays, group: s.Group, period_ns: float) -> list[s.Group]:
    """The two groups into which the slowest chain is best divided; none if it need not or cannot be."""
    chain = delays.longest(group.assignments)
    total_ns = chain_ns(chain)
    read = s.reads(group.assignments)
    if total_ns <= period_ns or not _is_steady(editor, read, group.assignments):
        return []
    halves = {
        port: max(at_ns, REGISTER_NS + total_ns - at_ns)
        for port, at_ns in chain
        if port.cell and port in read and _can_precede(editor, group, port)
    }
    port = min(halves, key=halves.__getitem__, default=None)
    if port is None or halves[port] > total_ns - _WORTH_NS:
        return []
    register = editor.add_cell(s.Cell(f"{port.cell}_held", "std_reg", (_bits(editor, delays, port),)))
    logic = [a for a in group.assignments if a in editor.cone([port], group.assignments)]
    keep = (s.Assignment(s.Port(register, "in"), port), s.Assignment(s.Port(register, "write_en"), s.ONE))
    rest = [a.substitute(lambda x: s.Port(register, "out") if x == port else x) for a in group.assignments]
    described = f"`{group.name}` reads `{port.cell}.{port.name}` through a register"
    editor.note("register", group.line, f"{described}, for a {_mhz(period_ns)} clock.")
    first = s.Group(f"hold_{port.cell}", (*logic, *keep), latency=1, line=group.line)
    return [first, replace(group, assignments=_still_needed(editor, rest, logic))]


def _is_steady(editor: Editor, atoms: Sequence[s.Atom], active: Sequence[s.Assignment]) -> bool:
    """Whether the values are the same a cycle later, if nothing is written meanwhile."""

    def steady(atom: s.Atom) -> bool:
        if not isinstance(atom, s.Port) or not atom.cell:
            return not isinstance(atom, s.Hole)
        primitive = editor.library_type(atom.cell)
        held = bool(primitive) and (editor.is_stable(atom) or primitive.startswith("comb_mem"))
        return editor.is_comb(atom.cell) or (held and not editor.is_done(atom))

    return all(map(steady, editor.fan_in(atoms, active)))


def _can_precede(editor: Editor, group: s.Group, port: s.Port) -> bool:
    """Whether the port has one value throughout the group, which can then be computed a cycle ahead."""
    if group.latency == 1:
        return True
    started = {
        cell_of(a.target) for a in group.assignments if not editor.is_comb(cell_of(a.target) or port.cell)
    }
    logic = editor.cone([port], group.assignments)
    return not any(a.guard for a in logic) and not started & set(map(cell_of, [port, *s.reads(logic)]))


def _still_needed(
    editor: Editor, wires: list[s.Assignment], moved: list[s.Assignment]
) -> tuple[s.Assignment, ...]:
    """Without those of `moved` that nothing else depends on."""
    kept = [a for a in wires if a not in moved]
    driven = {cell_of(a.target) for a in kept}
    kept += [a for a in moved if cell_of(a.target) in driven]
    needed = [*kept, *editor.cone(s.reads([*kept, *editor.all_continuous()]), wires)]
    return tuple(a for a in wires if a in needed)


def _bits(editor: Editor, delays: Delays, port: s.Port) -> int:
    if part := delays.part(port.cell):
        return part.bits(port.name)
    return next(int(p.width) for p in editor.definition(port.cell).outputs if p.name == port.name)


def _mhz(period_ns: float) -> str:
    return f"{1000 / period_ns:.0f} MHz"
