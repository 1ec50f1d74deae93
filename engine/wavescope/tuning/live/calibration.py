"""The tuning loop for one specialization: screen micros, sweep the waves, then let the favourites meet.

Each stage depends only on the seed and on earlier stages' timings. With those replayed from the
store, a resumed run asks for exactly what the first attempt would have.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean, median

import numpy as np
from threadpoolctl import threadpool_limits

from wavescope.tuning.errors import TooThinError
from wavescope.tuning.live.effort import Effort
from wavescope.tuning.live.orders import Subject, TimingOrder
from wavescope.tuning.live.sampling import STAIRS, SamplingPlan, staircase
from wavescope.tuning.model.fitting import fit
from wavescope.tuning.shapes.mapping import VENDOR, Config, Shape, key
from wavescope.tuning.trials import Trial, trials_table

Measure = Callable[[str, Sequence[TimingOrder]], list[Trial]]
"""Takes a stage's name and its orders."""
Rivals = list[tuple[Config, dict[str, float]]]
"""A macro's configs, each with its latency by shape."""

HOPELESS = 1.3
"""A micro this much slower than its macro's best on every screening shape so far meets no more."""
WORTH_KEEPING = 1.04
"""A second micro stays if it beats the first by this much on some screening shape."""
NOISE = 0.05
CONTEST_ROUNDS = 3


def calibrate(
    subject: Subject, plan: SamplingPlan, effort: Effort, measure: Measure, rng: np.random.Generator
) -> list[Trial]:
    trials = _screen(subject, plan, measure)
    kept = surviving_micros(subject, trials, effort.micros)
    if not kept:
        return trials
    favourite = min((config for configs in kept.values() for config in configs), key=_first_latency(trials))
    stairs = [TimingOrder(shape, [favourite]) for shape in staircase(subject, plan.contests, favourite, rng)]
    trials += measure("Sweeping the waves", [*_sweep(plan, kept), *stairs])
    for turn in range(CONTEST_ROUNDS):
        shapes = plan.contests[turn::CONTEST_ROUNDS]
        trials += measure("Timing the favourites", _contests(subject, shapes, trials, effort.contenders))
    return trials


def planned_timings(subject: Subject, plan: SamplingPlan, effort: Effort) -> list[tuple[Shape, int]]:
    """Each shape with the most configs that it can meet. The staircase is counted on a screening shape."""
    vendors = len(subject.vendors)
    return [
        *((shape, len(subject.configs) + vendors) for shape in plan.screening),
        *((shape, len(macros)) for shape, macros in plan.sweep),
        (plan.screening[-1], 2 * STAIRS),
        *((shape, min(effort.contenders, len(subject.configs)) + vendors) for shape in plan.contests),
    ]


def surviving_micros(subject: Subject, trials: Sequence[Trial], most: int) -> dict[str, list[Config]]:
    """Each macro's best config over the screening shapes, then those that clearly beat it on one."""
    kept = {}
    for macro, rivals in _steadied(subject, _by_macro(subject, trials)).items():
        shapes = {shape for _, times in rivals for shape in times}
        rivals.sort(key=lambda rival: (-len(rival[1]), sum(map(math.log, rival[1].values()))))
        chosen = rivals[:1]
        for shape in sorted(shapes):
            winner = min(rivals, key=lambda rival: rival[1].get(shape, math.inf))
            if all(times.get(shape, math.inf) > WORTH_KEEPING * winner[1][shape] for _, times in chosen):
                chosen.append(winner)
        kept[macro] = [config for config, _ in chosen[:most]]
    return kept


