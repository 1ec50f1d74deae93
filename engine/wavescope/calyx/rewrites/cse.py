"""Merge combinational cells that are wired alike for good. Each rewrite copies the logic that it needs."""

from wavescope.calyx.analysis.editor import Editor, cell_of
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.renaming import renamer


def merge_duplicates(editor: Editor) -> None:
    while names := _duplicates(editor):
        for name in names:
            del editor.continuous[name]
        editor.substitute(renamer(names))


def _duplicates(editor: Editor) -> dict[str, str]:
    """For each cell that repeats an earlier one, that one."""
    driven = {cell_of(a.target) for group in editor.groups.values() for a in group.assignments}
    for call in (node for node in s.walk(editor.control) if isinstance(node, s.Invoke)):
        driven |= {call.cell, *(cell for _, cell in call.references), *(cell_of(a) for _, a in call.outputs)}
    first: dict[object, str] = {}
    names = {}
    for name, wires in editor.continuous.items():
        if (
            name
            and wires
            and name not in driven
            and editor.is_comb(name)
            and not editor.cells[name].reference
        ):
            inputs = frozenset((a.target.name, editor.constant(a.value) or a.value, a.guard) for a in wires)
            cell = editor.cells[name]
            names[name] = first.setdefault((cell.prototype, cell.arguments, inputs), name)
    return {name: earlier for name, earlier in names.items() if name != earlier}
