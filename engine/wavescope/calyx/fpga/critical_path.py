"""Tell a critical path in the program's own terms: cells, the groups that use them, and source lines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from wavescope.calyx.analysis.editor import Editor, cell_of, control_atoms
from wavescope.calyx.fpga.routing import Hop
from wavescope.calyx.fpga.synthesis import HOST
from wavescope.calyx.language import syntax as s
from wavescope.calyx.language.design import Design

Shared = Mapping[tuple[str, str], str]  # by component and cell, the cell that the compiler merged it into
_USERS_NAMED = 4


@dataclass(frozen=True, slots=True)
class Step:
    cell: str
    type: str
    leading_ns: float
    own_ns: float
    groups: str = ""
    file: str | None = None
    line: int | None = None
    source: str = ""


@dataclass(frozen=True, slots=True)
class _User:
    """A group, a call or a test."""

    name: str
    line: int
    drives: frozenset[str]
    reads: frozenset[str]


def locate(design: Design, hops: Sequence[Hop], shared: Shared) -> list[Step]:
    steps = []
    for index, hop in enumerate(hops):
        step = Step(hop.cell or HOST, "port", round(hop.leading_ns, 3), round(hop.own_ns, 3))
        near = [other.cell for other in hops[max(index - 1, 0) : index + 2] if other is not hop]
        starts = not index and len(hops) > 1
        steps.append(step if step.cell == HOST else _in_source(design, step, near, shared, starts=starts))
    return steps


def _in_source(design: Design, step: Step, near: Sequence[str], shared: Shared, *, starts: bool) -> Step:
    home, _, name = step.cell.rpartition(".")
    component = _component_at(design, home)
    cell = next((c for c in component.cells if c.name == name), None) if component else None
    if component is None or cell is None:
        return _at(design, component.control.line if component else 0, replace(step, type="control"))
    neighbours = {path.rpartition(".")[2] for path in near if path.rpartition(".")[0] == home}
    users = _on_path(Editor(design, component), name, neighbours, shared, starts=starts)
    named = ", ".join(f"{user.name} ({design.sources.line_text(user.line)})" for user in users[:_USERS_NAMED])
    more = f" and {len(users) - _USERS_NAMED} more" * (len(users) > _USERS_NAMED)
    return _at(
        design, users[0].line if users else cell.line, replace(step, type=cell.prototype, groups=named + more)
    )


def _component_at(design: Design, path: str) -> s.Component | None:
    component = design.entry
    for name in filter(None, path.split(".")):
        inner = next((design.definitions[c.prototype] for c in component.cells if c.name == name), None)
        if not isinstance(inner, s.Component):
            return None
        component = inner
    return component


def _on_path(editor: Editor, cell: str, neighbours: set[str], shared: Shared, *, starts: bool) -> list[_User]:
    """Those that drive the cell, or read it if the path starts there; of these, the nearest to the path."""

    def merged(cells: frozenset[str]) -> set[str]:
        return {shared.get((editor.component.name, name), name) for name in cells}

    users = list(_users(editor))
    readers = [user for user in users if cell in merged(user.reads)]
    found = readers if starts else [user for user in users if cell in merged(user.drives)] or readers
    touches = {user: len(neighbours & merged(user.drives | user.reads)) for user in found}
    return [user for user, count in touches.items() if count == max(touches.values())]


def _users(editor: Editor) -> Iterator[_User]:
    def reads(atoms: Sequence[s.Atom]) -> frozenset[str]:
        return frozenset(map(cell_of, editor.fan_in(atoms)))

    for group in editor.used_groups():
        driven = frozenset(cell_of(a.target) for a in group.assignments)
        yield _User(group.name, group.line, driven, reads(s.reads(group.assignments)))
    for node in s.walk(editor.control):
        if isinstance(node, s.Invoke):
            driven = frozenset([node.cell, *(cell for _, cell in node.references)])
            yield _User(f"invoke {node.cell}", node.line, driven, reads(list(control_atoms(node))))
        elif isinstance(node, s.If | s.While) and not node.comb_group:
            yield _User(s.keyword(node), node.line, frozenset(), reads([node.port]))


def _at(design: Design, line: int, step: Step) -> Step:
    name, number = design.sources.locate(line)
    if not number:
        return step
    file, written_at = design.sources.origin(line)
    return replace(
        step, file=file, line=written_at, source=design.sources.text(name).split("\n")[number - 1].strip()
    )
