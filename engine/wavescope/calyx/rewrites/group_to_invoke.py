"""Calls that are written as groups, as the statements that they stand for."""

from collections.abc import Collection
from dataclasses import replace

from wavescope.calyx.analysis.editor import Editor, cell_of
from wavescope.calyx.analysis.effects import transform
from wavescope.calyx.language import syntax as s
from wavescope.calyx.rewrites.static_groups import waits_for


def groups_to_invokes(editor: Editor, callees: Collection[str]) -> None:
    """`callees` are the cells whose calls may be retimed."""
    made: dict[str, s.Control | None] = {}

    def convert(node: s.Control) -> s.Control:
        if not isinstance(node, s.Enable):
            return node
        if node.group not in made:
            group = editor.groups[node.group]
            made[node.group] = _relayed(editor, group) or _invoked(editor, group, callees)
        return made[node.group] or node

    editor.control = transform(editor, editor.control, convert)


def _relayed(editor: Editor, group: s.Group) -> s.Control | None:
    """A group that only starts another and waits for it is that other group."""
    wires = {(a.target, a.value, a.guard) for a in group.assignments}
    for other in (target.group for target, _, _ in wires if isinstance(target, s.Hole)):
        start, finish = s.Hole(other, "go"), s.Hole(group.name, "done")
        if wires == {(start, s.ONE, None), (finish, s.Hole(other, "done"), None)}:
            editor.note("inline", group.line, f"Ran `{other}` directly, not through `{group.name}`.")
            return s.Enable(other, line=group.line)
    return None


def _invoked(editor: Editor, group: s.Group, callees: Collection[str]) -> s.Control | None:
    """An `invoke`, and then a group for the one-cycle cells that the call's `done` starts, if any."""
    finish = s.Hole(group.name, "done")
    starts = [a for a in group.assignments if editor.is_go(a.target)]
    call = next((a for a in starts if cell_of(a.target) in callees), None)
    holes = [x for a in group.assignments for x in (a.target, *a.reads()) if isinstance(x, s.Hole)]
    if call is None or group.latency or holes != [finish] or waits_for(editor, call) != set():
        return None
    cell = cell_of(call.target)
    followers = [a for a in starts if a is not call]
    inputs = [a for a in group.assignments if cell_of(a.target) == cell and a is not call]
    logic = [a for a in editor.cone([a.value for a in inputs], group.assignments) if a in group.assignments]
    rest = [a for a in group.assignments if cell_of(a.target) != cell]
    last = {cell_of(a.target) for a in followers} or {cell}
    ending = waits_for(editor, next(a for a in rest if a.target == finish))
    if (
        any(a.guard or editor.is_done(a.value) for a in inputs)
        or any(editor.is_done(x) or editor.is_go(a.target) for a in logic for x in a.reads())
        or any(waits_for(editor, a) != {cell} or editor.latency(cell_of(a.target)) != 1 for a in followers)
        or not (ending and ending <= last and _holds_results(editor, cell))
        or not (followers or all(a in logic or a.target == finish for a in rest))
    ):
        return None
    held = editor.add_group(s.Group(f"{group.name}_inputs", tuple(logic), comb=True)) if logic else None
    bound = tuple((a.target.name, a.value) for a in inputs)
    invoke = s.Invoke(cell, inputs=bound, comb_group=held, line=group.line)
    editor.note("inline", group.line, f"Wrote `{group.name}` as an `invoke` of `{cell}`.")
    after = [_afterwards(editor, replace(group, assignments=tuple(rest)), cell, logic)] if followers else []
    return s.block("seq", [invoke, *after], line=group.line)


def _holds_results(editor: Editor, cell: str) -> bool:
    """Whether the instance has one handshake, and outputs that only show its own registers."""
    callee = editor.definition(cell)
    assert isinstance(callee, s.Component)
    inner = Editor(editor.design, callee)
    shown = [atom for atom in s.reads(inner.continuous.get("", ())) if isinstance(atom, s.Port)]
    return (
        len(s.go_ports(callee)) == len(s.done_ports(callee)) == 1
        and not any(c.reference for c in callee.cells)
        and all(port.cell and inner.is_stable(port) for port in shown)
    )


def _afterwards(editor: Editor, group: s.Group, cell: str, logic: list[s.Assignment]) -> s.Control:
    """What `group` does in the cycle in which `cell` is done."""

    def finished(atom: s.Atom) -> s.Atom:
        return s.ONE if cell_of(atom) == cell and editor.is_done(atom) else atom

    kept = [a for a in group.assignments if a not in logic]
    needed = {*kept, *editor.cone(s.reads(kept), group.assignments)}
    wires = (a.substitute(finished) for a in group.assignments if a in needed)
    plain = tuple(replace(a, guard=s.conjunction(a.guard)) for a in wires)
    attributes = s.without(group.attributes, "promotable", "static")
    name = editor.add_group(replace(group, assignments=plain, attributes=attributes))
    return s.Enable(name, line=group.line)
