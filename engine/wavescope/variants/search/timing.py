"""Clocks, cold caches, and the noise of a median."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wavescope.kernels.timing import rounds, timed

_LAST_LEVEL_CACHE_BYTES = 48 << 20
_MIN_FLUSH_BYTES = 1 << 18  # reading a smaller weight costs a call and evicts next to nothing
_MIN_ROUNDS, _MAX_ROUNDS = 3, 200
_MIN_NOISE = 0.005  # however many repeats agree, the machine drifts by this much
_UNKNOWN_SPREAD = 0.05  # assumed where too few timings show their own
_MEDIAN_GAP = 0.95  # between successive samples of normal noise, in deviations
_MEDIAN_ERROR = 1.25  # a median's standard error over a mean's


Lap = Callable[[], float]
"""Gives a call's microseconds. On a GPU, reading it waits for that call."""


def on_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


def lap(device: torch.device, function: Callable[..., Any], *args: Any) -> tuple[Lap, Any]:
    """Call the function, without waiting for a GPU before or after: in use, nothing does.

    There the host launches while the device computes, so a call costs the longer of the two times.
    """
    if not on_gpu(device):
        host_us, result = timed(function, *args)
        return lambda: host_us, result
    stream = torch.cuda.current_stream(device)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    start.record(stream)
    host_us, result = timed(function, *args)
    end.record(stream)

    def read() -> float:
        end.synchronize()
        return max(host_us, 1e3 * float(start.elapsed_time(end)))

    return read, result


class Clock:
    """The seconds that count against a search's budget."""

    def __init__(self) -> None:
        self._started = time.perf_counter()

    def elapsed_s(self) -> float:
        return time.perf_counter() - self._started

    @contextmanager
    def paused(self) -> Iterator[None]:
        before_s = self.elapsed_s()
        try:
            yield
        finally:
            self._started = time.perf_counter() - before_s


def cache_flusher(weights: Sequence[Tensor], spared: Sequence[Tensor]) -> Callable[[], None]:
    """Reads the model's other weights, as a call would, so that a kernel finds its own as cold as in use."""
    own = {weight.untyped_storage().data_ptr() for weight in spared}
    others = {
        w.data_ptr(): w for w in weights if w.untyped_storage().data_ptr() not in own and w.is_contiguous()
    }
    parts = []
    left = _LAST_LEVEL_CACHE_BYTES
    for weight in sorted(others.values(), key=lambda weight: -weight.nbytes):
        if left > 0 and weight.nbytes >= _MIN_FLUSH_BYTES and weight.is_floating_point():
            parts.append(weight.detach().flatten()[: left // weight.element_size()])
            left -= weight.nbytes

    def flush() -> None:
        for part in parts:
            part.sum()

    return flush


def summarise(samples: Sequence[Sequence[float]]) -> list[tuple[float, float]]:
    """The median of each contestant's timings, and its relative standard error.

    The spread is pooled, since a few samples say little about their own.
    """
    logs = [np.log(times) for times in samples]
    steps = np.concatenate([np.abs(np.diff(times)) for times in logs])
    spread = float(np.median(steps)) / _MEDIAN_GAP if len(steps) >= 3 else _UNKNOWN_SPREAD
    noises = [max(_MIN_NOISE, _MEDIAN_ERROR * spread / len(times) ** 0.5) for times in samples]
    return [(float(np.median(times)), noise) for times, noise in zip(samples, noises, strict=True)]


@torch.no_grad()
def compare_calls(
    calls: Sequence[Callable[[], Any]], device: torch.device, seconds: float, seed: int
) -> list[tuple[float, float]]:
    """Each call's median microseconds and relative noise, after one round to warm up."""
    for call in calls:
        lap(device, call)[0]()
    taken = rounds(calls, lambda call: lap(device, call)[0](), _MIN_ROUNDS, _MAX_ROUNDS, seconds, seed)
    return summarise(list(zip(*taken, strict=True)))
