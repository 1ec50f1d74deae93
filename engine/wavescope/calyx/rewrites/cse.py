"""Merge combinational cells that are wired alike for good. Each rewrite copies the logic that it needs."""

from __future__ import annotations

from wavescope.calyx.analysis.editor import Draft, cell_of, rename_control, rename_group, renamer
from wavescope.calyx.language import syntax as s


def merge_twins(draft: Draft) -> None:
    while names := _twins(draft):
        change = renamer(names)
        draft.groups = {name: rename_group(group, {}, change) for name, group in draft.groups.items()}
        wires = [a.substitute(change) for a in draft.all_continuous() if cell_of(a.target) not in names]
        draft.continuous.clear()
        draft.connect(wires)
        draft.control = rename_control(draft.control, {}, change)


def _twins(draft: Draft) -> dict[str, str]:
    """For each cell that repeats an earlier one, that one."""
    driven = {cell_of(a.target) for group in draft.groups.values() for a in group.assignments}
    for call in (node for node in s.walk(draft.control) if isinstance(node, s.Invoke)):
        driven |= {call.cell, *(cell for _, cell in call.references), *(cell_of(a) for _, a in call.outputs)}
    first: dict[object, str] = {}
    names = {}
    for name, wires in draft.continuous.items():
        if name and wires and name not in driven and draft.is_comb(name) and not draft.cells[name].reference:
            inputs = frozenset((a.target.name, draft.constant(a.value) or a.value, a.guard) for a in wires)
            cell = draft.cells[name]
            names[name] = first.setdefault((cell.prototype, cell.arguments, inputs), name)
    return {name: twin for name, twin in names.items() if name != twin}
