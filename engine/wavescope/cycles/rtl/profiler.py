"""Read a trace that is not Calyx's, once, for its activity and for all that `Analysis` needs."""

import tempfile
from dataclasses import replace

import numpy as np

from wavescope.cycles.errors import TraceError
from wavescope.cycles.profile import Profile
from wavescope.cycles.records import Frame
from wavescope.cycles.rtl.analysis import Analysis
from wavescope.cycles.rtl.buses.declared import declared_port, parse_declaration
from wavescope.cycles.rtl.domains import Beat, Candidates, Domains, Overrides
from wavescope.cycles.rtl.history import History
from wavescope.cycles.rtl.options import TraceOptions
from wavescope.cycles.rtl.resets import NO_RESET, Reset, named_reset
from wavescope.cycles.rtl.toggles import Toggles
from wavescope.cycles.spans import Ints
from wavescope.cycles.waveforms.clocks import (
    NO_CLOCK,
    Clock,
    Timing,
    choose_clock,
    named_bit,
    parse_time,
    time_text,
)
from wavescope.cycles.waveforms.sampling import ALWAYS, Period, Sampler, Ticks
from wavescope.cycles.waveforms.signals import Progress, Variable, Waveform


def rtl_profile(waveform: Waveform, options: TraceOptions, progress: Progress | None) -> Profile:
    period = _period(waveform, options)
    clock = choose_clock(waveform, options.clock or None, progress)
    reader = _Reader(waveform, clock, period, progress)
    declared = [declared_port(waveform, parse_declaration(text)) for text in options.buses]
    analysis = Analysis(waveform.variables, declared)
    no_reset = options.reset.lower() == NO_RESET
    reset_given = named_reset(waveform, options.reset) if options.reset and not no_reset else None
    candidates = Candidates(waveform.variables, Overrides(bool(options.clock), no_reset, reset_given))
    main = next((variable for variable in waveform.variables if variable.path == clock.path), None)
    with tempfile.TemporaryFile(prefix="wavescope-") as file:
        history = History([*analysis.nets, *candidates.nets], file)
        expected = candidates.expected_reset(main)
        toggles, timeline, start_time = reader.read(expected, history)
        domains = Domains(candidates, history, timeline, main.net if main else None, period.start)
        reset = domains.reset_among(candidates.main_resets(main))
        domain = domains.domain(timeline, reset)
        if not np.array_equal(domain.counted, domains.domain(timeline, expected).counted):
            del toggles  # the waveform has overruled the reset's name, which is seldom
            toggles, *_ = reader.read(reset, History([], file))
        analysis.run(history, domains, waveform.codes.labels)
    edges = timeline.edges[timeline.first :]
    timing = Timing.of(np.append(start_time, edges), np.ones(len(edges), np.bool_))
    findings, marks = analysis.findings, analysis.marks
    if reset:
        in_reset = domain.spans(~domain.running)
        findings.reset, findings.reset_cycles = str(reset), in_reset.total
        scope, _, name = reset.path.rpartition(".")
        marks = [Frame("resets", "reset", "reset", None, name, scope, active=in_reset)] * bool(
            len(in_reset)
        ) + marks
    notes = [*waveform.notes, *filter(None, [clock.note]), *toggles.notes(), *analysis.notes]
    if findings.reset_cycles > len(edges) / 2:
        notes.append(
            f"Most of the trace is in reset, by {reset}, and is left out. If that is wrong, see --reset."
        )
    profile = Profile("generic", len(edges), clock, waveform.timescale, timing, toggles.frames(), notes)
    return replace(profile, marks=marks, signals=[*toggles.signals(len(edges))], findings=findings)


def check_options(waveform: Waveform, options: TraceOptions) -> None:
    """Refuse a time or a signal that the trace's declarations rule out."""
    _period(waveform, options)
    if options.clock and options.clock.lower() != NO_CLOCK:
        named_bit(waveform, options.clock)
    if options.reset and options.reset.lower() != NO_RESET:
        named_reset(waveform, options.reset)
    for text in options.buses:
        declared_port(waveform, parse_declaration(text))


def _period(waveform: Waveform, options: TraceOptions) -> Period:
    start = parse_time(options.start, waveform.timescale) if options.start else ALWAYS.start
    end = parse_time(options.end, waveform.timescale) if options.end else ALWAYS.end
    if start >= end:
        raise TraceError(f"The window ends at {options.end}, which is not after its start.")
    return Period(start, end)


class _Reader:
    def __init__(self, waveform: Waveform, clock: Clock, period: Period, progress: Progress | None) -> None:
        self._waveform, self._clock, self._period, self._progress = waveform, clock, period, progress
        self.variables: list[Variable] = [each for each in waveform.variables if each.net != clock.source]
        if not self.variables:
            raise TraceError(f"{waveform.name} holds a clock and nothing else. Dump more signals.")

    def read(self, reset: Reset | None, history: History) -> tuple[Toggles, Beat, int]:
        """Also the timeline's clock, and the time at which its first cycle in the window starts."""
        source = self._clock.source
        sampler = Sampler(self._waveform, source, [each.net for each in self.variables], self._period)
        toggles = Toggles(self.variables, (reset.wire.nets[0], 1 - reset.level) if reset else None)
        ticks = isinstance(source, Ticks)
        for changes in sampler.changes(self._progress, tail=ticks, on_block=history.add):
            toggles.add(changes)
        edges: Ints = sampler.edge_times
        first = sampler.edges_before_period
        if isinstance(source, Ticks):  # the last step has no tick to end it
            edges = source.start + source.period * np.arange(1, len(edges) + 2)
        if first >= len(edges) or sampler.last_time < self._period.start:
            raise TraceError(self._no_cycles(sampler.last_time))
        start_time = int(edges[first - 1]) if first else source.start if isinstance(source, Ticks) else 0
        return toggles, Beat(self._clock.path, edges, first), start_time

    def _no_cycles(self, last_time: int) -> str:
        name = self._waveform.name
        if self._period == ALWAYS:
            return f"In {name}, {self._clock.path} never goes from 0 to 1. Name another clock, or `none`."
        ends = f" It ends at {time_text(last_time, self._waveform.timescale)}." * (
            last_time < self._period.end - 1
        )
        return f"No cycle of {name} ends in that window of time.{ends}"
