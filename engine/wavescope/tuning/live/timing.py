"""Repeated timings of calls that are known to work, in microseconds."""

import math
import random
import time
from bisect import insort
from collections.abc import Callable, Sequence
from statistics import fmean

Call = Callable[[], object]

_MIN_ROUNDS, _MAX_ROUNDS = 5, 25
_SAMPLE_S = 200e-6  # shorter calls are made several times in a row
_SLOW_S = 0.02  # calls this long are steady enough for three rounds
_CALM = math.log(1.15)  # rounds further apart than this were not run on the same machine, in effect
_PATIENCE = 3  # times the planned rounds
_GPU_STRETCH = 5  # do_bench spends most of its time flushing L2


def time_on_cpu(calls: Sequence[Call], budget_ms: float) -> list[list[float]]:
    """Shuffled, interleaved rounds, so that a drift in the machine's speed falls on every call alike.

    While the rounds disagree, something else is using the cores: more are run, and the calmest are kept.
    """
    first = [_seconds(call, 1) for call in calls]
    batches = [max(1, int(_SAMPLE_S / seconds)) for seconds in first]
    typical = max(sorted(first)[len(first) // 2], _SAMPLE_S)
    rounds = min(max(int(budget_ms / 1000 / typical), 3 if typical > _SLOW_S else _MIN_ROUNDS), _MAX_ROUNDS)
    taken: list[tuple[float, list[float]]] = []
    order, shuffler = list(range(len(calls))), random.Random(0)
    for _ in range(_PATIENCE * rounds):
        shuffler.shuffle(order)
        times = [0.0] * len(calls)
        for index in order:
            times[index] = _seconds(calls[index], batches[index]) * 1e6
        insort(taken, (fmean(map(math.log, times)), times))
        if len(taken) >= rounds and taken[rounds - 1][0] - taken[0][0] < _CALM:
            break
    return [list(own) for own in zip(*(times for _, times in taken[:rounds]), strict=True)]


def undisturbed_us(times_us: Sequence[float]) -> float:
    """The mean of the faster half. On a CPU interference only adds time, often to over half the repeats."""
    return fmean(sorted(times_us)[: (len(times_us) + 1) // 2])


def time_on_gpu(calls: Sequence[Call], budget_ms: float) -> list[list[float]]:
    """Device events around each launch, with L2 flushed before it, as `triton.autotune` measures."""
    from triton.testing import do_bench

    repeat_ms = budget_ms * _GPU_STRETCH
    samples = []
    for call in calls:
        times = do_bench(call, warmup=repeat_ms / 4, rep=repeat_ms, return_mode="all")
        if len(times) < _MIN_ROUNDS:
            times = do_bench(call, warmup=0, rep=max(times) * (_MIN_ROUNDS + 1), return_mode="all")
        samples.append([ms * 1000 for ms in times])
    return samples


def time_once(calls: Sequence[Call], budget_ms: float) -> list[list[float]]:
    """For the interpreter, whose speed nobody needs precisely."""
    return [[_seconds(call, 1) * 1e6] for call in calls]


def _seconds(call: Call, times: int) -> float:
    """The fastest of several calls in a row: one interrupt would otherwise spoil them all."""
    fastest = math.inf
    for _ in range(times):
        start = time.perf_counter()
        call()
        fastest = min(fastest, time.perf_counter() - start)
    return max(fastest, 1e-7)
