"""From changes in time to changes between samples.

Sample `k` holds each net's value just before rising edge `k`, which is what a flip-flop sees there. One more
sample holds the values at the end of the trace.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from wavescope.cycles import errors
from wavescope.cycles.errors import within
from wavescope.cycles.spans import Ints, Mask
from wavescope.cycles.waveforms.signals import UNKNOWN, Block, Progress, Waveform


@dataclass(frozen=True, slots=True)
class Ticks:
    """Stands in for a clock: an edge every `period` time units after `start`."""

    start: int
    period: int


@dataclass(frozen=True, slots=True)
class Period:
    """A half-open stretch of a trace's time, in its own unit."""

    start: int = 0
    end: int = 1 << 63


ALWAYS = Period()


@dataclass(frozen=True, slots=True)
class Changes:
    """From sample `at[i]` on, `net[i]` holds `value[i]`. Sorted by net, then by sample."""

    net: Ints
    at: Ints
    value: Ints

    def where(self, keep: Mask) -> "Changes":
        rows = np.flatnonzero(keep)
        return Changes(self.net.take(rows), self.at.take(rows), self.value.take(rows))

    def by_net(self) -> Iterator[tuple[int, slice]]:
        firsts = np.flatnonzero(_differs(self.net)).tolist()
        ends = [*firsts[1:], len(self.net)]
        return zip(self.net[firsts].tolist(), map(slice, firsts, ends), strict=False)


@dataclass(frozen=True, slots=True)
class Series:
    """One net: from sample `at[i]` on it holds `value[i]`, and before `at[0]` it is unknown."""

    at: Ints
    value: Ints

    def high(self, samples: int) -> Mask:
        lengths = np.diff(np.minimum(self.at, samples), prepend=0, append=samples)
        return np.append(False, self.value == 1).repeat(lengths)

    def value_at(self, samples: Ints) -> Ints:
        return np.insert(self.value, 0, UNKNOWN)[np.searchsorted(self.at, samples, "right")]


