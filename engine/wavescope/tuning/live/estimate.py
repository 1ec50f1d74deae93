"""How long a calibration will take, from its plan and a few pilot timings that are not kept."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavescope.executor import Executor, Lost
from wavescope.tuning.live.calibration import planned_timings
from wavescope.tuning.live.effort import Effort
from wavescope.tuning.live.orders import LoadedKernel, TimingOrder
from wavescope.tuning.live.sampling import SamplingPlan, work_of
from wavescope.tuning.shapes.mapping import key

_PILOT_CONFIGS = 4


@dataclass(frozen=True, slots=True)
class Estimate:
    device: str
    configs: int
    shapes: int
    timings: int
    """At most: losing micros and failed configs drop out."""
    exhaustive_timings: int
    """Every config on the same shapes."""
    seconds: float | None
    """On one worker, with compilation. None if a pilot config took its worker down."""
    notes: Sequence[str] = ()

    def describe(self) -> str:
        return (
            f"Up to {self.timings:,} timings of {self.configs:,} configs on {self.shapes:,} shapes "
            f"(all on all: {self.exhaustive_timings:,}), on {self.device}: {self.duration}"
        )

    @property
    def duration(self) -> str:
        if self.seconds is None:
            return "an unknown time"
        return (
            f"about {max(self.seconds, 1):.0f} s"
            if self.seconds < 120
            else f"about {self.seconds / 60:.0f} min"
        )


def estimate(
    kernel: LoadedKernel, plans: Sequence[SamplingPlan], effort: Effort, executor: Executor[Any, Any]
) -> Estimate:
    shapes, counts = zip(
        *(row for plan in plans for row in planned_timings(kernel, plan, effort)), strict=True
    )
    work = work_of(kernel, shapes)
    # The costly shapes decide the total, so the second pilot sits where half the work has been done.
    order = np.argsort(work)
    done = np.cumsum((work * counts)[order])
    light, heavy = order[len(order) // 4], order[np.searchsorted(done, done[-1] / 2)]
    spread = np.linspace(0, len(kernel.configs) - 1, _PILOT_CONFIGS + 2).astype(int)
    first, *pilots, _ = (kernel.configs[i] for i in spread)
    groups = [pilots] if kernel.device.interleaves else [[config] for config in pilots]
    light_run, heavy_run = ([TimingOrder(shapes[i], group) for group in groups] for i in (light, heavy))
    # The first run loads libraries, the second compiles, and the others cost what later ones will.
    runs = [[TimingOrder(shapes[light], [first])], light_run, light_run, heavy_run]
    if kernel.device.gpu:
        runs.append(heavy_run)  # Triton may have compiled again for the heavy shape's sizes
    seconds = None
    if elapsed := _elapsed(executor, runs):
        _, cold_s, light_s, *_, heavy_s = (s / len(pilots) for s in elapsed)
        slope = max(heavy_s - light_s, 0) / max(work[heavy] - work[light], 1)
        timing_s = (light_s + slope * np.maximum(work - work[light], 0)) @ counts
        seconds = float(timing_s + max(cold_s - light_s, 0) * len(kernel.configs) * len(plans))
    distinct = len(set(map(key, shapes)))
    configs = len(kernel.configs)
    return Estimate(kernel.device.name, configs, distinct, sum(counts), configs * distinct, seconds)


def _elapsed(executor: Executor[Any, Any], runs: Sequence[Sequence[TimingOrder]]) -> list[float] | None:
    elapsed = []
    for orders in runs:
        start = time.perf_counter()
        if any(isinstance(answer, Lost) for _, answer in list(executor.map(orders))):
            return None
        elapsed.append(time.perf_counter() - start)
    return elapsed
