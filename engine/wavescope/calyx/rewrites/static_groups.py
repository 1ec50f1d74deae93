"""Make a group static when the primitives that it starts declare how long they take."""

from collections.abc import Mapping
from dataclasses import replace

from wavescope.calyx.analysis.editor import Editor, cell_of
from wavescope.calyx.analysis.effects import races, read_cells, transform
from wavescope.calyx.language import syntax as s


def make_groups_static(editor: Editor, observed: Mapping[int, int]) -> None:
    """`observed` gives latencies that only a simulation vouches for, by the line of the group."""
    made: dict[s.Group, list[str]] = {}

    def convert(node: s.Control) -> s.Control:
        if races(editor, node):
            return _lockstep(editor, node)
        group = as_group(editor, node)
        if group is None:
            return node
        if group not in made:
            parts = stages(editor, group)
            reason = "it always takes {}"
            if not parts and isinstance(node, s.Enable) and observed.get(group.line) and not _holes(group):
                parts = [_static(group, group.name, _wires(group), observed[group.line])]
                reason = "it took {} on this data"
            if cycles := sum(part.latency or 0 for part in parts):
                reason = reason.format(f"{cycles} cycle{'s' * (cycles != 1)}")
                editor.note("static", group.line, f"Made `{group.name}` static: {reason}.")
            made[group] = [editor.add_group(part) for part in parts]
        enables: list[s.Control] = [s.Enable(name, line=node.line) for name in made[group]]
        return s.block("seq", enables, line=node.line) if enables else node

    editor.control = transform(editor, editor.control, convert)


def as_group(editor: Editor, node: s.Control) -> s.Group | None:
    """The dynamic group that a statement runs; for an `invoke` of a primitive, the group it stands for."""
    if isinstance(node, s.Enable):
        return editor.groups[node.group] if editor.groups[node.group].latency is None else None
    if not isinstance(node, s.Invoke) or node.static or not editor.latency(node.cell):
        return None
    definition = editor.definition(node.cell)
    name = f"run_{node.cell}"
    if not s.done_ports(definition):
        return None
    wires = [
        *editor.assignments(node.comb_group),
        *(s.Assignment(s.Port(node.cell, port), atom) for port, atom in node.inputs),
        *(s.Assignment(to, s.Port(node.cell, port)) for port, to in node.outputs if isinstance(to, s.Port)),
        s.Assignment(s.Port(node.cell, s.go_ports(definition)[0]), s.ONE),
        s.Assignment(s.Hole(name, "done"), s.Port(node.cell, s.done_ports(definition)[0])),
    ]
    return s.Group(name, tuple(wires), line=node.line)


def stages(editor: Editor, group: s.Group) -> list[s.Group]:
    """Static groups that, one after the other, do what `group` does; none if that cannot be shown.

    Two shapes are known: cells of one latency that start together, and those followed by one-cycle cells
    that start on their `done`. The second becomes two groups, so that each can be scheduled alone,
    unless the first cells do not hold their results.
    """
    finish = next((a for a in group.assignments if a.target == s.Hole(group.name, "done")), None)
    starts = {cell_of(a.target): a for a in _wires(group) if editor.is_go(a.target)}
    started_twice = len(starts) != sum(editor.is_go(a.target) for a in group.assignments)
    if finish is None or _holes(group) or started_twice:
        return []
    waits = {cell: _terms(editor, a, ignoring=cell) for cell, a in starts.items()}
    heads = {cell for cell, terms in waits.items() if not terms}
    followers = {cell for cell, terms in waits.items() if terms and _are_dones(editor, terms, heads)}
    latencies = {editor.latency(cell) for cell in starts.keys() - followers}
    cycles = latencies.pop() if len(latencies) == 1 else None
    if not cycles or not _are_dones(editor, _terms(editor, finish), followers or heads):
        return []
    simple = cycles == 1 and not followers  # then any other write, however guarded, gets exactly one cycle
    known_shape = simple or starts.keys() == heads | followers
    if not known_shape or any(editor.latency(cell) != 1 for cell in followers):
        return []
    first = _stage(editor, group, starts.keys() - followers, heads, settled=set())
    if first is None or not (simple or _is_repeatable(editor, first, heads)):
        return []
    if followers and _is_transient(editor, group, heads):
        return _whole(editor, group, heads, cycles)
    return _split(editor, group, first, _stage(editor, group, followers, followers, settled=heads), cycles)


def _split(
    editor: Editor, group: s.Group, first: list[s.Assignment], second: list[s.Assignment] | None, cycles: int
) -> list[s.Group]:
    kept = {a.target for a in (*first, *(second or ()))}
    if second is None or not all(a.target in kept or _is_idle(editor, a) for a in _wires(group)):
        return []
    start = _static(group, f"{group.name}_start" if second else group.name, first, cycles)
    return [start, _static(group, group.name, second, 1)] if second else [start]


def _is_transient(editor: Editor, group: s.Group, heads: set[str]) -> bool:
    """Whether a result of `heads` may be there only while they say that they are done."""
    read = s.reads([*_wires(group), *editor.all_continuous()])
    return not all(editor.is_stable(x) for x in read if isinstance(x, s.Port) and x.cell in heads)


