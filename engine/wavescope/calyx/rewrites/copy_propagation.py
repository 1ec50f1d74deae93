"""Read a value where it already is, and not from the register that it is being copied to."""

import math
from dataclasses import replace

from wavescope.calyx.analysis.costs import REGISTER_NS
from wavescope.calyx.analysis.delay import Delays
from wavescope.calyx.analysis.editor import Editor, cell_of, control_atoms
from wavescope.calyx.analysis.effects import footprint, races, transform
from wavescope.calyx.language import syntax as s
from wavescope.calyx.rewrites.conditions import wire_up

Copies = dict[s.Atom, s.Port]  # a register's output, and the stable port that holds the same value


def propagate_copies(editor: Editor, period_ns: float = math.inf) -> None:
    """A block RAM's output comes late. Its copy stays wherever the logic behind would outlast `period_ns`."""
    editor.control = _Propagator(editor, period_ns).visit(editor.control, {})
    while _drop_unread_copies(editor):
        pass


def _copy(editor: Editor, node: s.Control) -> tuple[s.Port, s.Port] | None:
    """The register and the source of a step that does nothing but copy. No logic is ever chained."""
    if not isinstance(node, s.Enable) or (group := editor.groups[node.group]).latency != 1:
        return None
    values = {a.target: a.value for a in group.assignments if a.guard is None}
    cell = cell_of(next(iter(values), s.ONE))
    source = values.get(s.Port(cell, "in"))
    if len(group.assignments) != 2 or not cell or editor.library_type(cell) != "std_reg":
        return None
    if values.get(s.Port(cell, "write_en")) != s.ONE or not isinstance(source, s.Port) or source.cell == cell:
        return None
    held = not source.cell or (editor.library_type(source.cell) and editor.is_stable(source))
    return (s.Port(cell, "out"), source) if held else None


class _Propagator:
    def __init__(self, editor: Editor, period_ns: float) -> None:
        self._editor = editor
        self._period_ns = period_ns
        self._delays = Delays(editor) if period_ns < math.inf else None
        self._made: dict[s.Group, str] = {}

    def visit(self, node: s.Control, copies: Copies) -> s.Control:
        editor = self._editor
        if isinstance(node, s.Block) and node.kind == "seq" and not node.static:
            return s.map_children(node, lambda child: self.visit(child, copies))
        before = dict(copies)
        written = footprint(editor, node).writes
        for register, source in before.items():
            if cell_of(register) in written or source.cell in written:
                del copies[register]
        if s.is_static(node) or races(editor, node):
            return node
        if isinstance(node, s.Enable) and (cycles := editor.groups[node.group].latency):
            node = self._step(node, before if cycles == 1 else copies)
            copies.update([copy] if (copy := _copy(editor, node)) else [])
            return node
        if isinstance(node, s.If) and not node.comb_group:
            node = self._test(node, before)
        # Inside a loop or a `par` the source would be tied up for long, to save one cycle once.
        inherited = before if isinstance(node, s.If) else {}
        return s.map_children(node, lambda child: self.visit(child, dict(inherited)))

    def _step(self, node: s.Enable, copies: Copies) -> s.Enable:
        group = self._editor.groups[node.group]
        if self._delays:
            wires = [a.substitute(lambda atom: copies.get(atom, atom)) for a in group.assignments]
            copies = self._in_time(copies, self._delays.step_ns(wires))
        assignments = tuple(a.substitute(lambda atom: copies.get(atom, atom)) for a in group.assignments)
        if assignments == group.assignments:
            return node
        changed = replace(group, assignments=assignments)
        if changed not in self._made:
            self._made[changed] = self._editor.add_group(changed)
            self._note(group.line, f"`{group.name}`", s.reads(group.assignments), copies)
        return replace(node, group=self._made[changed])

    def _test(self, node: s.If, copies: Copies) -> s.If:
        logic = self._editor.cone([node.port])
        if self._delays:
            latest_ns = max(map(self._delays.arrival_ns, copies.values()), default=REGISTER_NS)
            copies = self._in_time(copies, self._delays.test_ns(node) + latest_ns - REGISTER_NS)
        read = [node.port, *s.reads(logic)]
        if not copies.keys() & read or not all(self._editor.is_comb(cell_of(a.target)) for a in logic):
            return node
        port = wire_up(self._editor, node.port, logic, lambda atom: copies.get(atom, atom))
        assert isinstance(port, s.Port)
        self._note(node.line, "This `if`", read, copies)
        return replace(node, port=port)

    def _in_time(self, copies: Copies, path_ns: float) -> Copies:
        """All of them if the path fits the clock; else those whose source is as quick as a register."""
        if not self._delays or path_ns <= self._period_ns:
            return copies
        return {copy: port for copy, port in copies.items() if self._delays.arrival_ns(port) <= REGISTER_NS}

    def _note(self, line: int, reader: str, read: list[s.Atom], copies: Copies) -> None:
        skipped = ", ".join(dict.fromkeys(f"`{cell_of(atom)}`" for atom in read if atom in copies))
        self._editor.note("forward", line, f"{reader} no longer waits for the copy into {skipped}.")


def _drop_unread_copies(editor: Editor) -> bool:
    atoms = [atom for node in s.walk(editor.control) for atom in control_atoms(node)]
    atoms += s.reads(a for group in editor.used_groups() for a in group.assignments)
    atoms += s.reads(
        a for a in editor.all_continuous() if not ((c := cell_of(a.target)) and editor.is_comb(c))
    )
    read = set(map(cell_of, editor.fan_in(atoms)))

    def drop(node: s.Control) -> s.Control:
        if (
            (copy := _copy(editor, node))
            and copy[0].cell not in read
            and not editor.is_external(copy[0].cell)
        ):
            return s.Empty()
        if isinstance(node, s.Block) and not node.static and any(isinstance(c, s.Empty) for c in node.body):
            return s.block(node.kind, list(node.body), line=node.line)
        return node

    before, editor.control = editor.control, transform(editor, editor.control, drop)
    return editor.control != before
