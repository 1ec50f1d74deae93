"""The constants that a component's callers pass. They often choose a mode, such as write or search."""

from collections import Counter
from collections.abc import Iterator

from wavescope.calyx.analysis.editor import Editor, cell_of
from wavescope.calyx.language import syntax as s

Values = dict[s.Port, int]


def values_by_call(editor: Editor, node: s.Control) -> list[Values]:
    """For each call in the design, the inputs and their copies in registers that are certain at `node`.

    The list is empty if the component is also run in any other way than by an `invoke`.
    """
    calls = _constant_arguments(editor)
    copies = dict(_copies_before(editor, node)) if calls else {}
    return [given | {copy: given[port] for copy, port in copies.items() if port in given} for given in calls]


def _constant_arguments(editor: Editor) -> list[Values]:
    found = []
    for component in editor.design.bottom_up():
        cells = [cell for cell in component.cells if cell.prototype == editor.component.name]
        if not cells:
            continue
        caller = Editor(editor.design, component)
        names = {cell.name for cell in cells}
        if any(cell.reference for cell in cells) or names & set(_driven_cells(caller)):
            return []
        for call in (n for n in s.walk(caller.control) if isinstance(n, s.Invoke) and n.cell in names):
            constants = ((name, caller.constant(atom)) for name, atom in call.inputs)
            found.append({s.Port("", name): constant.value for name, constant in constants if constant})
    return found


def _driven_cells(editor: Editor) -> Iterator[str]:
    """Once for each wire into a cell, and for each time that it is lent or bound to an output."""
    yield from (cell_of(a.target) for group in editor.groups.values() for a in group.assignments)
    yield from (cell_of(a.target) for a in editor.all_continuous())
    for call in (node for node in s.walk(editor.control) if isinstance(node, s.Invoke)):
        yield from (*(cell for _, cell in call.references), *(cell_of(atom) for _, atom in call.outputs))


def _copies_before(editor: Editor, node: s.Control) -> Iterator[tuple[s.Port, s.Port]]:
    """Registers that only ever take one input, and have taken it when `node` starts."""
    steps = s.steps(editor.control)
    earlier = next((steps[:at] for at, step in enumerate(steps) if step is node), ())
    wires = Counter(_driven_cells(editor))
    invoked = {call.cell for call in s.walk(editor.control) if isinstance(call, s.Invoke)}
    for group in (editor.groups[step.group] for step in earlier if isinstance(step, s.Enable)):
        values = {a.target: a.value for a in group.assignments if a.guard is None}
        cell = cell_of(values.get(s.Hole(group.name, "done"), s.ONE))
        source = values.get(s.Port(cell, "in"))
        own = cell and editor.library_type(cell) == "std_reg" and not editor.is_external(cell)
        only_here = wires[cell] == 2 and cell not in invoked
        if own and only_here and values.get(s.Port(cell, "write_en")) == s.ONE:
            waits = values[s.Hole(group.name, "done")] == s.Port(cell, "done")
            if waits and isinstance(source, s.Port) and not source.cell:
                yield s.Port(cell, "out"), source
