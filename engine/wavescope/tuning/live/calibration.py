"""The tuning loop for one specialization: screen micros, sweep the waves, then refine the picks.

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
from wavescope.tuning.live.orders import LoadedKernel, TimingOrder
from wavescope.tuning.live.sampling import STAIRS, SamplingPlan, staircase
from wavescope.tuning.model.fitting import fit
from wavescope.tuning.shapes.mapping import VENDOR, Config, Shape, key
from wavescope.tuning.trials import Trial, trials_table

Measure = Callable[[str, Sequence[TimingOrder]], list[Trial]]
"""Takes a stage's name and its orders."""
Candidates = list[tuple[Config, dict[str, float]]]
"""A macro's configs, each with its latency by shape."""

DROP_RATIO = 1.3
"""A micro this much slower than its macro's best on every screening shape so far meets no more."""
KEEP_RATIO = 1.04
"""A second micro stays if it beats the first by this much on some screening shape."""
NOISE = 0.05  # how far one timing is commonly off, as a log ratio
REFINEMENT_ROUNDS = 3


def calibrate(
    kernel: LoadedKernel, plan: SamplingPlan, effort: Effort, measure: Measure, rng: np.random.Generator
) -> list[Trial]:
    if not kernel.has_reference:  # a config that crashes must be known before others are checked against it
        measure("Trying each config", [TimingOrder(plan.screening[0], kernel.configs, dry_run=True)])
    trials = _screen(kernel, plan, measure)
    kept = surviving_micros(kernel, trials, effort.micros)
    if not kept:
        return trials
    fastest = min((config for configs in kept.values() for config in configs), key=_first_latency(trials))
    edges = staircase(kernel, plan.refinement, fastest, rng) if plan.staircase else []
    stairs = [TimingOrder(shape, [fastest]) for shape in edges]
    trials += measure("Timing each tile from few waves to many", [*_sweep(plan, kept), *stairs])
    for turn in range(REFINEMENT_ROUNDS):
        shapes = plan.refinement[turn::REFINEMENT_ROUNDS]
        trials += measure(
            "Timing the likely winners on new shapes", _refinement(kernel, shapes, trials, effort.top_k)
        )
    return trials


def planned_timings(kernel: LoadedKernel, plan: SamplingPlan, effort: Effort) -> list[tuple[Shape, int]]:
    """Each shape with the most configs that it can meet. The staircase is counted on a screening shape."""
    vendors = len(kernel.vendors)
    return [
        *((shape, len(kernel.configs) + vendors) for shape in plan.screening),
        *((shape, len(macros)) for shape, macros in plan.sweep),
        (plan.screening[-1], 2 * STAIRS * plan.staircase),
        *((shape, min(effort.top_k, len(kernel.configs)) + vendors) for shape in plan.refinement),
    ]


def surviving_micros(kernel: LoadedKernel, trials: Sequence[Trial], most: int) -> dict[str, list[Config]]:
    """Each macro's best config over the screening shapes, then those that clearly beat it on one."""
    kept = {}
    for macro, candidates in _shrunk(kernel, _by_macro(kernel, trials)).items():
        shapes = {shape for _, times in candidates for shape in times}
        candidates.sort(key=lambda candidate: (-len(candidate[1]), sum(map(math.log, candidate[1].values()))))
        chosen = candidates[:1]
        for shape in sorted(shapes):
            winner = min(candidates, key=lambda candidate: candidate[1].get(shape, math.inf))
            if all(times.get(shape, math.inf) > KEEP_RATIO * winner[1][shape] for _, times in chosen):
                chosen.append(winner)
        kept[macro] = [config for config, _ in chosen[:most]]
    return kept


def _shrunk(kernel: LoadedKernel, macros: dict[str, Candidates]) -> dict[str, Candidates]:
    """Latencies as ratios to the macro's mean, each moved up to NOISE towards its micro's under all macros.

    One timing cannot rank micros that are a few percent apart, but a dozen macros' timings can.
    """
    ratios: dict[tuple[str, str], float] = {}
    pooled = defaultdict(list)
    for candidates in macros.values():
        for shape in {shape for _, times in candidates for shape in times}:
            logs = [(config, math.log(times[shape])) for config, times in candidates if shape in times]
            mean = fmean(log for _, log in logs)
            for config, log in logs:
                ratios[key(config), shape] = log - mean
                pooled[key(kernel.mapping.micro(config)), shape].append(log - mean)

    def shrink(config: Config, shape: str) -> float:
        own, usual = ratios[key(config), shape], median(pooled[key(kernel.mapping.micro(config)), shape])
        return math.exp(own + min(max(usual - own, -NOISE), NOISE))

    return {
        macro: [(config, {shape: shrink(config, shape) for shape in times}) for config, times in candidates]
        for macro, candidates in macros.items()
    }


def _screen(kernel: LoadedKernel, plan: SamplingPlan, measure: Measure) -> list[Trial]:
    trials: list[Trial] = []
    for shape in plan.screening:
        dropped = _wrong(trials)
        for candidates in _by_macro(kernel, trials).values():
            best = {
                s: min(times.get(s, math.inf) for _, times in candidates)
                for _, own in candidates
                for s in own
            }
            dropped |= {
                key(c) for c, times in candidates if all(times[s] > DROP_RATIO * best[s] for s in times)
            }
        racing = [config for config in kernel.configs if key(config) not in dropped]
        trials += measure(
            "Finding each tile's best settings", [TimingOrder(shape, [*racing, *kernel.vendors])]
        )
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


def _refinement(
    kernel: LoadedKernel, shapes: Sequence[Shape], trials: Sequence[Trial], top_k: int
) -> list[TimingOrder]:
    """Timings go where a pick could go wrong: to the few configs that the fit so far ranks first."""
    if not shapes:
        return []
    try:
        with threadpool_limits(1, "blas"):  # its idle threads would spin on into the next timings
            model = fit(trials_table(trials).to_pandas(), kernel.mapping, kernel.device.sm_count, True)
            cost = model.rank(model.batch(shapes))[0]
    except TooThinError:
        return []
    wrong, orders = _wrong(trials), []
    for shape, row in zip(shapes, cost, strict=True):
        ranked = [model.configs[i] for i in np.argsort(row, kind="stable") if np.isfinite(row[i])]
        ours = [config for config in ranked if VENDOR not in config and key(config) not in wrong]
        orders.append(TimingOrder(shape, [*ours[:top_k], *kernel.vendors]))
    return orders


def _by_macro(kernel: LoadedKernel, trials: Sequence[Trial]) -> dict[str, Candidates]:
    """Each macro's configs that ran and were never wrong."""
    times: dict[str, dict[str, float]] = defaultdict(dict)
    for trial in trials:
        if trial.latency_us:
            times[key(trial.config)][key(trial.shape)] = trial.latency_us
    correct = times.keys() - _wrong(trials)
    candidates = defaultdict(list)
    for config in kernel.configs:
        if key(config) in correct:
            candidates[key(kernel.mapping.macro(config))].append((config, times[key(config)]))
    return candidates


def _wrong(trials: Sequence[Trial]) -> set[str]:
    return {key(trial.config) for trial in trials if trial.status == "wrong"}


def _first_latency(trials: Sequence[Trial]) -> Callable[[Config], float]:
    """A config's latency on the first shape that was timed, the screening shape with many waves."""
    first = {key(t.config): t.latency_us for t in trials if t.shape == trials[0].shape}
    return lambda config: first.get(key(config)) or math.inf
