"""What the wave model leaves: cache, layout and alignment effects, as a smooth factor on its latency.

A Gaussian process on the log of that factor. Its covariance is one over shapes times one over configs,
so a config timed on three shapes borrows from its neighbours, and far from all timings the factor is 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wavescope.tuning.shapes.geometry import Floats, Ints
from wavescope.tuning.shapes.mapping import VENDOR, Config

MAX_INDUCING_POINTS = 512  # a fit's time grows with the cube of this
# Length scales and amplitudes, chosen on the benchmark's timings.
NEAR_OCTAVES = 2.0
FAR_OCTAVES = 6.0
FAR_WEIGHT = 3.0
CONFIG_OCTAVES = 3.0
VENDOR_OCTAVES = 10.0  # a library call says next to nothing of a tile
# The correlation of two shapes that differ in this alone.
OTHER_FAMILY = 0.3
OTHER_SPECIALIZATION = 0.7
OTHER_ALIGNMENT = 0.8
LABELS = 5
"""A point is log2 of each dim, then these labels: family, specialization, and three strides' alignment."""


@dataclass(frozen=True, slots=True)
class Residuals:
    inducing_points: Floats
    """[inducing point, coordinate]."""
    weights: Floats
    """[inducing point, config]."""
    inverse_scales: Floats
    """[dim]: inverse length scales, or how much an octave along the dim counts at short range."""

    def select(self, rows: Ints, configs: Sequence[Config], fitted: Sequence[Config]) -> Floats:
        """Weights for the configs in `rows`; one that was not fitted (-1) takes its neighbours' mean."""
        weights = self.weights[:, rows]
        if len(new := np.flatnonzero(rows < 0)):
            near = config_covariance([configs[i] for i in new.tolist()], fitted) ** 4 + 1e-30
            weights[:, new] = self.weights @ (near / near.sum(axis=1, keepdims=True)).T
        return weights


def squared_octaves(points: Floats, inducing: Floats) -> Floats:
    """[point, inducing point]: the squared distance between sizes."""
    a, b = points[:, :-LABELS], inducing[:, :-LABELS].astype(float)
    left = np.column_stack([-2 * a, (a * a).sum(axis=1), np.ones(len(a))])
    right = np.column_stack([b, np.ones(len(b)), (b * b).sum(axis=1)])
    squared: Floats = (left @ right.T).astype(np.float32)
    return np.maximum(squared, 0, out=squared)


def shape_covariance(points: Floats, inducing: Floats, inverse_scales: Floats) -> Floats:
    """[point, inducing point]: a rough part that reaches a few octaves, and a smooth one that reaches far."""
    scaling = np.append(inverse_scales, np.ones(LABELS))
    near = np.sqrt(squared_octaves(points * scaling, inducing * scaling))
    near *= -1 / NEAR_OCTAVES
    np.exp(near, out=near)
    near += far_covariance(points, inducing)
    near *= label_correlation(points, inducing)
    return near


def far_covariance(points: Floats, inducing: Floats) -> Floats:
    far = squared_octaves(points, inducing)
    far *= -0.5 / FAR_OCTAVES**2
    far += math.log(FAR_WEIGHT)
    return np.exp(far, out=far)


def label_correlation(points: Floats, inducing: Floats) -> Floats:
    """[point, inducing point]: 1 where their labels agree, and less for each that differs."""
    labels = points[:, -LABELS:]
    # Families and specializations are counted from 0, and a stride halves three times at most.
    _, first, kind = np.unique(labels @ [2.0**30, 64, 16, 4, 1], return_index=True, return_inverse=True)
    apart = np.abs(labels[first, None, :] - inducing[None, :, -LABELS:])
    # Alignments that differ at all are unlike, and a little more so for each further halving.
    steps = (0.7 * (apart[..., 2:] > 0) + 0.3 * apart[..., 2:]).sum(axis=2)
    kinds = OTHER_FAMILY ** (apart[..., 0] > 0) * OTHER_SPECIALIZATION ** (apart[..., 1] > 0)
    by_point: Floats = (kinds * OTHER_ALIGNMENT**steps).astype(np.float32)[kind]
    return by_point


def config_covariance(configs: Sequence[Config], fitted: Sequence[Config]) -> Floats:
    distance = np.zeros((len(configs), len(fitted)))
    for name in sorted({name for config in (*configs, *fitted) for name in config}):
        values = [config.get(name) for config in (*configs, *fitted)]
        labels = np.unique([repr(value) for value in values], return_inverse=True)[1]
        octaves = np.log2([v if isinstance(v, int | float) and 0 < v < 2**62 else np.nan for v in values])
        apart = np.abs(octaves[: len(configs), None] - octaves[None, len(configs) :])
        unlike = labels[: len(configs), None] != labels[None, len(configs) :]
        distance += np.where(np.isnan(apart), unlike * (VENDOR_OCTAVES if name == VENDOR else 1.0), apart)
    return np.exp(-distance / CONFIG_OCTAVES)
