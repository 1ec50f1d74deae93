"""Keep the compiler from merging the cells of a rewritten component.

Its `cell-share` pass misjudges when a cell is in use: inside a `static par` that holds an `if` or another
`par`, and for state that a component keeps between calls. Whether that shows depends on the data, so
simulation cannot rule it out. The pass leaves alone whatever a continuous assignment reads.
"""

from collections import Counter
from dataclasses import replace

from wavescope.calyx.analysis.editor import Editor, cell_of
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design

_MARK = ("unshares", 1)
_CELLS_PER_LINE = 3
_NO_LINE = -1
_COMMENT = "// Never written, so synthesis drops it. The cells that it reads are exempt from cell-share."


def forbid_sharing(design: Design, component: s.Component) -> Design:
    editor = Editor(design, component)
    wired = {cell_of(atom) for a in editor.all_continuous() for atom in (a.target, *a.reads())}
    free = [cell for cell in component.cells if cell.name not in wired and _is_shareable(editor, cell)]
    alike = Counter((cell.prototype, cell.arguments) for cell in free)
    outputs = [_first_output(editor, cell.name) for cell in free if alike[cell.prototype, cell.arguments] > 1]
    if not outputs:
        return design
    name = editor.fresh("unshared")
    sink = s.Cell(name, "std_reg", (1,), attributes=(_MARK,), line=_NO_LINE)
    never = tuple(s.Operation("!=", (port, port)) for port in outputs)
    chunks = [never[start : start + _CELLS_PER_LINE] for start in range(0, len(never), _CELLS_PER_LINE)]
    guards = [chunk[0] if len(chunk) == 1 else s.Operation("|", chunk) for chunk in chunks]
    wires = [s.Assignment(s.Port(name, "in"), s.Port(name, "out"), guard) for guard in guards]
    component = replace(component, cells=(*component.cells, sink), continuous=(*component.continuous, *wires))
    program = replace(design.program, comments={**design.program.comments, _NO_LINE: (_COMMENT,)})
    return replace(design, program=program).with_components(component)


def allow_sharing(design: Design) -> Design:
    """Undo `forbid_sharing`, for a program that is improved a second time."""
    for component in design.program.components:
        if sinks := [cell for cell in component.cells if _MARK in cell.attributes]:
            cells = tuple(cell for cell in component.cells if cell not in sinks)
            wires = tuple(a for a in component.continuous if cell_of(a.target) != sinks[0].name)
            design = design.with_components(replace(component, cells=cells, continuous=wires))
    return design


def _is_shareable(editor: Editor, cell: s.Cell) -> bool:
    definition = editor.definition(cell.name)
    if cell.reference or editor.library_type(cell.name) == "std_const":  # equal constants are interchangeable
        return False
    if isinstance(definition, s.Component):  # the compiler may infer that it is
        return bool(definition.outputs) or not (definition.comb or definition.latency)
    marked = any(s.attribute(definition.attributes, key) for key in ("share", "state_share"))
    return marked and bool(definition.outputs)


def _first_output(editor: Editor, cell: str) -> s.Port:
    return s.Port(cell, next((port.name for port in editor.definition(cell).outputs), "done"))
