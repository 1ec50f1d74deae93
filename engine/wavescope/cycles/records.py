"""The values that a profile is made of. Intervals are half-open, and counts are in cycles."""

from dataclasses import dataclass
from typing import Literal

from wavescope.cycles.spans import NEVER, Spans

Mode = Literal["probes", "calyx", "generic"]
CONTROL_CLASSES = ("fsm", "par", "fsm+par")
CLASS_LABELS = {
    "work": "work",
    "fsm": "state-machine update",
    "par": "par bookkeeping",
    "fsm+par": "state machine and par",
    "padding": "padding",
}


@dataclass(slots=True, eq=False)
class Frame:
    """A node of a call tree, or a mark on the timeline.

    `view` is `calls` for the design's own tree. `own` is when the frame is a leaf; `flat` counts those
    cycles, and `scaled` shares each cycle equally among its leaves.
    """

    view: str
    kind: str
    label: str
    parent: "Frame | None" = None
    name: str = ""
    instance: str = ""
    component: str = ""
    cell: str = ""  # the hardware that does the work, after sharing
    line: int | None = None
    active: Spans = NEVER
    own: Spans = NEVER
    flat: int = 0
    scaled: float = 0.0
    counted: int = 0  # its cycles, where there were too many to keep in `active`

    @property
    def total_cycles(self) -> int:
        return self.counted or self.active.total

    def stack(self) -> list["Frame"]:
        """From the root to this frame."""
        frames = [self]
        while frames[-1].parent:
            frames.append(frames[-1].parent)
        return frames[::-1]


@dataclass(frozen=True, slots=True)
class Stack:
    view: str
    stack: str
    flat: int
    scaled: float


@dataclass(frozen=True, slots=True)
class Execution:
    """One run of the design from go to done. Cycles are numbered straight on through all of them."""

    start_cycle: int
    end_cycle: int
    finished: bool


@dataclass(frozen=True, slots=True)
class Enable:
    """One use of a group, or one invoke, in one instance."""

    instance: str
    component: str
    name: str
    group: str
    descriptor: str | None
    line: int | None
    active: Spans


@dataclass(frozen=True, slots=True)
class Control:
    """A control statement in one instance. `group` is the generated group that runs it, if it has its own.

    `own_cycles` are those in which it is active and no enable below it is.
    """

    instance: str
    component: str
    keyword: str
    descriptor: str
    line: int | None
    active: Spans
    own_cycles: int
    group: str = ""


@dataclass(frozen=True, slots=True)
class ParArm:
    """`critical` counts the activations in which no arm finished later; the waits are for that arm."""

    instance: str
    component: str
    par: str
    line: int | None
    arm: str
    label: str
    activations: int
    busy_cycles: int
    critical: int
    wait_cycles: int
    min_wait: int
    max_wait: int


@dataclass(frozen=True, slots=True)
class SignalActivity:
    """`changes` counts the cycles in which the value differs from the cycle before."""

    signal: str
    module: str
    width_bits: int
    changes: int
    high_cycles: int | None
    unknown_cycles: int
