"""Find the components whose timing is part of their meaning. No rewrite may touch those.

Every rewrite keeps the order of the reads and writes of each cell, and changes only when they happen.
That is safe where all else waits on go and done. It is not where something counts cycles, watches a cell
from the side, or sees a component's ports while it runs.
"""

from collections.abc import Iterator

from wavescope.calyx.analysis.editor import Draft, cell_of, control_atoms
from wavescope.calyx.analysis.effects import footprint, races, read_cells, touched
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design
from wavescope.calyx.rewrites.cell_sharing import allow_sharing
from wavescope.calyx.rewrites.exclusive_ifs import nested


def has_fixed_interface(component: s.Component) -> bool:
    timed = any(s.attribute(p.attributes, k) for p in component.inputs for k in ("interval", "promotable"))
    return timed or component.comb or component.latency is not None or not s.steps(component.control)


def pinned_components(design: Design, *, nesting: bool = True) -> dict[str, str]:
    """Component names, each with the reason. With `nesting`, exclusive `par`s are about to be chained."""
    design = allow_sharing(design)
    drafts = [Draft(design, component) for component in reversed(design.bottom_up())]
    for draft in drafts:
        if cell := next(_free_running(draft), None):
            reason = f"{draft.component.name}.{cell} changes in every cycle, whatever the control does"
            return {other.component.name: reason for other in drafts}
    pinned: dict[str, str] = {}
    for draft in drafts:  # callers first
        name = draft.component.name
        if name not in pinned and (found := next(_reasons(draft), None)):
            pinned[name] = found
        exposed = ((cell, f"{name} depends on its timing") for cell in draft.cells if name in pinned)
        for cell, reason in (*exposed, *_watched_instances(draft, nesting)):
            if isinstance(draft.definition(cell), s.Component):
                pinned.setdefault(draft.cells[cell].prototype, reason)
    return pinned


def first_race(design: Design) -> str | None:
    """Where a `par` has arms that can use one cell at once."""
    for draft in (Draft(design, component) for component in design.bottom_up()):
        for node in s.walk(draft.control):
            if not s.is_static(node) and races(draft, nested(draft, node)):
                return draft.where(node)
    return None


def _is_clocked_without_go(draft: Draft, cell: str) -> bool:
    definition = draft.definition(cell)
    clocked = any(s.attribute(port.attributes, "clk") for port in definition.inputs)
    return clocked and isinstance(definition, s.Primitive) and not s.go_ports(definition)


def _free_running(draft: Draft) -> Iterator[str]:
    yield from (c for c in draft.cells if _is_clocked_without_go(draft, c) and not draft.library_type(c))
    for assignment in draft.all_continuous():
        if draft.is_go(assignment.target):
            atoms = draft.fan_in(s.reads([assignment]))
            if not any(draft.is_done(x) or (isinstance(x, s.Port) and not x.cell) for x in atoms):
                yield cell_of(assignment.target)


def _reasons(draft: Draft) -> Iterator[str]:
    component = draft.component
    if has_fixed_interface(component):
        yield "its timing is fixed by its signature or its wires"
    for cell in (cell for cell in draft.cells if _is_clocked_without_go(draft, cell)):
        yield f"{cell} is a pipeline without a handshake"
    handshake = {s.Port("", name) for name in (*s.go_ports(component), *s.done_ports(component), "reset")}
    for a in draft.all_continuous():
        timed = (x for x in a.reads() if draft.is_done(x) or x in handshake or isinstance(x, s.Hole))
        if draft.is_go(a.target) or isinstance(a.target, s.Hole) or a.target in handshake or any(timed):
            yield f"the continuous assignment on {draft.where(a)} takes part in a handshake"
    driven = {cell_of(a.target) for group in draft.groups.values() for a in group.assignments}
    shown = read_cells(draft, s.reads(draft.continuous.get("", ())))
    for cell in filter(draft.is_comb, sorted(shown & driven)):
        yield f"an output follows {cell}, which groups drive"
    for node in s.walk(component.control):
        if s.attribute(node.attributes, "sync") is not None:
            yield "it uses @sync"
        yield from _side_channels(draft, node, handshake, driven)


def _side_channels(draft: Draft, node: s.Control, handshake: set[s.Port], driven: set[str]) -> Iterator[str]:
    active = draft.assignments(s.group_of(node))
    reads, writes = touched(draft, node)
    outputs = node.outputs if isinstance(node, s.Invoke) else ()
    targets = [*(a.target for a in active), *(atom for _, atom in outputs)]
    where = f"the statement on {draft.where(node)}"
    if any(isinstance(target, s.Port) and not target.cell for target in targets):
        yield f"{where} drives an output port, which others may watch"
    for atom in (*control_atoms(node), *s.reads(active)):
        foreign = isinstance(atom, s.Hole) and not any(a.target == s.Hole(atom.group, "go") for a in active)
        if foreign or atom in handshake or (draft.is_done(atom) and cell_of(atom) not in writes):
            yield f"{where} watches a handshake that it did not start"
    started = {cell_of(a.target) for a in active if draft.is_go(a.target)}
    for cell in sorted({cell_of(a.target) for a in active} - started - {""}):
        if isinstance(draft.definition(cell), s.Component) and not draft.is_comb(cell):
            yield f"{where} drives {cell} without a handshake"
    for cell in sorted(reads & driven - writes):
        addressed = any(a.target.name.startswith("addr") for a in draft.continuous.get(cell, ()))
        if draft.is_comb(cell) or (draft.library_type(cell).startswith("comb_mem") and not addressed):
            yield f"{where} reads {cell}, which another group drives"


def _watched_instances(draft: Draft, nesting: bool) -> Iterator[tuple[str, str]]:
    pending = [draft.control]
    while pending:
        node = pending.pop()
        node = nested(draft, node) if nesting else node
        if s.is_static(node) or races(draft, node):
            reason = f"it runs in the `{s.keyword(node)}` on {draft.where(node)}, where timing matters"
            yield from ((cell, reason) for cell in footprint(draft, node).writes)
        else:
            pending += s.children(node)
            reason = f"the statement on {draft.where(node)} can see it while it runs"
            yield from ((cell, reason) for cell in _seen_while_running(draft, node))


def _seen_while_running(draft: Draft, node: s.Control) -> Iterator[str]:
    active = draft.assignments(s.group_of(node))
    starts = [a for a in active if draft.is_go(a.target)]
    running = [node.cell] if isinstance(node, s.Invoke) else [cell_of(a.target) for a in starts]
    for cell in running:
        wired = [a for a in (*active, *draft.continuous.get(cell, ())) if cell_of(a.target) == cell]
        inputs = [atom for a in wired for atom in a.reads() if not draft.is_done(atom)]
        changing = [cell]
        if isinstance(node, s.Invoke):
            inputs += [atom for _, atom in node.inputs]
            changing += [actual for _, actual in node.references]
        inputs = draft.fan_in(inputs, active)
        aliased = len(set(changing)) < len(changing) or read_cells(draft, inputs) & set(changing)
        others = [a for a in starts if cell_of(a.target) != cell]
        unchained = any(not any(draft.is_done(x) and cell_of(x) == cell for x in a.reads()) for a in others)
        outputs = node.outputs if isinstance(node, s.Invoke) else ()
        ends = [x for a in active if isinstance(a.target, s.Hole) for x in a.reads() if isinstance(x, s.Port)]
        timed = isinstance(node, s.Enable) and draft.groups[node.group].latency is not None
        starts_others = any(draft.is_go(a) for _, a in outputs)
        if aliased or unchained or timed or starts_others or not all(map(draft.is_done, ends)):
            yield cell
