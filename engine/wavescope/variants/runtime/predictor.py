"""The learnt map from a subgraph's input sizes to the variant that should run.

Each variant's log latency is interpolated over the logs of the sizes, with a linear radial basis. Along
one size that is a broken line through the samples, flat beyond them, so it never extrapolates a trend.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavescope.variants.capture.sizes import Binding, evaluate
from wavescope.variants.plan import Variant

_SMOOTHING = 0.02  # also lets two samples share the same sizes
_MARGIN = 0.02  # by which another variant must be predicted to beat the all-rounder


def features(input_dims: Sequence[Sequence[Any]], binding: Binding) -> list[float]:
    """The elements of each input, where a size that depends on the data counts as 1."""
    return [float(math.prod(evaluate(size, binding) or 1 for size in dims)) for dims in input_dims]


class Predictor:
    def __init__(self, samples: Sequence[Sequence[float]], variants: Sequence[Variant]) -> None:
        self._points = np.log(samples)
        logs = np.log([variant.latency_us for variant in variants]).T
        count = len(self._points)
        system = np.ones((count + 1, count + 1))
        system[:count, :count] = list(map(self._distances, self._points)) - _SMOOTHING * np.eye(count)
        system[count, count] = 0
        targets = np.vstack([logs - logs[:, :1], np.zeros(len(variants))])
        self._weights = np.linalg.solve(system, targets)

    def _distances(self, point: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.linalg.norm(self._points - point, axis=1)  # type: ignore[no-any-return]

    def __call__(self, sizes: Sequence[float]) -> int:
        """The index of the variant to run."""
        excess = np.append(self._distances(np.log(sizes)), 1.0) @ self._weights
        return int(excess.argmin()) if excess.min() < -_MARGIN else 0
