"""Clocks, cold caches, and the noise of a median."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

_LAST_LEVEL_CACHE_BYTES = 48 << 20
_LEAST_NOISE = 0.005
_UNKNOWN_SPREAD = 0.05


def timed(function: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    """Microseconds, and the result."""
    on_gpu = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    if on_gpu:
        torch.cuda.synchronize()
    start = time.perf_counter()
    result = function(*args)
    if on_gpu:
        torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - start), result


def cache_sweeper(weights: Sequence[Tensor], spared: Sequence[Tensor]) -> Callable[[], None]:
    """Reads the model's other weights, as a call would, so that a kernel finds its own as cold as in use."""
    own = {weight.untyped_storage().data_ptr() for weight in spared}
    others = {
        w.data_ptr(): w for w in weights if w.untyped_storage().data_ptr() not in own and w.is_contiguous()
    }
    parts, left = [], _LAST_LEVEL_CACHE_BYTES
    for weight in sorted(others.values(), key=lambda weight: -weight.nbytes):
        if left > 0 and weight.nbytes >= 1 << 18 and weight.is_floating_point():
            parts.append(weight.detach().flatten()[: left // weight.element_size()])
            left -= weight.nbytes

    def sweep() -> None:
        for part in parts:
            part.sum()

    return sweep


def summarise(samples: Sequence[Sequence[float]]) -> list[tuple[float, float]]:
    """The median of each contestant's timings, and its relative standard error.

    The spread is pooled, since a few samples say little about their own.
    """
    logs = [np.log(times) for times in samples]
    steps = np.concatenate([np.abs(np.diff(times)) for times in logs])
    # For normal noise, the median gap between successive samples is 0.95 deviations.
    spread = float(np.median(steps)) / 0.95 if len(steps) >= 3 else _UNKNOWN_SPREAD
    return [
        (float(np.median(times)), max(_LEAST_NOISE, 1.25 * spread / len(times) ** 0.5)) for times in samples
    ]


def interleave(
    contestants: Mapping[str, Callable[[], Any]],
    seconds: float,
    rng: np.random.Generator,
    fewest: int = 3,
    most: int = 200,
) -> dict[str, tuple[float, float]]:
    """Each one's median microseconds and relative noise, from shuffled rounds after one to warm up."""
    samples: dict[str, list[float]] = {name: [] for name in contestants}
    for call in contestants.values():
        call()
    deadline = time.perf_counter() + seconds
    for done in range(most):
        if done >= fewest and time.perf_counter() > deadline:
            break
        for name in rng.permutation(list(contestants)):
            samples[name].append(timed(contestants[name])[0])
    return dict(zip(samples, summarise(list(samples.values())), strict=True))