def _steadied(subject: Subject, macros: dict[str, Rivals]) -> dict[str, Rivals]:
    """Latencies as ratios to the macro's mean, each moved up to NOISE towards its micro's under all macros.

    One timing cannot rank micros that are a few percent apart, but a dozen macros' timings can.
    """
    ratios: dict[tuple[str, str], float] = {}
    pooled = defaultdict(list)
    for rivals in macros.values():
        for shape in {shape for _, times in rivals for shape in times}:
            logs = [(config, math.log(times[shape])) for config, times in rivals if shape in times]
            mean = fmean(log for _, log in logs)
            for config, log in logs:
                ratios[key(config), shape] = log - mean
                pooled[key(subject.mapping.micro(config)), shape].append(log - mean)

    def steady(config: Config, shape: str) -> float:
        own, usual = ratios[key(config), shape], median(pooled[key(subject.mapping.micro(config)), shape])
        return math.exp(own + min(max(usual - own, -NOISE), NOISE))

    return {
        macro: [(config, {shape: steady(config, shape) for shape in times}) for config, times in rivals]
        for macro, rivals in macros.items()
    }


def _screen(subject: Subject, plan: SamplingPlan, measure: Measure) -> list[Trial]:
    trials: list[Trial] = []
    for shape in plan.screening:
        dropped = _wrong(trials)
        for rivals in _by_macro(subject, trials).values():
            best = {s: min(times.get(s, math.inf) for _, times in rivals) for _, own in rivals for s in own}
            dropped |= {key(c) for c, times in rivals if all(times[s] > HOPELESS * best[s] for s in times)}
        racing = [config for config in subject.configs if key(config) not in dropped]
        trials += measure("Screening micro configs", [TimingOrder(shape, [*racing, *subject.vendors])])
    return trials


def _sweep(plan: SamplingPlan, kept: dict[str, list[Config]]) -> list[TimingOrder]:
    """A macro's micros take its cells in turn: the fit pools what they share."""
    turns: Counter[int] = Counter()
    orders = []
    for shape, macros in plan.sweep:
        turns.update(macros)
        choices = {macro: kept.get(key(plan.macros[macro])) for macro in macros}
        orders.append(
            TimingOrder(shape, [own[turns[macro] % len(own)] for macro, own in choices.items() if own])
        )
    return orders


def _contests(
    subject: Subject, shapes: Sequence[Shape], trials: Sequence[Trial], contenders: int
) -> list[TimingOrder]:
    """Timings go where a pick could go wrong: to the few configs that the fit so far ranks first."""
    if not shapes:
        return []
    try:
        with threadpool_limits(1, "blas"):  # its idle threads would spin on into the next timings
            model = fit(trials_table(trials).to_pandas(), subject.mapping, subject.device.sm_count, True)
            cost = model.rank(model.batch(shapes))[0]
    except TooThinError:
        return []
    wrong, orders = _wrong(trials), []
    for shape, row in zip(shapes, cost, strict=True):
        ranked = [model.configs[i] for i in np.argsort(row, kind="stable") if np.isfinite(row[i])]
        ours = [config for config in ranked if VENDOR not in config and key(config) not in wrong]
        orders.append(TimingOrder(shape, [*ours[:contenders], *subject.vendors]))
    return orders


def _by_macro(subject: Subject, trials: Sequence[Trial]) -> dict[str, Rivals]:
    """Each macro's configs that ran and were never wrong."""
    times: dict[str, dict[str, float]] = defaultdict(dict)
    for trial in trials:
        if trial.latency_us:
            times[key(trial.config)][key(trial.shape)] = trial.latency_us
    sound = times.keys() - _wrong(trials)
    rivals = defaultdict(list)
    for config in subject.configs:
        if key(config) in sound:
            rivals[key(subject.mapping.macro(config))].append((config, times[key(config)]))
    return rivals


def _wrong(trials: Sequence[Trial]) -> set[str]:
    return {key(trial.config) for trial in trials if trial.status == "wrong"}


def _first_latency(trials: Sequence[Trial]) -> Callable[[Config], float]:
    """A config's latency on the first shape that was timed, the screening shape with many waves."""
    first = {key(t.config): t.latency_us for t in trials if t.shape == trials[0].shape}
    return lambda config: first.get(key(config)) or math.inf
