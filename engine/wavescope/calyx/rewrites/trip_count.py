"""Find `while` loops whose trip count is the same for every input, by running their counters."""

from dataclasses import replace
from functools import lru_cache

from wavescope.calyx.analysis import logic
from wavescope.calyx.analysis.editor import Editor, cell_of
from wavescope.calyx.analysis.effects import footprint, races
from wavescope.calyx.language import syntax as s
from wavescope.calyx.rewrites.static_groups import as_group, stages

MAX_TRIP_COUNT = 1 << 16  # each iteration is run here, in Python

State = dict[s.Port, int]
Update = dict[s.Port, logic.Expression | None]  # registers' next values; None is unknown


def bound_loops(editor: Editor) -> None:
    """Mark each such loop with `@bound`."""
    # The entry component runs once after reset, as the compiler also assumes, so its registers start at 0.
    entry = editor.component.name == editor.design.entry.name
    registers = [cell for cell in editor.cells if entry and editor.library_type(cell) == "std_reg"]
    editor.control = _visit(editor, editor.control, {s.Port(cell, "out"): 0 for cell in registers})


def _visit(editor: Editor, node: s.Control, state: State) -> s.Control:
    """Leaves in `state` the registers whose values are certain after `node`."""
    if isinstance(node, s.Block) and node.kind == "seq" and not node.static:
        return s.map_children(node, lambda child: _visit(editor, child, state))
    before = dict(state) if s.children(node) else {}
    _apply(_update(editor, node), state)
    if s.is_static(node) or races(editor, node):
        return node
    unmarked = s.attribute(node.attributes, "bound") is None
    if isinstance(node, s.While) and unmarked and (trip_count := _trip_count(editor, node, before)):
        editor.note("trips", node.line, f"This loop always runs {trip_count:,} times.")
        node = replace(node, attributes=(*node.attributes, ("bound", trip_count)))
    if isinstance(node, s.While | s.Repeat):
        before = state
    return s.map_children(node, lambda child: _visit(editor, child, dict(before)))


def _update(editor: Editor, node: s.Control) -> Update:
    update: Update = {s.Port(cell, "out"): None for cell in footprint(editor, node).writes}
    if isinstance(node, s.Block) and node.kind == "par" and not races(editor, node):
        return update | {port: value for arm in node.body for port, value in _update(editor, arm).items()}
    if dynamic := as_group(editor, node):
        parts = stages(editor, dynamic)
    else:
        parts = [editor.groups[node.group]] if isinstance(node, s.Enable) else []
    if len(parts) != 1 or parts[0].latency != 1:
        return update
    wires = parts[0].assignments
    for cell in {cell_of(a.target) for a in wires} - {""}:
        own = [a for a in wires if cell_of(a.target) == cell]
        values = {a.target.name: a.value for a in own if a.guard is None}
        register = editor.library_type(cell) == "std_reg" and len(own) == len(values) == 2
        if register and editor.constant(values["write_en"]) == s.ONE:
            update[s.Port(cell, "out")] = logic.expression(editor, values["in"], wires)
    return update


def _apply(update: Update, state: State) -> None:
    known = {
        port: logic.evaluate(value, state)
        for port, value in update.items()
        if value is not None and logic.variables(value) <= state.keys()
    }
    for port in update:
        state.pop(port, None)
    state.update(known)


def _trip_count(editor: Editor, loop: s.While, state: State) -> int | None:
    condition = logic.expression(editor, loop.port, editor.assignments(loop.comb_group))
    if condition is None:
        return None
    updates = [_update(editor, step) for step in s.steps(loop.body)]
    needed: set[s.Port] = set()
    found = logic.variables(condition)
    while not found <= needed:
        needed |= found
        values = (value for update in updates for port, value in update.items() if port in needed and value)
        found = {port for value in values for port in logic.variables(value)}
    counters = (tuple(x for x in update.items() if x[0] in needed) for update in updates)
    start = frozenset(x for x in state.items() if x[0] in needed)
    return _count(condition, kept, start) if (kept := tuple(filter(None, counters))) else None


@lru_cache(maxsize=1024)  # a search rewrites one program many times
def _count(
    condition: logic.Expression,
    counters: tuple[tuple[tuple[s.Port, logic.Expression | None], ...], ...],
    start: frozenset[tuple[s.Port, int]],
) -> int | None:
    state = dict(start)
    updates = list(map(dict, counters))
    tested = logic.variables(condition)
    for trip_count in range(MAX_TRIP_COUNT + 1):
        if not tested <= state.keys():
            break
        if not logic.evaluate(condition, state):
            return trip_count
        for update in updates:
            _apply(update, state)
    return None
