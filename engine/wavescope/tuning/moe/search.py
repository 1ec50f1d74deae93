"""The fastest config at each token count, by local search from a few starts and from vLLM's own choices.

The file needs answers at a score of sizes only, so each is timed and none is predicted. Every step depends
on earlier timings alone: with those replayed from the store, a resumed run asks for the same ones.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from statistics import median

from wavescope.tuning.live.orders import TimingOrder
from wavescope.tuning.moe.candidates import Candidates
from wavescope.tuning.shapes.mapping import Config, key
from wavescope.tuning.trials import Trial

Measure = Callable[[str, Sequence[TimingOrder]], list[Trial]]
Baselines = Mapping[int, Mapping[str, Config]]
"""Token count to vLLM's configs by name: `current`, `default` and, where it ships a file, `shipped`."""

WORTH_CHANGING = 1.01
FINAL_ROUNDS = 3


@dataclass(frozen=True, slots=True)
class Choice:
    """One token count's entry, with latencies from the final. A baseline that did not run has none."""

    tokens: int
    config: Config
    origin: str
    """`tuned`, or the name of the baseline that was kept."""
    latency_us: float
    baselines_us: Mapping[str, float]


def search(candidates: Candidates, baselines: Baselines, wide: bool, measure: Measure) -> dict[int, Config]:
    """The fastest config at each token count where any ran. `wide` explores around the runners-up too."""
    orders = {m: [*theirs.values(), *candidates.starts(m, wide)] for m, theirs in baselines.items()}
    trials = measure("Timing vLLM's configs, and some to start from", _orders(orders))
    for turn in count(1):
        ranked, tried = _ranked(trials), {(trial.shape["m"], key(trial.config)) for trial in trials}
        for m, configs in ranked.items():
            near = [c for config in configs[: 3 if wide else 1] for c in candidates.neighbours(config, m)]
            # A winner at a nearby token count is already compiled, and may lie beyond a ridge.
            beside = sorted(ranked, key=lambda other: abs(math.log(other / m)))[1:4]
            near += [ranked[other][0] for other in beside if candidates.allows(ranked[other][0], m)]
            orders[m] = [config for config in near if (m, key(config)) not in tried]
        if not (
            fresh := measure(f"Trying neighbours, round {turn}", _orders({m: orders[m] for m in ranked}))
        ):
            break
        trials += fresh
    return {m: configs[0] for m, configs in _ranked(trials).items()}


def final(winners: Mapping[int, Config], baselines: Baselines, measure_anew: Measure) -> list[Choice]:
    """Time each winner again beside vLLM's configs: the least of many noisy timings flatters it."""
    finalists = {m: {**baselines[m], "tuned": winner} for m, winner in winners.items()}
    times: dict[tuple[int, str], list[float]] = {}
    for m, rivals in finalists.items():
        for turn in range(FINAL_ROUNDS):
            configs = list(rivals.values())[:: -1 if turn % 2 else 1]
            for trial in measure_anew("Timing the winners beside vLLM's configs", _orders({m: configs})):
                times.setdefault((m, key(trial.config)), []).append(trial.latency_us or math.inf)
    choices = []
    for m, rivals in finalists.items():
        rounds = {name: times.get((m, key(config)), [math.inf]) for name, config in rivals.items()}
        if ran := {name: median(own) for name, own in rounds.items() if math.inf not in own}:
            origin = min(ran, key=lambda name: ran[name] * (1 if name == "current" else WORTH_CHANGING))
            theirs = {name: latency for name, latency in ran.items() if name != "tuned"}
            choices.append(Choice(m, rivals[origin], origin, ran[origin], theirs))
    return choices


def _orders(configs: Mapping[int, Sequence[Config]]) -> list[TimingOrder]:
    return [TimingOrder({"m": m}, own) for m, own in configs.items() if own]


def _ranked(trials: Sequence[Trial]) -> dict[int, list[Config]]:
    """Fastest first, without any config that was wrong at some size: its entry serves untimed sizes too."""
    wrong = {key(trial.config) for trial in trials if trial.status == "wrong"}
    ranked: dict[int, list[Config]] = {}
    for trial in sorted(trials, key=lambda trial: (trial.shape["m"], trial.latency_us or math.inf)):
        if trial.latency_us and key(trial.config) not in wrong:
            ranked.setdefault(trial.shape["m"], []).append(trial.config)
    return ranked
