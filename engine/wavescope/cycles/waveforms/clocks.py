"""Choose the clock of a trace, and turn cycles back into simulation time."""

import difflib
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from wavescope.cycles.errors import TraceError
from wavescope.cycles.spans import Ints, Mask
from wavescope.cycles.waveforms.sampling import Ticks, rising_edges
from wavescope.cycles.waveforms.signals import Progress, Variable, Waveform

NO_CLOCK = "none"
CLOCK_NAME = re.compile(r"clk|clock|(?<![a-z])(tck|sck|scl|ck)(?![a-z])", re.IGNORECASE)
_ENOUGH_EDGES = 1000  # to rank clocks by, without reading the whole trace
_FEWEST_EDGES = 8  # of a clock without a clock's name; fewer can be evenly spaced by chance
_STEADY_SHARE = 0.9  # of its periods; a clock may pause for a reset
_CLOCK_LEAD = 1.5  # a clock changes twice a cycle, and what it drives at most once
_MAX_TICKS = 2_000_000  # beyond these, a step is widened
_MAX_CHOICES = 20  # for a menu
_TIME = re.compile(r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18}) ?([zafpnum]?s)?")
_UNITS = ("zs", "as", "fs", "ps", "ns", "us", "ms", "s")


@dataclass(frozen=True, slots=True)
class Clock:
    """`path` is empty for ticks. `choices` are the other signals that a user may have meant."""

    source: int | Ticks
    path: str = ""
    note: str = ""
    choices: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Timing:
    """From each `start_cycle` on, cycles begin at `start_time` and last `period` time units each."""

    start_cycle: Ints
    start_time: Ints
    period: Ints

    @classmethod
    def of(cls, bounds: Ints, counted: Mask) -> "Timing":
        """The time from `bounds[i]` to the next is a cycle if `counted[i]`."""
        periods = np.diff(bounds[: len(counted) + 1])
        breaks = counted & np.append(True, (periods[1:] != periods[:-1]) | ~counted[:-1])
        return cls(np.flatnonzero(breaks[counted]), bounds[: len(counted)][breaks], periods[breaks])

    def starts(self, cycles: Ints) -> Ints:
        piece = np.searchsorted(self.start_cycle, cycles, "right") - 1
        return self.start_time[piece] + (cycles - self.start_cycle[piece]) * self.period[piece]

    def ends(self, cycles: Ints) -> Ints:
        return self.starts(cycles) + self.period[np.searchsorted(self.start_cycle, cycles, "right") - 1]


def split_timescale(timescale: str) -> tuple[int, str] | None:
    """A whole number of a unit: 2.5 ns is 2500 ps."""
    if not (parts := _TIME.fullmatch(timescale.lower())) or not parts[2]:
        return None
    factor, unit = Fraction(parts[1]), _UNITS.index(parts[2])
    while factor.denominator > 1 and unit:
        factor, unit = factor * 1000, unit - 1
    return (int(factor), _UNITS[unit]) if factor and factor.denominator == 1 else None


def parse_time(text: str, timescale: str) -> int:
    """A time such as `1.5us` in the trace's unit, rounded up. A bare number is in that unit already."""
    if not (parts := _TIME.fullmatch(text.strip().lower().replace(",", "").replace("µ", "u"))):
        raise TraceError(f"{text!r} is not a time. Write one like 200ns or 1.5us.")
    time = Fraction(parts[1])
    if parts[2]:
        if not (scale := split_timescale(timescale)):
            raise TraceError(f"The trace has no timescale, so give {text!r} as a bare number of its steps.")
        time *= Fraction(1000) ** (_UNITS.index(parts[2]) - _UNITS.index(scale[1])) / scale[0]
    return min(math.ceil(time), (1 << 63) - 1)


def time_text(time: int, timescale: str) -> str:
    """In the largest unit that keeps it whole."""
    if not (scale := split_timescale(timescale)):
        return f"{time:,} time units"
    time, unit = time * scale[0], _UNITS.index(scale[1])
    while time and not time % 1000 and unit < len(_UNITS) - 1:
        time, unit = time // 1000, unit + 1
    return f"{time:,} {_UNITS[unit]}"


def named_signal(waveform: Waveform, path: str, likely: re.Pattern[str] = CLOCK_NAME) -> Variable:
    """By its whole path or the end of it, in any letter case that leaves no doubt."""
    wanted = path.strip()
    dotted = wanted.strip("/").replace("/", ".").lower()
    matches = [v for v in waveform.variables if v.path == wanted] or [
        v for v in waveform.variables if f".{v.path.lower()}".endswith((f".{dotted}", f".{wanted.lower()}"))
    ]
    if not matches:
        bits = [v.path for v in waveform.variables if v.is_bit]
        near = difflib.get_close_matches(wanted, ([*filter(likely.search, bits)] or bits)[:5000], 3, 0)
        raise TraceError(f"{waveform.name} has no signal {path!r}. Nearest: {', '.join(near) or 'none'}.")
    depth = min(len(v.scope) for v in matches)
    matches = [v for v in matches if len(v.scope) == depth]
    if len({v.net for v in matches}) > 1:
        listed = ", ".join(v.path for v in matches[:4])
        raise TraceError(f"{path!r} names several signals ({listed}). Give the whole path of one.")
    return matches[0]


