"""A profile in memory. Stacks are ready at once; the rest is worked out when first asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from wavescope.cycles.errors import TraceError
from wavescope.cycles.petal.activity import Activity
from wavescope.cycles.petal.call_tree import folded_text, stacks_of
from wavescope.cycles.petal.control import InstanceControl
from wavescope.cycles.petal.cycle_classes import classify, instance_bits
from wavescope.cycles.petal.frontends import dahlia_frames, python_stacks
from wavescope.cycles.petal.hierarchy import Instance
from wavescope.cycles.petal.sidecars import Sidecars
from wavescope.cycles.records import (
    CONTROL_CLASSES,
    Control,
    Enable,
    Execution,
    Frame,
    Mode,
    ParArm,
    SignalActivity,
    Stack,
)
from wavescope.cycles.rtl.results import Bus, Findings, Handshake
from wavescope.cycles.spans import Spans
from wavescope.cycles.waveforms.clocks import Clock, Timing


@dataclass(frozen=True, slots=True)
class CalyxTrace:
    """What only a Calyx trace has."""

    entry: Instance
    activity: Activity


@dataclass(frozen=True, repr=False, eq=False)
class Profile:
    """Where a trace's cycles went.

    `mode` is `probes` for a Calyx trace with Petal's probes, `calyx` for one without, else `generic`.
    """

    mode: Mode
    cycles: int
    clock: Clock
    timescale: str
    timing: Timing
    calls: Sequence[Frame]
    notes: Sequence[str]
    sidecars: Sidecars = field(default_factory=Sidecars)
    design: CalyxTrace | None = None
    marks: Sequence[Frame] = ()
    signals: Sequence[SignalActivity] = ()
    findings: Findings = field(default_factory=Findings)

    def __repr__(self) -> str:
        return f"<Profile: {self.cycles:,} cycles, {len(self.calls):,} frames, mode {self.mode}>"

    def folded(self, *, scaled: bool = False, view: str = "calls") -> str:
        """Folded stacks, one a line, as Petal writes them and flame graph tools read them."""
        views = dict.fromkeys(["calls", *(stack.view for stack in self.stacks)])
        if view not in views:
            raise TraceError(f"This profile has no view {view!r}. It has: {', '.join(views)}.")
        weights = [(s.stack, s.scaled if scaled else s.flat) for s in self.stacks if s.view == view]
        return folded_text(weights, scaled=scaled)

    def call_tree(self, cycle: int) -> list[tuple[str, ...]]:
        """The stacks of one cycle: each path of labels from the root to a leaf."""
        leaves = (frame for frame in self.calls if frame.own.edges.searchsorted(cycle, "right") % 2)
        return sorted(tuple(above.label for above in leaf.stack()) for leaf in leaves)

    @property
    def answer(self) -> str:
        """What holds the design back, in words. Empty for a Calyx trace."""
        return self.findings.answer

    @property
    def bottleneck(self) -> str | None:
        return self.findings.bottleneck

    @property
    def buses(self) -> Sequence[Bus]:
        return self.findings.buses

    @property
    def handshakes(self) -> Sequence[Handshake]:
        return self.findings.handshakes

    @cached_property
    def stacks(self) -> list[Stack]:
        generated = [*stacks_of("dahlia", self.dahlia), *python_stacks(self.calls, self.sidecars)]
        return [*stacks_of("calls", self.calls), *generated]

    @cached_property
    def dahlia(self) -> list[Frame]:
        return dahlia_frames(self.calls, self.sidecars, self.cycles)

    @property
    def executions(self) -> tuple[Execution, ...]:
        return self.design.activity.executions if self.design else ()

    @cached_property
    def classes(self) -> Mapping[str, Spans]:
        """Every cycle of a Calyx trace is in exactly one of these."""
        if not self.design:
            return {}
        classes = classify(self.design.entry, self.calls, self.design.activity, self.sidecars)
        return {name: Spans.from_bits(bits) for name, bits in classes.items()}

    @property
    def control_cycles(self) -> int:
        return sum(spans.total for name, spans in self.classes.items() if name in CONTROL_CLASSES)

    @cached_property
    def instances(self) -> list[InstanceControl]:
        if not self.design:
            return []
        running = instance_bits(self.design.entry, self.calls, self.design.activity)
        return [
            InstanceControl(instance, bits, self.design.activity, self.sidecars, self.mode == "probes")
            for instance, bits in running.items()
        ]

    @cached_property
    def enables(self) -> tuple[Enable, ...]:
        return tuple(enable for instance in self.instances for enable in instance.enables())

    @cached_property
    def controls(self) -> tuple[Control, ...]:
        return tuple(control for instance in self.instances for control in instance.controls())

    @cached_property
    def arms(self) -> tuple[ParArm, ...]:
        return tuple(arm for instance in self.instances for arm in instance.arms())
