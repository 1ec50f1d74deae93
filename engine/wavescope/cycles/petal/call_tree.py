"""Grow a call tree from sets of cycles, and weigh its leaves."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from wavescope.cycles import errors
from wavescope.cycles.errors import within
from wavescope.cycles.records import Frame, Stack
from wavescope.cycles.spans import Spans


@dataclass(slots=True, eq=False)
class Node:
    """A frame while it can still gain children. Only such frames hold their cycles as bits."""

    frame: Frame
    bits: int
    depth: int
    covered: int = 0


class Tree:
    def __init__(self) -> None:
        self.frames: list[Frame] = []

    def open(self, parent: Node | None, frame: Frame, bits: int) -> Node:
        within(len(self.frames) + 1, errors.MAX_FRAMES, "distinct frames")
        within(parent.depth if parent else 0, errors.MAX_NESTING, "frames in one stack")
        frame.active = parent.frame.active if parent and parent.bits == bits else Spans.from_bits(bits)
        if parent:
            frame.parent = parent.frame
            parent.covered |= bits
        self.frames.append(frame)
        return Node(frame, bits, parent.depth + 1 if parent else 1)

    def reopen(self, frame: Frame) -> Node:
        """A closed frame, so that it can gain more children."""
        bits = frame.active.bits()
        return Node(frame, bits, len(frame.stack()), bits & ~frame.own.bits())

    def close(self, node: Node) -> None:
        node.frame.own = Spans.from_bits(node.bits & ~node.covered) if node.covered else node.frame.active
        node.bits = node.covered = 0

    def weighted(self, cycles: int) -> list[Frame]:
        leaves: dict[Spans, list[Frame]] = defaultdict(list)
        for frame in self.frames:
            leaves[frame.own].append(frame)
        steps = np.zeros(cycles + 1, np.int32)
        for spans, frames in leaves.items():
            np.add.at(steps, spans.starts, np.int32(len(frames)))
            np.add.at(steps, spans.ends, np.int32(-len(frames)))
        shares = np.zeros(cycles + 1)
        np.divide(1, np.maximum(np.cumsum(steps, out=steps), 1, out=steps)[:-1], out=shares[1:])
        np.cumsum(shares, out=shares)
        for spans, frames in leaves.items():
            flat = spans.total
            scaled = float((shares.take(spans.ends) - shares.take(spans.starts)).sum())
            for frame in frames:
                frame.flat, frame.scaled = flat, scaled
        return self.frames


def stacks_of(view: str, frames: Iterable[Frame], label: Callable[[Frame], str] | None = None) -> list[Stack]:
    """One row for each distinct path of labels, so that copies of a group merge."""
    weights: dict[str, tuple[int, float]] = {}
    for frame in frames:
        if frame.flat:
            labels = (label(above) if label else above.label for above in frame.stack())
            stack = ";".join(_foldable(text) for text in labels)
            flat, scaled = weights.get(stack, (0, 0.0))
            weights[stack] = flat + frame.flat, scaled + frame.scaled
    return [Stack(view, stack, *weights[stack]) for stack in sorted(weights)]


def _foldable(label: str) -> str:
    return " ".join(label.replace(";", ":").splitlines()) or "?"


def folded_text(stacks: Sequence[tuple[str, float]], *, scaled: bool) -> str:
    """Petal's folded format: scaled weights are in thousandths of a cycle."""
    return "".join(f"{stack} {round(1000 * float(n), 3) if scaled else int(n)}\n" for stack, n in stacks)
