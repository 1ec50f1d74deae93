"""Read a value where it already is, and not from the register that it is being copied to."""

from dataclasses import replace

from wavescope.calyx.analysis.editor import Draft, cell_of, control_atoms
from wavescope.calyx.analysis.effects import footprint, races, transform
from wavescope.calyx.language import syntax as s
from wavescope.calyx.rewrites.conditions import wire_up

Copies = dict[s.Atom, s.Port]  # a register's output, and the stable port that holds the same value


def forward_copies(draft: Draft) -> None:
    draft.control = _Forwarder(draft).visit(draft.control, {})
    while _drop_unread_copies(draft):
        pass


def _copy(draft: Draft, node: s.Control) -> tuple[s.Port, s.Port] | None:
    """The register and the source of a step that does nothing but copy. No logic is ever chained."""
    if not isinstance(node, s.Enable) or (group := draft.groups[node.group]).latency != 1:
        return None
    values = {a.target: a.value for a in group.assignments if a.guard is None}
    cell = cell_of(next(iter(values), s.ONE))
    source = values.get(s.Port(cell, "in"))
    if len(group.assignments) != 2 or not cell or draft.library_type(cell) != "std_reg":
        return None
    if values.get(s.Port(cell, "write_en")) != s.ONE or not isinstance(source, s.Port) or source.cell == cell:
        return None
    held = not source.cell or (draft.library_type(source.cell) and draft.is_stable(source))
    return (s.Port(cell, "out"), source) if held else None


class _Forwarder:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._made: dict[s.Group, str] = {}

    def visit(self, node: s.Control, copies: Copies) -> s.Control:
        draft = self._draft
        if isinstance(node, s.Block) and node.kind == "seq" and not node.static:
            return s.map_children(node, lambda child: self.visit(child, copies))
        before = dict(copies)
        written = footprint(draft, node).writes
        for register, source in before.items():
            if cell_of(register) in written or source.cell in written:
                del copies[register]
        if s.is_static(node) or races(draft, node):
            return node
        if isinstance(node, s.Enable) and (cycles := draft.groups[node.group].latency):
            node = self._step(node, before if cycles == 1 else copies)
            copies.update([copy] if (copy := _copy(draft, node)) else [])
            return node
        if isinstance(node, s.If) and not node.comb_group:
            node = self._test(node, before)
        # Inside a loop or a `par` the source would be tied up for long, to save one cycle once.
        inherited = before if isinstance(node, s.If) else {}
        return s.map_children(node, lambda child: self.visit(child, dict(inherited)))

    def _step(self, node: s.Enable, copies: Copies) -> s.Enable:
        group = self._draft.groups[node.group]
        assignments = tuple(a.substitute(lambda atom: copies.get(atom, atom)) for a in group.assignments)
        if assignments == group.assignments:
            return node
        changed = replace(group, assignments=assignments)
        if changed not in self._made:
            self._made[changed] = self._draft.add_group(changed)
            self._note(group.line, f"`{group.name}`", s.reads(group.assignments), copies)
        return replace(node, group=self._made[changed])

    def _test(self, node: s.If, copies: Copies) -> s.If:
        logic = self._draft.cone([node.port])
        read = [node.port, *s.reads(logic)]
        if not copies.keys() & read or not all(self._draft.is_comb(cell_of(a.target)) for a in logic):
            return node
        port = wire_up(self._draft, node.port, logic, lambda atom: copies.get(atom, atom))
        assert isinstance(port, s.Port)
        self._note(node.line, "This `if`", read, copies)
        return replace(node, port=port)

    def _note(self, line: int, reader: str, read: list[s.Atom], copies: Copies) -> None:
        skipped = ", ".join(dict.fromkeys(f"`{cell_of(atom)}`" for atom in read if atom in copies))
        self._draft.note("forward", line, f"{reader} no longer waits for the copy into {skipped}.")


def _drop_unread_copies(draft: Draft) -> bool:
    atoms = [atom for node in s.walk(draft.control) for atom in control_atoms(node)]
    atoms += s.reads(a for group in draft.used_groups() for a in group.assignments)
    atoms += s.reads(a for a in draft.all_continuous() if not ((c := cell_of(a.target)) and draft.is_comb(c)))
    read = set(map(cell_of, draft.fan_in(atoms)))

    def drop(node: s.Control) -> s.Control:
        if (copy := _copy(draft, node)) and copy[0].cell not in read and not draft.is_external(copy[0].cell):
            return s.Empty()
        if isinstance(node, s.Block) and not node.static and any(isinstance(c, s.Empty) for c in node.body):
            return s.block(node.kind, list(node.body), line=node.line)
        return node

    before, draft.control = draft.control, transform(draft, draft.control, drop)
    return draft.control != before
