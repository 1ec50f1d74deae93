"""Do with one multiplier or divider what several of a kind did, and take turns on it.

Each result that is read later is copied to a register of its own, so no use can disturb another. `forward`
then removes the copies that it finds needless, and `schedule` overlaps what does not meet on the shared cell.
"""

from collections import defaultdict
from dataclasses import replace

from wavescope.calyx.analysis.costs import Part, part_of
from wavescope.calyx.analysis.editor import Editor, cell_of, control_atoms
from wavescope.calyx.analysis.effects import footprint, races, read_cells
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.renaming import rename_control, rename_group, renamer
from wavescope.calyx.rewrites.static_groups import waits_for

_COSTLY = ("multiplier", "divider")


def share_costly_cells(editor: Editor, kept: int) -> None:
    """Of each type, `kept` cells remain."""
    alike: dict[object, list[str]] = defaultdict(list)
    for cell, declared in editor.cells.items():
        if _costly(editor, cell) and _is_used_in_whole_steps(editor, cell):
            alike[declared.prototype, declared.arguments].append(cell)
    for cells in (cells for cells in alike.values() if len(cells) > kept):
        names = {cell: cells[place % kept] for place, cell in enumerate(cells)}
        for cell in cells:
            _keep_results(editor, cell)
            if names[cell] != cell:
                editor.note("share", editor.cells[cell].line, f"`{cell}` takes turns on `{names[cell]}`.")
        editor.control = _in_turns(editor, editor.control, names)
        editor.groups |= {group.name: rename_group(group, names) for group in editor.used_groups()}
        editor.control = rename_control(editor.control, names, renamer(names))


def _costly(editor: Editor, cell: str) -> Part | None:
    definition = editor.definition(cell)
    if not editor.library_type(cell) or editor.is_external(cell) or not isinstance(definition, s.Primitive):
        return None
    part = part_of(editor.cells[cell], definition)
    return part if part.kind in _COSTLY and s.go_ports(definition) else None


def _is_used_in_whole_steps(editor: Editor, cell: str) -> bool:
    """Whether each statement that drives the cell runs one operation on it from start to end, and alone."""
    if any(cell_of(atom) == cell for a in editor.all_continuous() for atom in (a.target, *a.reads())):
        return False
    for node in s.walk(editor.control):
        if (s.is_static(node) or races(editor, node)) and cell in footprint(editor, node).writes:
            return False
    users = [node for node in s.walk(editor.control) if _drives(editor, node, cell)]
    later = _read_elsewhere(editor, cell)
    return (
        bool(users)
        and all(_is_operation(editor, node, cell) for node in users)
        and all(editor.is_stable(port) and not editor.is_done(port) for port in later)
    )


def _drives(editor: Editor, node: s.Control, cell: str) -> bool:
    driven = [cell_of(a.target) for a in editor.assignments(s.group_of(node))]
    if isinstance(node, s.Invoke):
        driven += [node.cell, *(c for _, c in node.references), *(cell_of(a) for _, a in node.outputs)]
    return cell in driven


def _is_operation(editor: Editor, node: s.Control, cell: str) -> bool:
    wires = editor.assignments(s.group_of(node))
    others = {cell_of(a.target) for a in wires if cell_of(a.target) not in ("", cell)}
    if any(_costly(editor, other) for other in others):
        return False
    if isinstance(node, s.Invoke):
        return node.cell == cell and not node.outputs and not node.comb_group
    if not isinstance(node, s.Enable) or len(wires) != len(editor.groups[node.group].assignments):
        return False
    starts = {a: waits_for(editor, a) for a in wires if editor.is_go(a.target)}
    own = [waits for a, waits in starts.items() if cell_of(a.target) == cell]
    operands = s.reads(a for a in wires if cell_of(a.target) == cell and not editor.is_go(a.target))
    if own != [set()] or cell in map(cell_of, editor.fan_in(operands, wires)):
        return False
    if cycles := editor.groups[node.group].latency:
        return cycles == editor.latency(cell) and cell not in read_cells(editor, s.reads(wires))
    followers = {cell_of(a.target) for a, waits in starts.items() if waits == {cell}}
    ends = [waits_for(editor, a) for a in wires if isinstance(a.target, s.Hole)]
    # With a follower, a `go` that stays high would start the cell again as it ends.
    lets_go = not followers or any(a.guard for a in starts if cell_of(a.target) == cell)
    whole = len(ends) == 1 and set() < (ends[0] or set()) <= (followers or {cell})
    plain = all(editor.is_comb(other) or editor.latency(other) == 1 for other in others)
    return whole and lets_go and plain and len(starts) == 1 + len(followers)


def _read_elsewhere(editor: Editor, cell: str) -> list[s.Port]:
    """The cell's outputs that are read outside the groups that drive it."""
    atoms = [atom for node in s.walk(editor.control) for atom in control_atoms(node)]
    atoms += s.reads(a for g in editor.used_groups() if not _group_drives(g, cell) for a in g.assignments)
    return list(dict.fromkeys(x for x in atoms if isinstance(x, s.Port) and x.cell == cell and x.name))


def _group_drives(group: s.Group, cell: str) -> bool:
    return any(cell_of(a.target) == cell for a in group.assignments)


def _keep_results(editor: Editor, cell: str) -> None:
    part = _costly(editor, cell)
    assert part
    registers = {
        port: editor.add_cell(s.Cell(f"{cell}_{port.name}_kept", "std_reg", (part.bits(port.name),)))
        for port in _read_elsewhere(editor, cell)
    }

    def kept(atom: s.Atom) -> s.Atom:
        return s.Port(registers[atom], "out") if isinstance(atom, s.Port) and atom in registers else atom

    def copy_after(node: s.Control) -> s.Control:
        if not _drives(editor, node, cell):
            return s.map_children(node, copy_after)
        copies = (s.Invoke(to, inputs=(("in", port),), line=node.line) for port, to in registers.items())
        return s.block("seq", [node, *copies], line=node.line)

    readers = (group for group in editor.used_groups() if not _group_drives(group, cell))
    editor.groups |= {group.name: rename_group(group, {}, kept) for group in readers}
    editor.control = copy_after(rename_control(editor.control, {}, kept))


def _in_turns(editor: Editor, node: s.Control, names: dict[str, str]) -> s.Control:
    """The arms of a `par` are independent, so those that would meet on a cell can run one after another."""
    node = s.map_children(node, lambda child: _in_turns(editor, child, names))
    if not isinstance(node, s.Block) or node.kind != "par" or node.static:
        return node
    queues: list[tuple[set[str], list[s.Control]]] = []
    for arm in node.body:
        cells = {names[cell] for cell in footprint(editor, arm).writes if cell in names}
        met = [queue for queue in queues if queue[0] & cells]
        queues = [queue for queue in queues if not queue[0] & cells]
        queues.append((cells.union(*(q[0] for q in met)), [*(step for q in met for step in q[1]), arm]))
    if len(queues) == len(node.body):
        return node
    return replace(node, body=tuple(s.block("seq", arms, line=node.line) for _, arms in queues))