def named_bit(
    waveform: Waveform, path: str, role: str = "clock", likely: re.Pattern[str] = CLOCK_NAME
) -> Variable:
    variable = named_signal(waveform, path, likely)
    if not variable.is_bit:
        raise TraceError(f"{variable.path} is not a one-bit signal, so it cannot be the {role}.")
    return variable


def choose_clock(waveform: Waveform, wanted: str | None, progress: Progress | None = None) -> Clock:
    """The fastest signal with a clock's name; else one that beats steadily and outruns all; else ticks."""
    names = first_names(waveform.variables)
    likely = [net for net, v in names.items() if v.is_bit and CLOCK_NAME.search(v.name)]
    named = _edge_counts(waveform, likely)
    ranked = sorted(named, key=lambda net: (-named[net], len(names[net].scope), len(names[net].name)))
    choices = tuple(names[net].path for net in ranked[:_MAX_CHOICES])
    if wanted and wanted.lower() != NO_CLOCK:
        variable = named_bit(waveform, wanted)
        return Clock(variable.net, variable.path, "", choices)
    if ranked and not wanted:
        others = named[ranked[-1]] < named[ranked[0]] - 1
        note = (
            f"The timeline counts cycles of {choices[0]}, the fastest of several clocks. "
            "Each bus and state register is counted on its own."
        )
        return Clock(ranked[0], choices[0], note if others else "", choices)
    ticks, busiest = _survey(waveform, list(names), progress)
    if busiest is not None and not wanted and names[busiest].is_bit and _steady(waveform, busiest):
        path = names[busiest].path
        note = f"No signal is named like a clock. {path} beats steadily and fastest, so it is used as one."
        return Clock(busiest, path, note, (path,))
    unit = time_text(ticks.period, waveform.timescale)
    why = "No clock is used" if wanted else "No clock was found"
    note = f"{why}, so a cycle here is a step of {unit}. Name a clock with --clock."
    return Clock(ticks, "", note, choices)


def first_names(variables: Sequence[Variable]) -> dict[int, Variable]:
    """For each net its shallowest name, or the shallowest that sounds like a clock."""
    ordered = sorted(variables, key=lambda v: (not CLOCK_NAME.search(v.name), len(v.scope), len(v.name)))
    return {variable.net: variable for variable in reversed(ordered)}


def _edge_counts(waveform: Waveform, nets: list[int]) -> Counter[int]:
    """Rising edges near the start of the trace, for the nets that have any."""
    counts: Counter[int] = Counter()
    levels = dict.fromkeys(nets, -1)
    if not nets:
        return counts
    with closing(waveform.blocks(nets)) as blocks:
        for block in blocks:
            order = np.argsort(block.net, kind="stable")
            present, firsts = np.unique(block.net[order], return_index=True)
            for net, rows in zip(present.tolist(), np.split(order, firsts[1:]), strict=False):
                times = block.times[block.step[rows]]
                counts[net] += len(rising_edges(times, block.value[rows], levels[net]))
                levels[net] = int(block.value[rows[-1]])
            if max(counts.values(), default=0) >= _ENOUGH_EDGES:
                break
    return +counts


def _survey(waveform: Waveform, nets: list[int], progress: Progress | None) -> tuple[Ticks, int | None]:
    """Ticks on which every change falls, if there are few enough, and a net that outruns the rest."""
    first = None
    last = 0
    period = 0
    counts = np.zeros(max(nets) + 2, np.int64)
    for block in waveform.blocks(nets, progress):
        if len(block.net):
            first = int(block.times[block.step.min()]) if first is None else first
            period = math.gcd(period, int(np.gcd.reduce(block.times[block.times >= first] - first)))
            counts += np.bincount(block.net, minlength=len(counts))
        last = int(block.times[-1])
    if first is None:
        raise TraceError(f"{waveform.name} declares signals but gives none a value. Simulate for longer.")
    period = max(period, 1)
    period *= max(1, -(-(last - first) // (period * _MAX_TICKS)))
    second, busiest = np.argsort(counts)[-2:]
    return Ticks(first, period), int(busiest) if counts[busiest] >= _CLOCK_LEAD * counts[second] else None


def _steady(waveform: Waveform, net: int) -> bool:
    with closing(waveform.blocks([net])) as blocks:
        block = next((block for block in blocks if len(block.net) > 1), None)
    if block is None:
        return False
    periods = np.diff(rising_edges(block.times[block.step], block.value))
    return len(periods) >= _FEWEST_EDGES and bool(np.mean(periods == np.median(periods)) > _STEADY_SHARE)
