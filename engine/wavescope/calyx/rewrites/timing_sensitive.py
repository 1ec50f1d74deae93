"""Find the components whose timing is part of their meaning. No rewrite may touch those.

Every rewrite keeps the order of the reads and writes of each cell, and changes only when they happen.
That is safe where all else waits on go and done. It is not where something counts cycles, watches a cell
from the side, or sees a component's ports while it runs.
"""

from collections.abc import Iterator

from wavescope.calyx.analysis.editor import Editor, cell_of, control_atoms
from wavescope.calyx.analysis.effects import footprint, races, read_cells, touched
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design
from wavescope.calyx.rewrites.cell_sharing import allow_sharing
from wavescope.calyx.rewrites.exclusive_ifs import nested


def has_fixed_interface(component: s.Component) -> bool:
    timed = any(s.attribute(p.attributes, k) for p in component.inputs for k in ("interval", "promotable"))
    return timed or component.comb or component.latency is not None or not s.steps(component.control)


def sensitive_components(design: Design, *, nesting: bool = True) -> dict[str, str]:
    """Component names, each with the reason. With `nesting`, exclusive `par`s are about to be chained."""
    design = allow_sharing(design)
    editors = [Editor(design, component) for component in reversed(design.bottom_up())]
    for editor in editors:
        if cell := next(_free_running(editor), None):
            reason = f"{editor.component.name}.{cell} changes in every cycle, whatever the control does"
            return {other.component.name: reason for other in editors}
    sensitive: dict[str, str] = {}
    for editor in editors:  # callers first
        name = editor.component.name
        if name not in sensitive and (found := next(_reasons(editor), None)):
            sensitive[name] = found
        exposed = ((cell, f"{name} depends on its timing") for cell in editor.cells if name in sensitive)
        for cell, reason in (*exposed, *_watched_instances(editor, nesting)):
            if isinstance(editor.definition(cell), s.Component):
                sensitive.setdefault(editor.cells[cell].prototype, reason)
    return sensitive


def first_race(design: Design) -> str | None:
    """Where a `par` has arms that can use one cell at once."""
    for editor in (Editor(design, component) for component in design.bottom_up()):
        for node in s.walk(editor.control):
            if not s.is_static(node) and races(editor, nested(editor, node)):
                return editor.where(node)
    return None


def _is_clocked_without_go(editor: Editor, cell: str) -> bool:
    definition = editor.definition(cell)
    clocked = any(s.attribute(port.attributes, "clk") for port in definition.inputs)
    return clocked and isinstance(definition, s.Primitive) and not s.go_ports(definition)


def _free_running(editor: Editor) -> Iterator[str]:
    yield from (c for c in editor.cells if _is_clocked_without_go(editor, c) and not editor.library_type(c))
    for assignment in editor.all_continuous():
        if editor.is_go(assignment.target):
            atoms = editor.fan_in(s.reads([assignment]))
            if not any(editor.is_done(x) or (isinstance(x, s.Port) and not x.cell) for x in atoms):
                yield cell_of(assignment.target)


def _reasons(editor: Editor) -> Iterator[str]:
    component = editor.component
    if has_fixed_interface(component):
        yield "its timing is fixed by its signature or its wires"
    for cell in (cell for cell in editor.cells if _is_clocked_without_go(editor, cell)):
        yield f"{cell} is a pipeline without a handshake"
    handshake = {s.Port("", name) for name in (*s.go_ports(component), *s.done_ports(component), "reset")}
    for a in editor.all_continuous():
        timed = (x for x in a.reads() if editor.is_done(x) or x in handshake or isinstance(x, s.Hole))
        if editor.is_go(a.target) or isinstance(a.target, s.Hole) or a.target in handshake or any(timed):
            yield f"the continuous assignment on {editor.where(a)} takes part in a handshake"
    driven = {cell_of(a.target) for group in editor.groups.values() for a in group.assignments}
    shown = read_cells(editor, s.reads(editor.continuous.get("", ())))
    for cell in filter(editor.is_comb, sorted(shown & driven)):
        yield f"an output follows {cell}, which groups drive"
    for node in s.walk(component.control):
        if s.attribute(node.attributes, "sync") is not None:
            yield "it uses @sync"
        yield from _side_channels(editor, node, handshake, driven)


