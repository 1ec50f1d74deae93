"""The learnt map from a subgraph's input sizes to the variant that should run.

Each variant's log latency is interpolated over the logs of the sizes, with a linear radial basis. Along
one size that is a broken line through the samples, flat beyond them, so it never extrapolates a trend.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from wavescope.variants.capture.sizes import Binding, evaluate
from wavescope.variants.plan import Variant

_SMOOTHING = 0.02  # also lets two samples share the same sizes
_MARGIN = 0.02  # by which another variant must be predicted to beat the all-rounder


def features(input_dims: Sequence[Sequence[Any]], binding: Binding) -> list[float]:
    """The elements of each input, where a size that depends on the data counts as 1."""
    return [float(math.prod(evaluate(size, binding) or 1 for size in dims)) for dims in input_dims]


class Predictor:
    def __init__(self, samples: Sequence[Sequence[float]], variants: Sequence[Variant]) -> None:
        self._points: list[list[float]] = np.log(samples).tolist()
        logs = np.log([variant.latency_us for variant in variants]).T
        count = len(self._points)
        system = np.ones((count + 1, count + 1))
        system[:count, :count] = np.array(list(map(self._distances, self._points))) - _SMOOTHING * np.eye(
            count
        )
        system[count, count] = 0
        targets = np.vstack([logs - logs[:, :1], np.zeros(len(variants))])
        self._weights: list[list[float]] = np.linalg.solve(system, targets).T.tolist()

    def _distances(self, point: Sequence[float]) -> list[float]:
        return [math.dist(sample, point) for sample in self._points]

    def __call__(self, sizes: Sequence[float]) -> int:
        """The index of the variant to run. With so few numbers, NumPy would take longer."""
        terms = [*self._distances(list(map(math.log, sizes))), 1.0]
        excess = [sum(map(operator.mul, terms, weights)) for weights in self._weights]
        return excess.index(min(excess)) if min(excess) < -_MARGIN else 0
