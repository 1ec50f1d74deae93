"""Clock domains: which clock and reset some signals belong to, and their cycles on the timeline."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wavescope.cycles.rtl.history import History, Wire
from wavescope.cycles.rtl.names import likeness, outwards, snake, words
from wavescope.cycles.rtl.resets import Reset, as_named, as_seen, is_reset
from wavescope.cycles.spans import Ints, Mask, Spans
from wavescope.cycles.waveforms.clocks import CLOCK_NAME, first_names
from wavescope.cycles.waveforms.signals import UNKNOWN, Scope, Variable

_ABOUT_A_CLOCK = re.compile(
    r"(?<![a-z])(en|ena|enable|sel|cnt|count|counter|valid|ready|req|ack|lock|locked|stable|n?rst|reset)n?(?![a-z])"
    r"|(clk|clock)(en|sel)"
)
_CHANGES_COMPARED = 2000  # of each signal, with each clock that it may belong to
_FIT_MARGIN = 0.05  # an asynchronous reset, or a bench's first values, fall between edges
_CLOCK_WORDS = re.compile("a?clk|clock")


@dataclass(frozen=True, slots=True, eq=False)
class Beat:
    """A clock's rising edges. Those from `first` on are in the window of time that the user chose."""

    path: str
    edges: Ints
    first: int


@dataclass(frozen=True, slots=True, eq=False)
class Domain:
    """Cycle `k` ends at edge `k`. It is `running` if not in reset, and `counted` if also in the window."""

    clock: Beat
    reset: Reset | None
    running: Mask
    counted: Mask
    timeline: Beat

    def to_timeline(self, cycles: Ints) -> Ints:
        """The timeline's cycle in which each of these starts."""
        if self.clock is self.timeline:
            return np.maximum(cycles - self.clock.first, 0)
        starts = np.where(cycles > 0, self.clock.edges.take(cycles - 1, mode="clip"), -1)
        return np.searchsorted(self.timeline.edges[self.timeline.first :], starts, "right")

    def on_timeline(self, mask: Mask) -> Mask:
        if self.clock is self.timeline:
            return mask[self.clock.first :]
        cycles = np.searchsorted(self.clock.edges, self.timeline.edges[self.timeline.first :])
        return np.append(mask, False).take(cycles)

    def spans(self, mask: Mask) -> Spans:
        shown = self.on_timeline(mask)
        return Spans(np.flatnonzero(np.diff(shown, prepend=False, append=False)).astype(np.int32))


@dataclass(frozen=True, slots=True)
class Overrides:
    """What the user has said. A reset comes with its active level, if they gave one."""

    one_clock: bool = False
    no_reset: bool = False
    reset: tuple[Variable, int | None] | None = None


class Candidates:
    """The signals of each scope that are named like a clock or a reset."""

    def __init__(self, variables: Sequence[Variable], overrides: Overrides) -> None:
        self.overrides = overrides
        self.clocks: dict[Scope, list[Variable]] = defaultdict(list)
        self.resets: dict[Scope, list[Variable]] = defaultdict(list)
        for variable in (variable for variable in variables if variable.is_bit):
            if CLOCK_NAME.search(variable.name) and not _ABOUT_A_CLOCK.search(snake(variable.name)):
                if not overrides.one_clock:
                    self.clocks[variable.scope].append(variable)
            elif is_reset(variable) and not (overrides.no_reset or overrides.reset):
                self.resets[variable.scope].append(variable)

    @property
    def nets(self) -> list[int]:
        named = [variable for each in (*self.clocks.values(), *self.resets.values()) for variable in each]
        given = [self.overrides.reset[0]] if self.overrides.reset else []
        return [variable.net for variable in named + given]

    def resets_near(self, scope: Scope, like: str) -> list[Variable]:
        """Those of the nearest scope that has any, the likeliest first."""
        found = next((self.resets[outer] for outer in outwards(scope) if outer in self.resets), [])
        like = _CLOCK_WORDS.sub("_", snake(like))
        return sorted(found, key=lambda reset: (_unlikeness(like, reset.name), len(reset.name)))

    def main_resets(self, clock: Variable | None) -> list[Variable]:
        """For the whole trace: beside the timeline's clock, or else as high in the hierarchy as any."""
        top = min(self.resets, key=len, default=())
        like = clock.name if clock else ""
        return self.resets_near(clock.scope if clock else top, like) or self.resets_near(top, like)

    def expected_reset(self, clock: Variable | None) -> Reset | None:
        """Before any waveform has been read."""
        if self.overrides.reset:
            variable, level = self.overrides.reset
            return as_named(variable) if level is None else Reset(variable.path, Wire.of(variable), level)
        return next(map(as_named, self.main_resets(clock)), None)


