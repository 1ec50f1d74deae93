"""Take the `with` off `if` and `while`: the compiler spends a cycle on it at every test."""

from collections.abc import Sequence
from dataclasses import replace

from wavescope.calyx.analysis.editor import Editor, cell_of, control_atoms
from wavescope.calyx.analysis.effects import transform
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.renaming import rename_assignment, renamer


def wire_up(
    editor: Editor, atom: s.Atom, logic: Sequence[s.Assignment], change: s.Substitution = lambda a: a
) -> s.Atom:
    """Compute `atom` at all times, on private copies of the combinational cells that `logic` drives."""
    cells = dict.fromkeys(cell_of(assignment.target) for assignment in logic)
    copies = renamer({cell: editor.add_cell(editor.cells[cell]) for cell in cells if editor.is_comb(cell)})
    editor.connect(rename_assignment(assignment.substitute(change), copies) for assignment in logic)
    return copies(change(atom))


def hoistable(editor: Editor, atom: s.Atom, comb_group: str) -> list[s.Assignment] | None:
    """The logic behind `atom` under `with comb_group`, if it can be left on for good."""
    active = editor.assignments(comb_group)
    logic = editor.cone([atom], active)
    own = [a for a in logic if a in active or editor.is_comb(cell_of(a.target))]
    for a in own:
        cell = cell_of(a.target)
        # A memory cannot be copied, but one that nothing else addresses can be left pointing at one word.
        free = editor.is_comb(cell) or (editor.constant(a.value) and _only_user(editor, cell, comb_group))
        if editor.cells[cell].reference or not free:
            return None
    return own


def _only_user(editor: Editor, cell: str, comb_group: str) -> bool:
    others = (a for g in editor.groups.values() if g.name != comb_group for a in g.assignments)
    nodes = list(s.walk(editor.component.control))
    return (
        sum(s.group_of(node) == comb_group for node in nodes) == 1
        and not any(cell_of(a.target) == cell for a in others)
        and not any(atom == s.Port(cell, "") for node in nodes for atom in control_atoms(node))
    )


def lower_conditions(editor: Editor) -> None:
    wired: dict[tuple[s.Port, str], s.Atom] = {}

    def lower(node: s.Control) -> s.Control:
        if not isinstance(node, s.If | s.While) or not (group := node.comb_group):
            return node
        key = (node.port, group)
        if key not in wired and (logic := hoistable(editor, *key)) is not None:
            wired[key] = wire_up(editor, node.port, logic)
        if isinstance(port := wired.get(key), s.Port):
            editor.note("conditions", node.line, f"Made `{group}` continuous, so the test is free.")
            return replace(node, port=port, comb_group=None)
        editor.note("conditions", node.line, f"Made `{group}` a step that can run beside other work.")
        return latched(editor, node, editor.groups[group])

    editor.control = transform(editor, editor.control, lower)


def latched(editor: Editor, node: s.If | s.While, group: s.Group) -> s.Control:
    """The statement with its test computed into a register first, by a step that has `group`'s wires."""
    flag = editor.add_cell(s.Cell(f"{group.name}_holds", "std_reg", (1,)))
    save = (s.Assignment(s.Port(flag, "in"), node.port), s.Assignment(s.Port(flag, "write_en"), s.ONE))
    name = editor.add_group(replace(group, assignments=(*group.assignments, *save), comb=False, latency=1))
    test = s.Enable(name, line=node.line)
    node = replace(node, port=s.Port(flag, "out"), comb_group=None)
    if isinstance(node, s.While):
        node = replace(node, body=s.block("seq", [node.body, test], line=node.body.line))
    return s.block("seq", [test, node], line=node.line)