class Sampler:
    """Iterate once for the changes; after that, `edge_times` and `last_time` describe the whole trace."""

    def __init__(
        self, waveform: Waveform, clock: int | Ticks, nets: Iterable[int], period: Period = ALWAYS
    ) -> None:
        self._waveform = waveform
        self._period = period
        self._clock = clock
        self._nets = sorted({*nets, clock} if isinstance(clock, int) else set(nets))
        self._held = np.full(max(self._nets, default=0) + 1, UNKNOWN, np.int64)
        self._edges = bytearray()
        self._edge_count = 0
        self._level = UNKNOWN
        self.last_time = 0
        self.edges_before_period = 0  # they end no sample, but are among the `edge_times`

    @property
    def edge_times(self) -> Ints:
        return np.frombuffer(self._edges, np.int64)

    def changes(
        self,
        progress: Progress | None = None,
        *,
        tail: bool = True,
        on_block: Callable[[Block], None] = lambda _: None,
    ) -> Iterator[Changes]:
        """Each batch holds all the changes of its samples. `tail` includes the one after the last edge."""
        if isinstance(self._clock, int) and self._period == ALWAYS:
            # Reading up to the limit can take minutes. The margin is for the estimate's error.
            within(self._waveform.likely_rises(self._clock) * 2 // 3, errors.MAX_CYCLES, "cycles")
        unsettled = Changes(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, np.int64))
        for block in blocks_before(self._waveform, self._nets, self._period.end, progress):
            on_block(block)
            changes = self._last_in_each_sample(unsettled, self._sampled(block))
            still_open = changes.at == self._edge_count
            unsettled = changes.where(still_open)
            yield self._real_changes(changes, ~still_open)
        if tail:
            yield self._real_changes(unsettled, np.ones(len(unsettled.net), np.bool_))

    def _sampled(self, block: Block) -> Changes:
        self.last_time = int(block.times[-1])
        if isinstance(self._clock, Ticks):
            start, period = self._clock.start, self._clock.period
            count = max(0, (self.last_time - start) // period)
            within(count, errors.MAX_CYCLES, "cycles")
            edges = start + period * np.arange(self.edges_before_period + self._edge_count + 1, count + 1)
            others = np.arange(len(block.net))
        else:
            clocked = block.net == self._clock
            ticks, others = np.flatnonzero(clocked), np.flatnonzero(~clocked)
            levels = block.value.take(ticks)
            edges = rising_edges(block.times.take(block.step.take(ticks)), levels, self._level)
            self._level = int(levels[-1]) if len(levels) else self._level
        self._edges += edges.astype(np.int64, copy=False).data
        early = int(np.searchsorted(edges, self._period.start))
        self.edges_before_period += early
        edges = edges[early:]
        sample = (self._edge_count + np.searchsorted(edges, block.times, "right")).astype(np.int32)
        self._edge_count += len(edges)
        within(self._edge_count, errors.MAX_CYCLES, "cycles")
        return Changes(block.net.take(others), sample.take(block.step.take(others)), block.value.take(others))

    def _last_in_each_sample(self, earlier: Changes, later: Changes) -> Changes:
        net = np.concatenate([earlier.net, later.net])
        # NumPy sorts 16-bit keys by radix, several times faster than wider ones.
        order = np.argsort(net.astype(np.min_scalar_type(len(self._held))), kind="stable")
        net = net.take(order)
        at = np.concatenate([earlier.at, later.at]).take(order)
        changes = Changes(net, at, np.concatenate([earlier.value, later.value]).take(order))
        replaced = (net[1:] == net[:-1]) & (at[1:] == at[:-1])
        return changes.where(np.append(~replaced, True)) if replaced.any() else changes

    def _real_changes(self, changes: Changes, settled: Mask) -> Changes:
        """Of the settled changes, those that give their net another value."""
        if not len(changes.net):
            return changes
        firsts = np.flatnonzero(_differs(changes.net))
        previous = np.roll(changes.value, 1)
        previous[firsts] = self._held[changes.net[firsts]]
        lasts = np.append(firsts[1:], len(changes.net)) - 1
        self._held[changes.net[lasts]] = np.where(settled[lasts], changes.value[lasts], previous[lasts])
        return changes.where(settled & (changes.value != previous))


def blocks_before(
    waveform: Waveform, nets: Sequence[int], time: int, progress: Progress | None = None
) -> Iterator[Block]:
    with closing(waveform.blocks(nets, progress)) as blocks:
        for block in blocks:
            if int(block.times[-1]) >= time:
                yield block.before(time)
                return
            yield block


def _differs(values: Ints) -> Mask:
    """Where a run of equal values starts."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def rising_edges(times: Ints, levels: Ints, level_before: int = UNKNOWN) -> Ints:
    """When a bit goes from 0 to 1. Only the last value under a time stamp counts."""
    last = np.append(times[1:] != times[:-1], True)[: len(times)]
    if not last.all():
        times, levels = times[last], levels[last]
    edges: Ints = times.compress((levels == 1) & (np.append(level_before, levels[:-1]) == 0))
    return edges


class Recorder:
    """Gathers some nets' changes into one series each.

    Byte arrays grow in place; joining a list of pieces at the end would need the memory twice.
    """

    def __init__(self, nets: Sequence[int]) -> None:
        self._at = {net: bytearray() for net in nets}
        self._values = {net: bytearray() for net in nets}
        self._wide: set[int] = set()

    def add(self, changes: Changes) -> None:
        for net, rows in changes.by_net():
            if net not in self._at:
                continue
            values = changes.value[rows]
            if net not in self._wide and values.max() > np.iinfo(np.int8).max:
                self._wide.add(net)
                self._values[net] = bytearray(np.frombuffer(self._values[net], np.int8).astype(np.int64).data)
            self._at[net] += changes.at[rows].data
            self._values[net] += values.astype(np.int64 if net in self._wide else np.int8).data

    def series(self) -> dict[int, Series]:
        """Hands the series over, and keeps nothing."""
        series = {}
        for net in list(self._at):
            values: Ints = np.frombuffer(self._values.pop(net), "i8" if net in self._wide else "i1")
            series[net] = Series(np.frombuffer(self._at.pop(net), np.int32), values)
        return series
