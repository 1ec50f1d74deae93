"""The profile in the terms of the Dahlia, Calyx-Py or other source that the Calyx was generated from."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from wavescope.cycles.petal.call_tree import Node, Tree, stacks_of
from wavescope.cycles.petal.hierarchy import group_name
from wavescope.cycles.petal.sidecars import Location, Sidecars
from wavescope.cycles.records import Frame, Stack
from wavescope.cycles.spans import any_of

_GENERATED = "{compiler-generated}"
_Path = tuple[tuple[str, int | None], ...]  # labels with their lines, outermost first


def dahlia_frames(calls: Sequence[Frame], sidecars: Sidecars, cycles: int) -> list[Frame]:
    """Each stack's deepest group becomes its statement, inside the blocks that enclose it."""
    if sidecars.language != "Dahlia":
        return []
    located = (sidecars.statement_locations, sidecars.cell_locations, sidecars.group_locations)
    texts = {at.line: at.text for locations in located for at in locations.values()}
    headers = {line for blocks in sidecars.enclosing.values() for line in blocks}
    statements: dict[_Path, int] = defaultdict(int)
    for leaf in calls:
        group = next((frame for frame in reversed(leaf.stack()) if frame.kind == "group"), None)
        if group is None or not leaf.flat:
            continue
        path: _Path = ((f"CALYX: '{group.label}'", None),)
        if location := sidecars.group_locations.get((group.component, group.label)):
            blocks = [*reversed(sidecars.enclosing.get(location.line, ())), *({location.line} & headers)]
            path = tuple((f"B{_statement(line, texts)}", line) for line in dict.fromkeys(blocks))
            path += ((_statement(location.line, texts), location.line),)
        statements[path] |= leaf.own.bits()
    tree = Tree()
    _grow(tree, None, statements)
    return tree.weighted(cycles)


def _statement(line: int, texts: dict[int, str]) -> str:
    return f"L{line:04}: " + texts.get(line, "").replace(";", "").replace("{", "")


def _grow(tree: Tree, parent: Node | None, statements: dict[_Path, int]) -> None:
    branches: dict[tuple[str, int | None], dict[_Path, int]] = defaultdict(dict)
    for path, bits in statements.items():
        branches[path[0]][path[1:]] = bits
    for (label, line), below in sorted(branches.items(), key=lambda branch: branch[0][1] or 0):
        frame = Frame("dahlia", "statement" if () in below else "block", label, name=label, line=line)
        node = tree.open(parent, frame, any_of(below.values()))
        _grow(tree, node, {path: bits for path, bits in below.items() if path})
        tree.close(node)


def python_stacks(calls: Sequence[Frame], sidecars: Sidecars) -> list[Stack]:
    """The same stacks under Python's names (`py`), and under Calyx's with Python's lines (`mixed`).

    A front end other than Python and Dahlia gets the first of these, as `source`.
    """
    if sidecars.language == "Other":
        return stacks_of("source", calls, partial(_python_label, sidecars, False))
    if sidecars.language != "Py":
        return []
    return [
        *stacks_of("py", calls, partial(_python_label, sidecars, False)),
        *stacks_of("mixed", calls, partial(_python_label, sidecars, True)),
    ]


def location_of(frame: Frame, sidecars: Sidecars) -> Location | None:
    if frame.parent is None:
        return sidecars.component_locations.get(frame.component)
    if frame.kind == "group":
        return sidecars.group_locations.get((frame.component, group_name(frame.name)))
    if frame.kind == "control":
        node = sidecars.node_of(frame.component, frame.name)
        return sidecars.statement_locations.get((frame.component, node.descriptor)) if node else None
    return sidecars.cell_locations.get((_owner(frame, sidecars), frame.name))


def _owner(frame: Frame, sidecars: Sidecars) -> str:
    """The component that declares a frame's cell. It is not the caller's if wires or a `ref` lead there."""
    if frame.kind != "instance":
        return frame.component
    component = frame.stack()[0].component
    for cell in frame.instance.split(".")[1:-1]:
        component = sidecars.components.get((component, cell), "")
    return component or (frame.parent or frame).component


def _python_label(sidecars: Sidecars, mixed: bool, frame: Frame) -> str:
    def located(name: str, location: Location | None, tag: str = "") -> str:
        place = f"{{{location.file}: {location.line}}}" if location else _GENERATED
        if mixed:
            return f"{name}{tag} {place}"
        return f"{place} {location.text}{tag}" if location else f"'{name}'{tag} {place}"

    location = location_of(frame, sidecars)
    if frame.kind == "control" and location:
        return located(frame.name, location, " (ctrl)")
    if frame.kind == "control":
        return f"{frame.name} (ctrl) {_GENERATED}" if mixed else "compiler-generated (ctrl)"
    if frame.parent is None or frame.kind == "group":
        return located(frame.label, location)
    if frame.kind == "primitive":
        return located(frame.name, location, " (primitive)")
    label = located(frame.name, location)
    hardware = frame.cell.rpartition(".")[2]
    if hardware != frame.name:
        label += f" ({located(hardware, sidecars.cell_locations.get((_owner(frame, sidecars), hardware)))})"
    return f"{label} [{located(frame.component, sidecars.component_locations.get(frame.component))}]"
