"""Repeated timings of calls that are known to work, in microseconds."""

import random
import time
from collections.abc import Callable, Sequence

Call = Callable[[], object]

_MIN_ROUNDS, _MAX_ROUNDS = 5, 25
_SAMPLE_S = 200e-6  # shorter calls are timed several at a time
_SLOW_S = 0.02  # calls this long are steady enough for three rounds
_GPU_STRETCH = 5  # do_bench spends most of its time flushing L2


def time_on_cpu(calls: Sequence[Call], budget_ms: float) -> list[list[float]]:
    """Shuffled, interleaved rounds, so that a drift in the machine's speed falls on every call alike."""
    first = [_seconds(call, 1) for call in calls]
    batches = [max(1, int(_SAMPLE_S / seconds)) for seconds in first]
    typical = max(sorted(first)[len(first) // 2], _SAMPLE_S)
    rounds = min(max(int(budget_ms / 1000 / typical), 3 if typical > _SLOW_S else _MIN_ROUNDS), _MAX_ROUNDS)
    samples: list[list[float]] = [[] for _ in calls]
    order, shuffler = list(range(len(calls))), random.Random(0)
    for _ in range(rounds):
        shuffler.shuffle(order)
        for index in order:
            samples[index].append(_seconds(calls[index], batches[index]) * 1e6)
    return samples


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
    start = time.perf_counter()
    for _ in range(times):
        call()
    return max(time.perf_counter() - start, 1e-7) / times
