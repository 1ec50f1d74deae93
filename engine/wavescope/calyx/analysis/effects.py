"""Which cells a statement reads and writes, and in which of its cycles.

Driving any port of a cell counts as writing it, so two users of one adder or one memory port conflict.
A write in cycle t shows in cycle t + 1.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from wavescope.calyx.analysis.editor import Editor, cell_of
from wavescope.calyx.language import syntax as s

Uses = Mapping[str, tuple[int, int]]  # cell to the first and the last cycle of use


@dataclass(frozen=True, slots=True)
class Footprint:
    reads: Uses = field(default_factory=dict)
    writes: Uses = field(default_factory=dict)

    def shifted(self, cycles: int) -> Footprint:
        both = self.reads, self.writes
        return Footprint(*({c: (a + cycles, b + cycles) for c, (a, b) in uses.items()} for uses in both))

    def conflicts(self, other: Footprint) -> bool:
        return self.distance(other) is not None

    def distance(self, later: Footprint) -> int | None:
        """How many cycles after this statement's start `later` may start; None if they are independent."""
        hazards = (
            (self.writes, later.reads, 1),
            (self.writes, later.writes, 1),
            (self.reads, later.writes, 0),
        )
        gaps = (
            first[cell][1] + delay - second[cell][0]
            for first, second, delay in hazards
            for cell in first.keys() & second.keys()
        )
        return max(gaps, default=None)


class Union:
    """A footprint that grows in place, so that adding a step costs only as much as that step."""

    def __init__(self) -> None:
        self._reads: dict[str, tuple[int, int]] = {}
        self._writes: dict[str, tuple[int, int]] = {}
        self.footprint = Footprint(self._reads, self._writes)

    def add(self, footprint: Footprint) -> None:
        for into, uses in ((self._reads, footprint.reads), (self._writes, footprint.writes)):
            for cell, (first, last) in uses.items():
                known = into.get(cell, (first, last))
                into[cell] = min(first, known[0]), max(last, known[1])


def union(footprints: Iterable[Footprint]) -> Footprint:
    merged = Union()
    for footprint in footprints:
        merged.add(footprint)
    return merged.footprint


def footprint(editor: Editor, node: s.Control, cycles: int = 1) -> Footprint:
    """Everything that the statement may touch, as if it did so in each of its `cycles`."""
    reads: set[str] = set()
    writes: set[str] = set()
    for inner in s.walk(node):
        read, written = touched(editor, inner)
        reads |= read
        writes |= written
    return Footprint(dict.fromkeys(reads, (0, cycles - 1)), dict.fromkeys(writes, (0, cycles - 1)))


def touched(editor: Editor, node: s.Control) -> tuple[set[str], set[str]]:
    """The cells that a statement itself, without its children, reads and writes."""
    active = editor.assignments(s.group_of(node))
    atoms = s.reads(active)
    writes = {cell_of(assignment.target) for assignment in active}
    if isinstance(node, s.If | s.While):
        atoms.append(node.port)
    elif isinstance(node, s.Invoke):
        atoms += [atom for _, atom in node.inputs]
        writes |= {node.cell, *(cell for _, cell in node.references), *(cell_of(a) for _, a in node.outputs)}
    writes.discard("")
    atoms += [atom for cell in writes for a in editor.continuous.get(cell, ()) for atom in a.reads()]
    return read_cells(editor, atoms), writes


def read_cells(editor: Editor, atoms: list[s.Atom]) -> set[str]:
    """The cells of `atoms`, and those behind them through continuous assignments."""
    return set(map(cell_of, editor.fan_in(atoms))) - {""}


def races(editor: Editor, node: s.Control) -> bool:
    """Whether this is a `par` whose arms share state, so that what it computes depends on their timing."""
    if not (isinstance(node, s.Block) and node.kind == "par"):
        return False
    earlier = Union()
    for arm in (footprint(editor, arm) for arm in node.body):
        if earlier.footprint.conflicts(arm):
            return True
        earlier.add(arm)
    return False


def transform(editor: Editor, node: s.Control, change: Callable[[s.Control], s.Control]) -> s.Control:
    """Apply `change` from the leaves up, outside static control and racing `par`s."""
    if s.is_static(node) or races(editor, node):
        return change(node)
    return change(s.map_children(node, lambda child: transform(editor, child, change)))


def latency(editor: Editor, node: s.Control) -> int | None:
    """The cycles that a statement written as static takes."""
    if isinstance(node, s.Empty):
        return 0
    if isinstance(node, s.Enable):
        return editor.groups[node.group].latency
    if not s.is_static(node):
        return None
    if isinstance(node, s.Invoke):
        return node.latency or editor.definition(node.cell).latency or editor.latency(node.cell)
    parts = [latency(editor, child) for child in s.children(node)]
    known = [part for part in parts if part is not None]
    if len(known) < len(parts):
        return None
    if isinstance(node, s.Repeat):
        return node.count * known[0]
    return sum(known) if s.keyword(node) == "seq" else max(known, default=0)
