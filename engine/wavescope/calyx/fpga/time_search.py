"""Look for the build that takes the least time on an FPGA, and for those that trade time for area.

Simulation gives each candidate's cycles, and an estimate its clock and area. Only the few that the estimate
ranks best, the finalists, are placed and routed. The original is always one of them.
"""

import math
import statistics
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from wavescope.calyx.fpga.circuit import circuit_of
from wavescope.calyx.fpga.estimate import Estimate, estimate
from wavescope.calyx.fpga.front import Limits, Point, non_dominated
from wavescope.calyx.fpga.measurement import SEEDS, Measurement, Meter
from wavescope.calyx.rewrites.driver import RewriteConfig
from wavescope.calyx.search import NOTHING, SLACKS, Candidate, Improvement, Trials, fewest_cycles
from wavescope.calyx.toolchain.passes import Passes

_PERIODS_NS = (18.0, 15.0, 13.0, 11.5, 10.0, 9.0, 8.0, 7.0, 6.0, 5.0)  # the loosest first, to win a tie
_SHARED_CELLS = (1, 2, 4, 8, 16)
_FINALISTS = (4, 2, 2)  # in each round; a later one only while no new design keeps the limits
_ESTIMATE_ERROR = 1.2  # a candidate that is estimated to be this much slower may still be the fastest
_WORTH_A_TRIAL = 0.9  # a slower candidate must be this much smaller
_SEED_SPREAD = 1.1  # a finalist that one seed shows to be this much slower gets no more seeds
_GAIN = 0.98  # the estimate cannot tell smaller ones


@dataclass(frozen=True, slots=True)
class Finalist:
    candidate: Candidate
    estimate: Estimate
    measurement: Measurement

    @property
    def point(self) -> Point | None:
        mhz, area, cycles = self.measurement.mhz, self.measurement.area, self.candidate.verdict.cycles
        return Point(cycles, mhz, area) if mhz and area and cycles is not None else None


@dataclass(frozen=True, slots=True)
class TimeSearch:
    improvement: Improvement
    chosen: Finalist
    finalists: list[Finalist]  # the first is the original as the user builds it, even if that build is wrong
    front: list[Finalist]  # the fastest first


def least_time(trials: Trials, meter: Meter, limits: Limits, without: Collection[str] = ()) -> TimeSearch:
    start, fewest = fewest_cycles(trials, without)
    builds = dict.fromkeys([trials.build.passes, trials.build.safe_passes])  # two if the first is miscompiled
    originals = trials.run([(NOTHING, passes) for passes in builds])
    ranking = _Ranking(trials, meter, limits)
    _add_variants(trials, ranking, [start.config, fewest.config], fewest.passes, without)
    finalists = _settled(_finalists(ranking, meter, originals, fewest), meter, limits)
    placed = sorted(
        ((point, f) for f in finalists if (point := f.point)), key=lambda pair: limits.rank(pair[0])
    )
    chosen = placed[0][1] if placed else next(each for each in finalists if _same(each.candidate, fewest))
    unbeaten = non_dominated([point for point, _ in placed])
    by_time = sorted(placed, key=lambda pair: pair[0].time_us)
    front = [finalist for point, finalist in by_time if point in unbeaten or finalist is chosen]
    best = _without_idle_rules(trials, chosen.candidate)
    cycles_without = trials.cycles_without(best)
    return TimeSearch(Improvement(best, trials.distinct, cycles_without, None), chosen, finalists, front)


class _Ranking:
    """Estimated points, scaled by how far the estimates were off for the designs measured so far."""

    def __init__(self, trials: Trials, meter: Meter, limits: Limits) -> None:
        self.limits = limits
        self._estimates: dict[tuple[str, Passes], Estimate] = {}
        self._trials, self._meter = trials, meter
        self._mhz_scale = self._lut_scale = 1.0

    def point(self, candidate: Candidate) -> Point:
        guess = self.estimate(candidate)
        area = replace(guess.area, luts=round(guess.area.luts * self._lut_scale))
        return Point(candidate.verdict.cycles or 0, guess.mhz * self._mhz_scale, area)

    def ordered(self, candidates: Iterable[Candidate] | None = None) -> list[Candidate]:
        """The right ones, the best first. Of several that the estimate cannot tell apart, the simplest."""
        right = (c for c in candidates or self._trials.distinct if c.verdict.cycles is not None)
        unlike: dict[Point, Candidate] = {}
        for candidate in sorted(right, key=attrgetter("rank")):
            unlike.setdefault(self.point(candidate), candidate)
        device = self._meter.device
        return [
            unlike[p]
            for p in sorted(unlike, key=lambda p: (bool(device.shortfall(p.area)), self.limits.rank(p)))
        ]

    def calibrate(self, finalists: Sequence[Finalist]) -> None:
        pairs = [(each.measurement, each.estimate) for each in finalists]
        clocks = [found.mhz / guess.mhz for found, guess in pairs if found.mhz]
        areas = [(found.area.luts + 1) / (guess.area.luts + 1) for found, guess in pairs if found.area]
        self._mhz_scale, self._lut_scale = (statistics.geometric_mean(r or [1]) for r in (clocks, areas))

    def estimate(self, candidate: Candidate) -> Estimate:
        if (key := (candidate.text, candidate.passes)) not in self._estimates:
            circuit = circuit_of(self._meter.compiler, candidate.rewritten.design, candidate.passes)
            self._estimates[key] = estimate(circuit)
        return self._estimates[key]


