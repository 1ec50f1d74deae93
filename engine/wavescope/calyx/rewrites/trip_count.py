"""Find `while` loops whose trip count is the same for every input, by running their counters."""

from dataclasses import replace
from functools import lru_cache

from wavescope.calyx.analysis import logic
from wavescope.calyx.analysis.editor import Draft, cell_of
from wavescope.calyx.analysis.effects import footprint, races
from wavescope.calyx.language import syntax as s
from wavescope.calyx.rewrites.static_groups import as_group, stages

MAX_TRIP_COUNT = 1 << 16  # each iteration is run here, in Python

State = dict[s.Port, int]
Update = dict[s.Port, logic.Expression | None]  # registers' next values; None is unknown


def bound_loops(draft: Draft) -> None:
    """Mark each such loop with `@bound`."""
    # The entry component runs once after reset, as the compiler also assumes, so its registers start at 0.
    entry = draft.component.name == draft.design.entry.name
    registers = [cell for cell in draft.cells if entry and draft.library_type(cell) == "std_reg"]
    draft.control = _visit(draft, draft.control, {s.Port(cell, "out"): 0 for cell in registers})


def _visit(draft: Draft, node: s.Control, state: State) -> s.Control:
    """Leaves in `state` the registers whose values are certain after `node`."""
    if isinstance(node, s.Block) and node.kind == "seq" and not node.static:
        return s.map_children(node, lambda child: _visit(draft, child, state))
    before = dict(state)
    _apply(_update(draft, node), state)
    if s.is_static(node) or races(draft, node):
        return node
    unmarked = s.attribute(node.attributes, "bound") is None
    if isinstance(node, s.While) and unmarked and (trips := _trips(draft, node, before)):
        draft.note("trips", node.line, f"This loop always runs {trips:,} times.")
        node = replace(node, attributes=(*node.attributes, ("bound", trips)))
    if isinstance(node, s.While | s.Repeat):
        before = state
    return s.map_children(node, lambda child: _visit(draft, child, dict(before)))


def _update(draft: Draft, node: s.Control) -> Update:
    update: Update = {s.Port(cell, "out"): None for cell in footprint(draft, node).writes}
    if isinstance(node, s.Block) and node.kind == "par" and not races(draft, node):
        return update | {port: value for arm in node.body for port, value in _update(draft, arm).items()}
    if dynamic := as_group(draft, node):
        parts = stages(draft, dynamic)
    else:
        parts = [draft.groups[node.group]] if isinstance(node, s.Enable) else []
    if len(parts) != 1 or parts[0].latency != 1:
        return update
    wires = parts[0].assignments
    for cell in {cell_of(a.target) for a in wires} - {""}:
        own = [a for a in wires if cell_of(a.target) == cell]
        values = {a.target.name: a.value for a in own if a.guard is None}
        register = draft.library_type(cell) == "std_reg" and len(own) == len(values) == 2
        if register and draft.constant(values["write_en"]) == s.ONE:
            update[s.Port(cell, "out")] = logic.expression(draft, values["in"], wires)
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


def _trips(draft: Draft, loop: s.While, state: State) -> int | None:
    condition = logic.expression(draft, loop.port, draft.assignments(loop.comb_group))
    if condition is None:
        return None
    updates = [_update(draft, step) for step in s.steps(loop.body)]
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
    for trips in range(MAX_TRIP_COUNT + 1):
        if not tested <= state.keys():
            break
        if not logic.evaluate(condition, state):
            return trips
        for update in updates:
            _apply(update, state)
    return None
