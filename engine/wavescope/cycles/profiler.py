"""From a trace to its profile."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from wavescope.cycles.errors import TraceError
from wavescope.cycles.inputs import find_inputs, unpacked
from wavescope.cycles.petal.activity import Activity
from wavescope.cycles.petal.hierarchy import Instance, find_design, watched_nets
from wavescope.cycles.petal.probed import probed_frames
from wavescope.cycles.petal.sidecars import Sidecars, read_sidecars
from wavescope.cycles.petal.source_lines import enable_lines
from wavescope.cycles.petal.unprobed import unprobed_frames
from wavescope.cycles.profile import CalyxTrace, Profile
from wavescope.cycles.records import Frame, Mode
from wavescope.cycles.rtl.options import TraceOptions
from wavescope.cycles.rtl.profiler import check_options, rtl_profile
from wavescope.cycles.spans import Ints
from wavescope.cycles.waveforms.clocks import NO_CLOCK, Clock, Timing, named_bit
from wavescope.cycles.waveforms.formats import open_waveform
from wavescope.cycles.waveforms.sampling import Recorder, Sampler
from wavescope.cycles.waveforms.signals import Progress, Waveform
from wavescope.files.temporary import temporary_folder

_FOUND = TraceOptions()
_LATEST = (1 << 63) - 1  # times are stored in 64 bits
_CONTROL_FILES = ("fsm.json", "path-descriptors.json", "ctrl-pos.json")
_NO_PROBES = (
    "This Calyx trace has no probes. Totals are exact, but groups have their compiled names, a "
    "static region is one frame, and nesting is inferred from timing. Probes would add every source "
    "group and its line, combinational primitives and padding: profile the .futil program for those."
)


def profile_trace(
    path: str | Path,
    *,
    clock: str | None = None,
    extras: Sequence[str | Path] = (),
    progress: Progress | None = None,
    reset: str | None = None,
    start: str | int | None = None,
    end: str | int | None = None,
    buses: Sequence[str] = (),
) -> Profile:
    """Profile a VCD, FST or GHW file, gzipped or not, or a Petal build folder, zipped or not.

    `clock` is a signal's path, or `none` for even steps of time. `extras` are side-cars, source files and
    a utilisation report. `progress` is called with the amount read and the whole.

    The rest are for a trace that is not Calyx's. `reset` is a path, `PATH=0`, `PATH=1` or `none`. `start` and
    `end` are times such as `2us`. Each of `buses` declares one, as in `valid=top.push,ready=top.room`.
    """
    options = TraceOptions.of({"clock": clock, "reset": reset, "start": start, "end": end, "buses": buses})
    with temporary_folder() as scratch:
        inputs = unpacked(find_inputs(Path(path), [Path(extra) for extra in extras]), scratch / "zip")
        sidecars = read_sidecars(inputs.companions)
        return profile_waveform(open_waveform(inputs.trace, scratch), sidecars, options, progress)


def check_trace(path: Path, extras: Sequence[Path], options: TraceOptions) -> None:
    """Raise what `profile_trace` would before it reads the signals' values."""
    with temporary_folder() as scratch:
        inputs = unpacked(find_inputs(path, extras), scratch / "zip")
        read_sidecars(inputs.companions)
        check_options(open_waveform(inputs.trace, scratch), options)


def profile_waveform(
    waveform: Waveform, sidecars: Sidecars, options: TraceOptions = _FOUND, progress: Progress | None = None
) -> Profile:
    clock = options.clock
    entry = None if clock.lower() == NO_CLOCK else find_design(waveform.variables, sidecars)
    if entry is None:
        return rtl_profile(waveform, options, progress)
    if options != TraceOptions(clock):
        raise TraceError(
            f"{waveform.name} is a Calyx trace, which is profiled from go to done. A reset, a window of time "
            "and buses are for other traces, or for this one with --clock none."
        )
    if sidecars.program and "enable-pos.json" not in sidecars.present:
        sidecars.enable_lines = enable_lines(sidecars.sources[sidecars.program], sidecars.descriptors)
    if clock:
        variable = named_bit(waveform, clock)
        return _calyx_profile(waveform, entry, Clock(variable.net, variable.path), sidecars, progress)
    return _calyx_profile(waveform, entry, Clock(entry.ports["clk"], f"{entry.path}.clk"), sidecars, progress)


