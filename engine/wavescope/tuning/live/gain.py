"""What the picks save on a user's shapes, against the config that each shape runs today."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wavescope.executor import Executor, Lost
from wavescope.tuning.analysis.workload import Call
from wavescope.tuning.live.calibration import Measure
from wavescope.tuning.live.effort import Effort
from wavescope.tuning.live.orders import LoadedKernel, TimingOrder
from wavescope.tuning.live.recorded import Recorded
from wavescope.tuning.model.model import Model
from wavescope.tuning.shapes.labels import config_label, duration
from wavescope.tuning.shapes.mapping import VENDOR, Config, Shape, key
from wavescope.verdicts import judge_speed_up

KEYS_PER_SHAPE = 1 / 3  # each autotune key costs a timing of every config, so fewer keys than shapes count


@dataclass(frozen=True, slots=True)
class Baseline:
    description: str
    calls: Sequence[Call]
    """Those that take the most time. `current` is None where today's choice does not run."""


@dataclass(frozen=True, slots=True)
class Row:
    name: str
    shape: Shape
    weight: float
    pick: Config
    pick_us: float
    current: Config
    current_us: float


@dataclass(frozen=True, slots=True)
class Gain:
    """Every latency here is measured. Totals are weighted."""

    current: str
    speed_up: float
    pick_us: float
    current_us: float
    share_of_time: float
    """Of all the file's shapes, as predicted, that those compared take."""
    not_compared: int
    """Shapes on which the pick or today's config failed."""
    shapes: Sequence[Row]
    noise: float = 0
    """The spread of the two sides' repeats, weighted by time."""

    @property
    def headline(self) -> str:
        if (verdict := judge_speed_up(self.speed_up, self.noise)) != "better":
            return (
                f"On your shapes, {'slower than' if verdict == 'worse' else 'within noise of'} {self.current}"
            )
        return f"{self.speed_up:.2f}x on your shapes, over {self.current}"

    def describe(self) -> str:
        part = "" if self.share_of_time > 0.9995 else f", about {self.share_of_time:.0%} of the file's time"
        failed = f" On {self.not_compared} more, one of the two did not run." * bool(self.not_compared)
        gains = judge_speed_up(self.speed_up, self.noise) == "better"
        advice = " The picks gain nothing beyond noise here, so keep today's choice." * (not gains)
        return (
            f"Measured on {len(self.shapes):,} of your shapes{part}: {duration(self.pick_us)} with our "
            f"picks, {duration(self.current_us)} with {self.current}: {self.speed_up:.2f}x.{failed}{advice}"
        )


def baseline(kernel: LoadedKernel, recorded: Recorded, effort: Effort, measure: Measure) -> Baseline:
    """The config that the user named; else the autotuner's choice, the library call, or the first config."""
    order = np.argsort(np.negative(recorded.importance), kind="stable")
    calls = [recorded.calls[index] for index in order[: effort.refinement_shapes]]
    named = {config_label(call.current) for call in calls if call.current}
    stated = [*named] if len(named) == 1 else ["the configs in the file"] * bool(named)
    if all(call.current for call in calls):
        return Baseline(stated[0], calls)
    if kernel.autotuned:
        most = int(effort.refinement_shapes * KEYS_PER_SHAPE) + 1
        default, chosen = (
            "triton.autotune's choices",
            _autotuned(kernel, recorded, calls, most, measure),
        )
    else:
        library = kernel.vendors and kernel.mapping.is_built_in
        config = kernel.vendors[0] if library else kernel.configs[0]
        default = config_label(config) if library else f"the first config, {config_label(config)}"
        chosen = [replace(call, current=call.current or config) for call in calls]
    return Baseline(" or else ".join([*stated, default]), chosen)


def _autotuned(
    kernel: LoadedKernel,
    recorded: Recorded,
    calls: Sequence[Call],
    most_keys: int,
    measure: Measure,
) -> list[Call]:
    """Triton times every config at the first shape that it meets with a key, and keeps the winner."""
    keys = recorded.autotune_keys
    wanted = [*dict.fromkeys(keys.get(key(call.shape)) for call in calls if not call.current)][:most_keys]
    first = {keys.get(key(call.shape)): call.shape for call in reversed(recorded.calls)}
    winners: dict[str | None, Config | None] = {None: None}
    for each in filter(None, wanted):
        trials = measure("Finding what triton.autotune chooses", [TimingOrder(first[each], kernel.configs)])
        ran = sorted((trial for trial in trials if trial.latency_us), key=lambda trial: trial.latency_us or 0)
        winners[each] = ran[0].config if ran else None
    return [
        call if call.current else replace(call, current=winners[keys.get(key(call.shape))])
        for call in calls
        if call.current or keys.get(key(call.shape)) in winners
    ]


def measure_gain(
    model: Model, recorded: Recorded, today: Baseline, executor: Executor[Any, Any], crashed: frozenset[str]
) -> Gain | None:
    """Both sides are timed anew: the timings that chose a config flatter it. None if no shape ran both."""
    rows, spreads = [], []
    for call in today.calls:
        if not call.current or key(call.current) in crashed:
            continue
        pick = model.best(
            call.shape, vendor=VENDOR in call.current
        )  # who calls the library can go on doing so
        configs = list({key(config): config for config in (pick, call.current)}.values())
        [(_, trials)] = executor.map([TimingOrder(call.shape, configs, crashed=crashed)])
        if not isinstance(trials, Lost) and all(trial.latency_us for trial in trials):
            ours, theirs = trials[0].latency_us, trials[-1].latency_us
            rows.append(Row(call.name, call.shape, call.weight, pick, ours, call.current, theirs))
            spreads.append(np.hypot(trials[0].spread or 0, trials[-1].spread or 0))
    if not rows:
        return None
    pick_us = sum(row.weight * row.pick_us for row in rows)
    current_us = sum(row.weight * row.current_us for row in rows)
    share = _predicted_us(model, rows) / _predicted_us(model, recorded.calls)
    missed = len(today.calls) - len(rows)
    noise = float(np.average(np.nan_to_num(spreads), weights=[row.weight * row.current_us for row in rows]))
    return Gain(today.description, current_us / pick_us, pick_us, current_us, share, missed, rows, noise)


def _predicted_us(model: Model, calls: Sequence[Call | Row]) -> float:
    latency_us = model.winners(model.batch([call.shape for call in calls]), vendor=False)[1]
    return float(latency_us @ [call.weight for call in calls])