def _side_channels(
    editor: Editor, node: s.Control, handshake: set[s.Port], driven: set[str]
) -> Iterator[str]:
    active = editor.assignments(s.group_of(node))
    reads, writes = touched(editor, node)
    outputs = node.outputs if isinstance(node, s.Invoke) else ()
    targets = [*(a.target for a in active), *(atom for _, atom in outputs)]
    where = f"the statement on {editor.where(node)}"
    if any(isinstance(target, s.Port) and not target.cell for target in targets):
        yield f"{where} drives an output port, which others may watch"
    for atom in (*control_atoms(node), *s.reads(active)):
        foreign = isinstance(atom, s.Hole) and not any(a.target == s.Hole(atom.group, "go") for a in active)
        if foreign or atom in handshake or (editor.is_done(atom) and cell_of(atom) not in writes):
            yield f"{where} watches a handshake that it did not start"
    started = {cell_of(a.target) for a in active if editor.is_go(a.target)}
    for cell in sorted({cell_of(a.target) for a in active} - started - {""}):
        if isinstance(editor.definition(cell), s.Component) and not editor.is_comb(cell):
            yield f"{where} drives {cell} without a handshake"
    for cell in sorted(reads & driven - writes):
        addressed = any(a.target.name.startswith("addr") for a in editor.continuous.get(cell, ()))
        if editor.is_comb(cell) or (editor.library_type(cell).startswith("comb_mem") and not addressed):
            yield f"{where} reads {cell}, which another group drives"


def _watched_instances(editor: Editor, nesting: bool) -> Iterator[tuple[str, str]]:
    pending = [editor.control]
    while pending:
        node = pending.pop()
        node = nested(editor, node) if nesting else node
        if s.is_static(node) or races(editor, node):
            reason = f"it runs in the `{s.keyword(node)}` on {editor.where(node)}, where timing matters"
            yield from ((cell, reason) for cell in footprint(editor, node).writes)
        else:
            pending += s.children(node)
            reason = f"the statement on {editor.where(node)} can see it while it runs"
            yield from ((cell, reason) for cell in _seen_while_running(editor, node))


def _seen_while_running(editor: Editor, node: s.Control) -> Iterator[str]:
    active = editor.assignments(s.group_of(node))
    starts = [a for a in active if editor.is_go(a.target)]
    running = [node.cell] if isinstance(node, s.Invoke) else [cell_of(a.target) for a in starts]
    for cell in running:
        wired = [a for a in (*active, *editor.continuous.get(cell, ())) if cell_of(a.target) == cell]
        inputs = [atom for a in wired for atom in a.reads() if not editor.is_done(atom)]
        changing = [cell]
        if isinstance(node, s.Invoke):
            inputs += [atom for _, atom in node.inputs]
            changing += [actual for _, actual in node.references]
        inputs = editor.fan_in(inputs, active)
        aliased = len(set(changing)) < len(changing) or read_cells(editor, inputs) & set(changing)
        others = [a for a in starts if cell_of(a.target) != cell]
        unchained = any(not any(editor.is_done(x) and cell_of(x) == cell for x in a.reads()) for a in others)
        outputs = node.outputs if isinstance(node, s.Invoke) else ()
        ends = [x for a in active if isinstance(a.target, s.Hole) for x in a.reads() if isinstance(x, s.Port)]
        timed = isinstance(node, s.Enable) and editor.groups[node.group].latency is not None
        starts_others = any(editor.is_go(a) for _, a in outputs)
        if aliased or unchained or timed or starts_others or not all(map(editor.is_done, ends)):
            yield cell