def _add_variants(
    trials: Trials,
    ranking: _Ranking,
    bases: Sequence[RewriteConfig],
    passes: Passes,
    without: Collection[str],
) -> None:
    """Rewrite for each of a range of clocks, refine the best, and then share its costly cells."""
    timed = [
        (replace(base, rules=base.rules | {"register"}, period_ns=period_ns).without(*without), passes)
        for base in bases
        for period_ns in _PERIODS_NS
    ]
    trials.run(timed)
    best, time_us = ranking.ordered()[0], math.inf
    while ranking.point(best).time_us < _GAIN * time_us:
        time_us = ranking.point(best).time_us
        trials.ablate(best)
        trials.run([(replace(best.config, slack=slack), best.passes) for slack in SLACKS])
        best = ranking.ordered()[0]
    if "share" not in without:
        sharing = [replace(base, rules=base.rules | {"share"}) for base in (best.config, bases[0])]
        trials.run([(replace(c, shared_cells=kept), passes) for c in sharing for kept in _SHARED_CELLS])


def _finalists(
    ranking: _Ranking, meter: Meter, originals: list[Candidate], fewest: Candidate
) -> list[Finalist]:
    """The originals come first, with all their seeds. The others get one."""

    def measured(candidates: Sequence[Candidate], seeds: int) -> list[Finalist]:
        found = meter.routed(meter.synthesised([(c.rewritten.design, c.passes) for c in candidates]), seeds)
        return [Finalist(c, ranking.estimate(c), each) for c, each in zip(candidates, found, strict=True)]

    finalists = measured(originals, SEEDS)
    for count in _FINALISTS:
        ranking.calibrate(finalists)
        fresh = measured(_next_finalists(ranking, [each.candidate for each in finalists], fewest)[:count], 1)
        finalists += fresh
        if not fresh or any(each.point and not ranking.limits.miss(each.point) for each in fresh):
            break
    if not any(each.point or _same(each.candidate, fewest) for each in finalists):
        finalists += measured([fewest], 1)
    return finalists


def _settled(finalists: list[Finalist], meter: Meter, limits: Limits) -> list[Finalist]:
    """All the seeds for those that may be on the front; then for any that the new medians put there."""
    for luck in (_SEED_SPREAD, 1.0):
        points = [point for each in finalists if (point := each.point)]
        open_ = [f for f in finalists if f.point and not _is_beaten(f.point, points, limits, luck)]
        routed = dict(zip(map(id, open_), meter.routed([f.measurement for f in open_]), strict=True))
        finalists = [replace(f, measurement=routed.get(id(f), f.measurement)) for f in finalists]
    return finalists


def _same(one: Candidate, other: Candidate) -> bool:
    return (one.text, one.passes) == (other.text, other.passes)


def _is_beaten(point: Point, points: Sequence[Point], limits: Limits, luck: float) -> bool:
    lucky = replace(point, mhz=point.mhz * luck)
    return any(other.dominates(lucky) and not limits.miss(other, margin=luck) for other in points)


def _next_finalists(ranking: _Ranking, measured: Sequence[Candidate], fewest: Candidate) -> list[Candidate]:
    """The best; the smallest; and then others that may well be the best, each with other cycles."""
    known = {ranking.point(candidate) for candidate in measured}
    ordered = {p: c for c in ranking.ordered() if (p := ranking.point(c)) not in known}
    if not ordered:
        return []
    best = next(iter(ordered))
    front = [point for point in non_dominated([*ordered, *known]) if point in ordered]
    thrifty = [p for p in front if p.area.dsps < best.area.dsps]
    small = [p for p in front if p.area.luts < _WORTH_A_TRIAL * best.area.luts]
    close = [p for p in ordered if p.time_us < _ESTIMATE_ERROR * best.time_us or ranking.limits.miss(best)]
    rivals = list({p.cycles: p for p in reversed(close) if p.cycles != best.cycles}.values())
    rivals.sort(key=lambda point: (point.cycles != fewest.verdict.cycles, ranking.limits.rank(point)))
    picks = [
        best,
        min(ordered, key=attrgetter("time_us")),  # it may keep the limits after all
        *sorted(thrifty, key=lambda p: (p.area.dsps, p.time_us))[:1],
        *rivals[:1],
        *sorted(small, key=lambda p: p.area.luts)[:1],
        *rivals[1:2],
        *sorted(small, key=attrgetter("time_us"))[:1],
    ]
    return [ordered[point] for point in dict.fromkeys(picks)]


def _without_idle_rules(trials: Trials, candidate: Candidate) -> Candidate:
    used = frozenset(change.rule for change in candidate.rewritten.changes)
    [plainer] = trials.run(
        [(replace(candidate.config, rules=candidate.config.rules & used), candidate.passes)]
    )
    return plainer if plainer.text == candidate.text else candidate