class Domains:
    """`timeline` is the trace's main clock, whose net is `main_net`. The window starts at `start_time`."""

    def __init__(
        self, candidates: Candidates, history: History, timeline: Beat, main_net: int | None, start_time: int
    ) -> None:
        self._candidates = candidates
        self._history = history
        self._start_time = start_time
        self.timeline = timeline
        self._names = first_names([clock for each in candidates.clocks.values() for clock in each])
        self._beats: dict[int | None, Beat] = {main_net: timeline}
        self._distinct = [timeline]
        self._domains: dict[tuple[Beat, Reset | None], Domain] = {}
        self._seen: dict[Variable, Reset | None] = {}
        self.guessed: dict[str, str] = {}  # signals whose changes fit several clocks, and the one taken

    def of(self, scopes: Sequence[Scope], name: str, wires: Sequence[Wire]) -> Domain:
        """For signals that are seen in all these scopes. An instance with a single clock settles it."""
        choices = {scope: self._clocks_near(scope) for scope in sorted(scopes, key=len, reverse=True)}
        scope = next((scope for scope, clocks in choices.items() if len(clocks) == 1), next(iter(choices)))
        clocks = choices[scope] or {self.timeline: ""}
        clock = self._best_fit(clocks, scope, name, wires) if len(clocks) > 1 else next(iter(clocks))
        resets = self._candidates.resets_near(scope, f"{name}_{clocks[clock]}" * (len(clocks) > 1))
        return self.domain(clock, self.reset_among(resets))

    def domain(self, clock: Beat, reset: Reset | None) -> Domain:
        if (clock, reset) not in self._domains:
            running = np.ones(len(clock.edges), np.bool_)
            if reset:
                running = self._history.read(reset.wire).equals(1 - reset.level, clock.edges)
            counted = running.copy()
            counted[: clock.first] = False
            self._domains[clock, reset] = Domain(clock, reset, running, counted, self.timeline)
        return self._domains[clock, reset]

    def reset_among(self, candidates: Sequence[Variable]) -> Reset | None:
        if chosen := self._candidates.overrides.reset:
            return self.reset(*chosen)
        return next(filter(None, map(self.reset, candidates)), None)

    def reset(self, variable: Variable, level: int | None = None) -> Reset | None:
        if level is not None:
            return Reset(variable.path, Wire.of(variable), level)
        if variable not in self._seen:
            changes = self._history.read(Wire.of(variable))
            self._seen[variable] = as_seen(variable, changes, self.timeline.edges)
        return self._seen[variable]

    def beat(self, clock: Variable) -> Beat:
        """Copies of one clock are one."""
        if clock.net not in self._beats:
            edges = self._history.rises(clock.net)
            same = next((beat for beat in self._distinct if np.array_equal(beat.edges, edges)), None)
            if same is None:
                path = self._names.get(clock.net, clock).path
                self._distinct.append(same := Beat(path, edges, int(edges.searchsorted(self._start_time))))
            self._beats[clock.net] = same
        return self._beats[clock.net]

    def _clocks_near(self, scope: Scope) -> dict[Beat, str]:
        """Those of the nearest scope that has any, with their names there."""
        for outer in outwards(scope):
            named = sorted(self._candidates.clocks.get(outer, ()), key=lambda clock: -len(clock.name))
            if found := {self.beat(clock): clock.name for clock in named if len(self.beat(clock).edges) > 1}:
                return found
        return {}

    def _best_fit(self, clocks: dict[Beat, str], scope: Scope, name: str, wires: Sequence[Wire]) -> Beat:
        """The one clock that shares a word of the name, or else the slowest that the changes keep step with.

        What a slow clock drives also keeps step with a multiple of it, but not the other way round.
        """
        own = {word for word in words(name) if not word.isdigit()}
        namesakes = [
            clock for clock in clocks if own & set(words(_CLOCK_WORDS.sub("_", snake(clocks[clock]))))
        ]
        if len(namesakes) == 1:
            return namesakes[0]
        changes = [self._change_times(wire) for wire in wires]
        periods = {clock: float(np.median(np.diff(clock.edges[:_CHANGES_COMPARED]))) for clock in clocks}
        fits = {clock: _fit(changes, clock.edges, periods[clock], min(periods.values())) for clock in clocks}
        fitting = [clock for clock in clocks if fits[clock] >= max(fits.values()) - _FIT_MARGIN]
        evidence = sum(map(len, changes)) > 1
        unlike = {clock: _unlikeness(name, _CLOCK_WORDS.sub("_", snake(clocks[clock]))) for clock in fitting}
        best = min(fitting, key=lambda c: (unlike[c][0], -periods[c] * evidence, unlike[c], len(clocks[c])))
        if not evidence and not any(unlike[best]) and self._history.read(wires[0]).values.max() > 0:
            self.guessed[".".join((*scope, name))] = best.path
        return best

    def _change_times(self, wire: Wire) -> Ints:
        changes = self._history.read(wire).settled()
        return changes.times[1:].compress(changes.values[:-1] != UNKNOWN)[:_CHANGES_COMPARED].copy()


def _unlikeness(name: str, other: str) -> tuple[int, int]:
    whole, initials = likeness(name, re.sub(r"a?(rst|reset)n?", "_", snake(other)))
    return -whole, -initials


def _fit(changes: Sequence[Ints], edges: Ints, period: float, shortest_period: float) -> float:
    """The share of changes that come at their signal's usual delay after an edge, or on the falling one."""
    in_step = 0
    for times in changes:
        delays = times - edges.take(np.searchsorted(edges, times, "right") - 1, mode="clip")
        delays = delays[(delays >= 0) & (delays < shortest_period) | (2 * delays == period)]
        in_step += int(np.unique(delays, return_counts=True)[1].max(initial=0))
    return in_step / max(sum(map(len, changes)), 1)
