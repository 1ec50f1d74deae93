"""Give static steps the earliest cycles that their dependences allow, and write that as static control."""

from collections.abc import Sequence
from dataclasses import dataclass

from wavescope.calyx.analysis.editor import Editor
from wavescope.calyx.analysis.effects import Footprint, Union, union
from wavescope.calyx.language import syntax as s


@dataclass(frozen=True, slots=True)
class Step:
    """A static statement."""

    node: s.Control
    cycles: int
    footprint: Footprint


@dataclass(frozen=True, slots=True)
class Slot:
    start: int
    step: Step

    @property
    def end(self) -> int:
        return self.start + self.step.cycles


def earliest(steps: Sequence[Step]) -> list[Slot]:
    slots = []
    so_far = Union()
    for step in steps:
        slots.append(Slot(max(so_far.footprint.distance(step.footprint) or 0, 0), step))
        so_far.add(step.footprint.shifted(slots[-1].start))
    return slots


def pack(editor: Editor, steps: Sequence[Step]) -> Step:
    """One statement with the effect of running `steps` in order."""
    slots = earliest(steps)
    cycles = max((slot.end for slot in slots), default=0)
    return Step(_write(editor, slots, 0, cycles), cycles, _footprint(slots))


def repeat(editor: Editor, steps: Sequence[Step], count: int, line: int, *, overlap: bool) -> Step:
    """`count` rounds of `steps`. With `overlap`, a round starts as soon as the one before allows.

    Overlapped rounds are written as a pipeline: one `static repeat` for each stage, side by side.
    """
    slots = earliest(steps)
    body = _footprint(slots)
    cycles = max(slot.end for slot in slots)
    interval = cycles
    if overlap and count > 1:
        interval = max(body.distance(body) or 0, *(step.cycles for step in steps))
    if interval < cycles:
        editor.note("pipeline", line, f"A new iteration starts every {interval} cycles; each takes {cycles}.")
    stages = []
    pending = sorted(slots, key=lambda slot: slot.start)
    while pending:
        stage = [slot for slot in pending if slot.end <= pending[0].start + interval]
        pending = [slot for slot in pending if slot.end > pending[0].start + interval]
        start = max(max(slot.end for slot in stage) - interval, 0)
        rounds = s.Repeat(count, _write(editor, stage, start, start + interval), static=True, line=line)
        stages.append(s.block("seq", [editor.wait(start), rounds], static=True))
    last = (count - 1) * interval
    pipeline = s.block("par", stages, static=True, line=line)
    return Step(pipeline, last + cycles, union([body, body.shifted(last)]))


def _footprint(slots: Sequence[Slot]) -> Footprint:
    return union(slot.step.footprint.shifted(slot.start) for slot in slots)


def _write(editor: Editor, slots: Sequence[Slot], start: int, end: int) -> s.Control:
    """A `static seq`, cut wherever no step is under way, that lasts from `start` to `end`."""
    parts: list[s.Control] = []
    pending = sorted(slots, key=lambda slot: slot.start)
    while pending:
        parts.append(editor.wait(pending[0].start - start))
        together = []
        start = pending[0].end
        while pending and pending[0].start < start:
            start = max(start, pending[0].end)
            together.append(pending.pop(0))
        parts.append(_side_by_side(editor, together))
    return s.block("seq", [*parts, editor.wait(end - start)], static=True)


def _side_by_side(editor: Editor, slots: Sequence[Slot]) -> s.Control:
    lanes: list[list[s.Control]] = []
    ends: list[int] = []
    for slot in slots:
        free = [lane for lane, end in enumerate(ends) if end <= slot.start]
        lane = max(free, key=ends.__getitem__, default=len(lanes))
        if not free:
            lanes.append([])
            ends.append(slots[0].start)
        lanes[lane] += [editor.wait(slot.start - ends[lane]), slot.step.node]
        ends[lane] = slot.end
    return s.block("par", [s.block("seq", lane, static=True) for lane in lanes], static=True)
