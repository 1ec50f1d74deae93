"""Merge combinational cells that are wired alike for good. Each rewrite copies the logic that it needs."""

from wavescope.calyx.analysis.editor import Draft, cell_of, renamer
from wavescope.calyx.language import syntax as s


def merge_twins(draft: Draft) -> None:
    while names := _twins(draft):
        for name in names:
            del draft.continuous[name]
        draft.substitute(renamer(names))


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
    return {name: earlier for name, earlier in names.items() if name != earlier}