def _calyx_profile(
    waveform: Waveform, entry: Instance, clock: Clock, sidecars: Sidecars, progress: Progress | None
) -> Profile:
    activity, timing = _read_activity(waveform, entry, clock, progress)
    probed = any(instance.probed for instance in entry.walk())
    calls = (probed_frames if probed else unprobed_frames)(entry, activity, sidecars)
    notes = [*waveform.notes, *_run_notes(entry, activity)]
    notes += _coverage_notes(entry, calls, sidecars) if probed else [_NO_PROBES]
    mode: Mode = "probes" if probed else "calyx"
    design = CalyxTrace(entry, activity)
    return Profile(mode, activity.cycles, clock, waveform.timescale, timing, calls, notes, sidecars, design)


def _read_activity(
    waveform: Waveform, entry: Instance, clock: Clock, progress: Progress | None
) -> tuple[Activity, Timing]:
    nets = sorted(watched_nets(entry))
    sampler = Sampler(waveform, clock.source, nets)
    recorder = Recorder(nets)
    for changes in sampler.changes(progress):
        recorder.add(changes)
    edges = _edges(sampler, waveform, clock)
    # If the file ends under the last edge's own time stamp, some of that edge's changes may be missing.
    activity = Activity(entry, recorder.series(), len(edges) + (sampler.last_time > int(edges[-1])))
    if not activity.cycles:
        raise TraceError(
            f"In {waveform.name}, {entry.path} never runs: none of {len(edges):,} cycles has go high "
            "and done and reset low. Simulate for longer, or see the signals alone with --clock none."
        )
    # A last cycle that no edge ends is taken to be as long as the one before.
    last_end = min(max(sampler.last_time, 2 * int(edges[-1]) - int(edges[-2:][0])), _LATEST)
    return activity, Timing.of(np.append(edges, last_end), activity.running[1:])


def _edges(sampler: Sampler, waveform: Waveform, clock: Clock) -> Ints:
    edges = sampler.edge_times
    if not len(edges):
        raise TraceError(
            f"In {waveform.name}, {clock.path} never goes from 0 to 1. Name another clock, or `none`."
        )
    return edges


def _run_notes(entry: Instance, activity: Activity) -> Iterator[str]:
    if len(activity.executions) > 1:
        yield f"{entry.path} runs {len(activity.executions):,} times. All are counted, one after another."
    last = activity.executions[-1]
    if not last.finished:
        yield (
            f"{entry.path} had not finished after {last.end_cycle - last.start_cycle:,} cycles, where the "
            "trace is cut off or go falls. It is profiled up to there."
        )


def _coverage_notes(entry: Instance, calls: list[Frame], sidecars: Sidecars) -> Iterator[str]:
    if missing := [name for name in _CONTROL_FILES if name not in sidecars.present]:
        yield f"Control frames and their source lines need {', '.join(missing)}, from Petal's build folder."
    held = (f for f in calls if f.kind == "instance" and f.parent and f.parent.kind == "instance")
    if "starters.json" not in sidecars.present and (paths := list(dict.fromkeys(f.instance for f in held))):
        yield (
            f"No probe says what starts {', '.join(paths[:5])}, so it stands right under the instance that "
            "holds it. Profile the .futil program to follow wires and `ref` cells."
        )
    if any(instance.hidden_probes for instance in entry.walk()):
        yield "Some probes are missing. Verilator needs --trace-underscore for names that start with _."
