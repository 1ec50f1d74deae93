"""Repeated timings of calls that are known to work, in microseconds."""

import math
from bisect import insort
from collections.abc import Callable, Sequence
from statistics import fmean, median_high

from wavescope.kernels.timing import rounds, timed

Call = Callable[[], object]

_MIN_ROUNDS, _MAX_ROUNDS = 5, 25
_SAMPLE_US = 200  # shorter calls are made several times in a row
_SLOW_US = 20_000  # calls this long are steady enough for fewer rounds
_MIN_SLOW_ROUNDS = 3
_CLOCK_TICK_US = 0.1  # no reading is less, so that each has a logarithm
_MAX_DRIFT = math.log(1.15)  # rounds further apart than this were not run on the same machine, in effect
_MAX_RETRY_FACTOR = 3  # times the planned rounds
_GPU_BUDGET_FACTOR = 5  # do_bench spends most of its time flushing L2


def time_on_cpu(calls: Sequence[Call], budget_ms: float) -> list[list[float]]:
    """While the rounds disagree, something else is using the cores: more are run, and the best kept."""
    first = [_fastest_us(call, 1) for call in calls]
    batches = [(call, max(1, int(_SAMPLE_US / us))) for call, us in zip(calls, first, strict=True)]
    typical_us = max(median_high(first), _SAMPLE_US)
    fewest = _MIN_SLOW_ROUNDS if typical_us > _SLOW_US else _MIN_ROUNDS
    wanted = min(max(int(1000 * budget_ms / typical_us), fewest), _MAX_ROUNDS)
    taken: list[tuple[float, list[float]]] = []
    for times in rounds(batches, lambda batch: _fastest_us(*batch), _MAX_RETRY_FACTOR * wanted):
        insort(taken, (fmean(map(math.log, times)), times))
        if len(taken) >= wanted and taken[wanted - 1][0] - taken[0][0] < _MAX_DRIFT:
            break
    return [list(own) for own in zip(*(times for _, times in taken[:wanted]), strict=True)]


def undisturbed_us(times_us: Sequence[float]) -> float:
    """The mean of the faster half. On a CPU interference only adds time, often to over half the repeats."""
    return fmean(sorted(times_us)[: (len(times_us) + 1) // 2])


def time_on_gpu(calls: Sequence[Call], budget_ms: float) -> list[list[float]]:
    """Device events around each launch, with L2 flushed before it, as `triton.autotune` measures."""
    from triton.testing import do_bench

    repeat_ms = budget_ms * _GPU_BUDGET_FACTOR
    samples = []
    for call in calls:
        times = do_bench(call, warmup=repeat_ms / 4, rep=repeat_ms, return_mode="all")
        if len(times) < _MIN_ROUNDS:
            times = do_bench(call, warmup=0, rep=max(times) * (_MIN_ROUNDS + 1), return_mode="all")
        samples.append([ms * 1000 for ms in times])
    return samples


def time_once(calls: Sequence[Call], budget_ms: float) -> list[list[float]]:
    """For the interpreter, whose speed nobody needs precisely."""
    return [[_fastest_us(call, 1)] for call in calls]


def _fastest_us(call: Call, times: int) -> float:
    """The fastest of several calls in a row: one interrupt would otherwise spoil them all."""
    return max(min(timed(call)[0] for _ in range(times)), _CLOCK_TICK_US)
