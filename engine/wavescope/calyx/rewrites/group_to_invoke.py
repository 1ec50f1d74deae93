"""Calls that are written as groups, as the statements that they stand for."""

from collections.abc import Collection
from dataclasses import replace

from wavescope.calyx.analysis.editor import Draft, cell_of
from wavescope.calyx.analysis.effects import transform
from wavescope.calyx.language import syntax as s
from wavescope.calyx.rewrites.static_groups import waits_for


def spell_out_calls(draft: Draft, callees: Collection[str]) -> None:
    """`callees` are the cells whose calls may be retimed."""
    made: dict[str, s.Control | None] = {}

    def convert(node: s.Control) -> s.Control:
        if not isinstance(node, s.Enable):
            return node
        if node.group not in made:
            group = draft.groups[node.group]
            made[node.group] = _relayed(draft, group) or _invoked(draft, group, callees)
        return made[node.group] or node

    draft.control = transform(draft, draft.control, convert)


def _relayed(draft: Draft, group: s.Group) -> s.Control | None:
    """A group that only starts another and waits for it is that other group."""
    wires = {(a.target, a.value, a.guard) for a in group.assignments}
    for other in (target.group for target, _, _ in wires if isinstance(target, s.Hole)):
        start, finish = s.Hole(other, "go"), s.Hole(group.name, "done")
        if wires == {(start, s.ONE, None), (finish, s.Hole(other, "done"), None)}:
            draft.note("inline", group.line, f"Ran `{other}` directly, not through `{group.name}`.")
            return s.Enable(other, line=group.line)
    return None


def _invoked(draft: Draft, group: s.Group, callees: Collection[str]) -> s.Control | None:
    """An `invoke`, and then a group for the one-cycle cells that the call's `done` starts, if any."""
    finish = s.Hole(group.name, "done")
    starts = [a for a in group.assignments if draft.is_go(a.target)]
    call = next((a for a in starts if cell_of(a.target) in callees), None)
    holes = [x for a in group.assignments for x in (a.target, *a.reads()) if isinstance(x, s.Hole)]
    if call is None or group.latency or holes != [finish] or waits_for(draft, call) != set():
        return None
    cell = cell_of(call.target)
    followers = [a for a in starts if a is not call]
    inputs = [a for a in group.assignments if cell_of(a.target) == cell and a is not call]
    logic = [a for a in draft.cone([a.value for a in inputs], group.assignments) if a in group.assignments]
    rest = [a for a in group.assignments if cell_of(a.target) != cell]
    last = {cell_of(a.target) for a in followers} or {cell}
    ending = waits_for(draft, next(a for a in rest if a.target == finish))
    if (
        any(a.guard or draft.is_done(a.value) for a in inputs)
        or any(draft.is_done(x) or draft.is_go(a.target) for a in logic for x in a.reads())
        or any(waits_for(draft, a) != {cell} or draft.latency(cell_of(a.target)) != 1 for a in followers)
        or not (ending and ending <= last and _holds_results(draft, cell))
        or not (followers or all(a in logic or a.target == finish for a in rest))
    ):
        return None
    held = draft.add_group(s.Group(f"{group.name}_inputs", tuple(logic), comb=True)) if logic else None
    bound = tuple((a.target.name, a.value) for a in inputs)
    invoke = s.Invoke(cell, inputs=bound, comb_group=held, line=group.line)
    draft.note("inline", group.line, f"Wrote `{group.name}` as an `invoke` of `{cell}`.")
    after = [_afterwards(draft, replace(group, assignments=tuple(rest)), cell, logic)] if followers else []
    return s.block("seq", [invoke, *after], line=group.line)


def _holds_results(draft: Draft, cell: str) -> bool:
    """Whether the instance has one handshake, and outputs that only show its own registers."""
    callee = draft.definition(cell)
    assert isinstance(callee, s.Component)
    inner = Draft(draft.design, callee)
    shown = [atom for atom in s.reads(inner.continuous.get("", ())) if isinstance(atom, s.Port)]
    return (
        len(s.go_ports(callee)) == len(s.done_ports(callee)) == 1
        and not any(c.reference for c in callee.cells)
        and all(port.cell and inner.is_stable(port) for port in shown)
    )


def _afterwards(draft: Draft, group: s.Group, cell: str, logic: list[s.Assignment]) -> s.Control:
    """What `group` does in the cycle in which `cell` is done."""

    def finished(atom: s.Atom) -> s.Atom:
        return s.ONE if cell_of(atom) == cell and draft.is_done(atom) else atom

    kept = [a for a in group.assignments if a not in logic]
    needed = {*kept, *draft.cone(s.reads(kept), group.assignments)}
    wires = (a.substitute(finished) for a in group.assignments if a in needed)
    plain = tuple(replace(a, guard=s.conjunction(a.guard)) for a in wires)
    attributes = s.without(group.attributes, "promotable", "static")
    name = draft.add_group(replace(group, assignments=plain, attributes=attributes))
    return s.Enable(name, line=group.line)