def _whole(editor: Editor, group: s.Group, heads: set[str], cycles: int) -> list[s.Group]:
    """The same wires for as long as they were active, with the cycle number in place of `heads`' `done`."""

    def timed(term: s.Guard) -> s.Guard:
        if _is_busy(editor, term, heads):
            return s.Interval(0, cycles)
        return s.Interval(cycles, cycles + 1) if _are_dones(editor, [term], heads) else term

    wires = []
    for a in _wires(group):
        if editor.is_go(a.target) and cell_of(a.target) in heads:
            a = replace(a, value=s.ONE, guard=s.Interval(0, cycles))
        elif editor.is_done(a.value):
            a = replace(a, value=s.ONE, guard=s.conjunction(a.guard, a.value))
        wires.append(replace(a, guard=s.conjunction(*dict.fromkeys(map(timed, _conjuncts(a.guard))))))
    if any(editor.is_done(atom) for a in wires for atom in a.reads()):
        return []
    return [_static(group, group.name, wires, cycles + 1)]


def waits_for(editor: Editor, assignment: s.Assignment) -> set[str] | None:
    """The cells whose `done` a one-bit assignment needs to drive 1; None if it needs anything else."""
    terms = _terms(editor, assignment, ignoring=cell_of(assignment.target))
    cells = {term.cell for term in terms if isinstance(term, s.Port)}
    return cells if not terms or _are_dones(editor, terms, cells) else None


def _stage(
    editor: Editor, group: s.Group, cells: set[str], certain: set[str], settled: set[str]
) -> list[s.Assignment] | None:
    """What `cells` need, with the handshake taken out: `certain` cells start, and `settled` ones are done."""
    wires = _wires(group)
    direct = [a for a in wires if cell_of(a.target) in cells]
    inputs = [*direct, *(a for cell in cells for a in editor.continuous.get(cell, ()))]
    needed = {*direct, *editor.cone(s.reads(inputs), wires)}
    kept = []
    for a in (a for a in wires if a in needed):
        if editor.is_go(a.target) and cell_of(a.target) in certain:
            a = replace(a, value=s.ONE, guard=None)
        elif a.guard and _always_holds(editor, _conjuncts(a.guard), cells, settled):
            a = replace(a, guard=None)
        kept.append(a)
    return None if any(editor.is_done(atom) for a in kept for atom in a.reads()) else kept


def _is_idle(editor: Editor, assignment: s.Assignment) -> bool:
    """Whether a wire that no started cell needs can be left out: nothing else can see it."""
    cell = cell_of(assignment.target)
    watched = any(cell_of(atom) == cell for a in editor.all_continuous() for atom in a.reads())
    return bool(cell) and not watched and (editor.is_comb(cell) or editor.library_type(cell) == "std_reg")


def _always_holds(editor: Editor, terms: list[s.Guard], running: set[str], settled: set[str]) -> bool:
    if settled:
        return _are_dones(editor, terms, settled)
    return all(_is_busy(editor, term, running) for term in terms)


def _is_repeatable(editor: Editor, first: list[s.Assignment], heads: set[str]) -> bool:
    """A dynamic group holds its first cells on to the end, which must equal starting them once."""
    wired = [*first, *(a for cell in heads for a in editor.continuous.get(cell, ()))]
    return not read_cells(editor, s.reads(wired)) & heads


def _lockstep(editor: Editor, node: s.Control) -> s.Control:
    """One-cycle arms all run in the first cycle of their `par`, so each reads what the others replace."""
    groups = [as_group(editor, arm) for arm in s.children(node)]
    arms = [stages(editor, group) if group else [] for group in groups]
    if s.is_static(node) or not all(len(parts) == 1 and parts[0].latency == 1 for parts in arms):
        return node
    editor.note("static", node.line, "Made this `par` static: each arm takes 1 cycle.")
    return s.block("par", [s.Enable(editor.add_group(only)) for [only] in arms], static=True, line=node.line)


def _wires(group: s.Group) -> list[s.Assignment]:
    return [a for a in group.assignments if a.target != s.Hole(group.name, "done")]


def _holes(group: s.Group) -> bool:
    return any(isinstance(atom, s.Hole) for a in _wires(group) for atom in (a.target, *a.reads()))


def _static(group: s.Group, name: str, wires: list[s.Assignment], cycles: int) -> s.Group:
    attributes = s.without(group.attributes, "promotable", "static")
    return replace(group, name=name, assignments=tuple(wires), latency=cycles, attributes=attributes)


def _conjuncts(guard: s.Guard | None) -> list[s.Guard]:
    if isinstance(guard, s.Operation) and guard.operator == "&":
        return [term for operand in guard.operands for term in _conjuncts(operand)]
    return [] if guard is None else [guard]


def _terms(editor: Editor, assignment: s.Assignment, ignoring: str = "") -> list[s.Guard]:
    """What must hold for a one-bit assignment to drive 1, apart from `ignoring` not being done yet."""
    terms = [*_conjuncts(assignment.guard), assignment.value]
    true = [t for t in terms if isinstance(t, s.Port | s.Constant) and editor.constant(t) == s.ONE]
    return [term for term in terms if term not in true and not _is_busy(editor, term, {ignoring})]


def _is_busy(editor: Editor, term: s.Guard, cells: set[str]) -> bool:
    negated = term.operands if isinstance(term, s.Operation) and term.operator == "!" else ()
    return _are_dones(editor, list(negated), cells)


def _are_dones(editor: Editor, terms: list[s.Guard], cells: set[str]) -> bool:
    return bool(terms) and all(isinstance(t, s.Port) and t.cell in cells and editor.is_done(t) for t in terms)
