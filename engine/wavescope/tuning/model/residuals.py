"""What the wave model leaves: cache, layout and alignment effects, as a smooth factor on its latency.

A Gaussian process on the log of that factor. Its covariance is (likeness of shapes) x (likeness of configs),
so a config timed on three shapes borrows from its neighbours, and far from all timings the factor is 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wavescope.tuning.shapes.geometry import Floats, Ints
from wavescope.tuning.shapes.mapping import VENDOR, Config

MAX_INDUCING_POINTS = 512
NEAR_OCTAVES = 2.0
FAR_OCTAVES = 6.0
FAR_WEIGHT = 3.0
CONFIG_OCTAVES = 3.0
# What is left of two shapes' likeness when they differ in this.
OTHER_FAMILY = 0.3
OTHER_SPECIALIZATION = 0.7
OTHER_ALIGNMENT = 0.8
LABELS = 5
"""A place is log2 of each dim, then these labels: family, specialization, and three strides' alignment."""


@dataclass(frozen=True, slots=True)
class Residuals:
    inducing_points: Floats
    """[centre, place]."""
    weights: Floats
    """[centre, config]."""
    stretch: Floats
    """[dim]: how much an octave along it counts, at short range."""

    def select(self, rows: Ints, configs: Sequence[Config], fitted: Sequence[Config]) -> Floats:
        """Weights for the configs in `rows`; one that was not fitted (-1) takes its neighbours' mean."""
        weights = self.weights[:, rows]
        if len(new := np.flatnonzero(rows < 0)):
            near = config_covariance([configs[i] for i in new.tolist()], fitted) ** 4 + 1e-30
            weights[:, new] = self.weights @ (near / near.sum(axis=1, keepdims=True)).T
        return weights


def squared_octaves(places: Floats, centres: Floats) -> Floats:
    """[place, centre]: the squared distance between sizes."""
    a, b = places[:, :-LABELS], centres[:, :-LABELS].astype(float)
    left = np.column_stack([-2 * a, (a * a).sum(axis=1), np.ones(len(a))])
    right = np.column_stack([b, np.ones(len(b)), (b * b).sum(axis=1)])
    squared: Floats = (left @ right.T).astype(np.float32)
    return np.maximum(squared, 0, out=squared)


def shape_covariance(places: Floats, centres: Floats, stretch: Floats) -> Floats:
    """[place, centre]: a rough part that reaches a few octaves, and a smooth one that reaches far."""
    stretched = np.append(stretch, np.ones(LABELS))
    near = np.sqrt(squared_octaves(places * stretched, centres * stretched))
    near *= -1 / NEAR_OCTAVES
    np.exp(near, out=near)
    near += far_covariance(places, centres)
    near *= kinship(places, centres)
    return near


def far_covariance(places: Floats, centres: Floats) -> Floats:
    far = squared_octaves(places, centres)
    far *= -0.5 / FAR_OCTAVES**2
    far += math.log(FAR_WEIGHT)
    return np.exp(far, out=far)


def kinship(places: Floats, centres: Floats) -> Floats:
    """[place, centre]: what their labels leave of their likeness."""
    labels = places[:, -LABELS:]
    # Families and specializations are counted from 0, and a stride halves three times at most.
    _, first, kind = np.unique(labels @ [2.0**30, 64, 16, 4, 1], return_index=True, return_inverse=True)
    apart = np.abs(labels[first, None, :] - centres[None, :, -LABELS:])
    # Alignments that differ at all are unlike, and a little more so for each further halving.
    steps = (0.7 * (apart[..., 2:] > 0) + 0.3 * apart[..., 2:]).sum(axis=2)
    left = (
        OTHER_FAMILY ** (apart[..., 0] > 0)
        * OTHER_SPECIALIZATION ** (apart[..., 1] > 0)
        * OTHER_ALIGNMENT**steps
    )
    by_place: Floats = left.astype(np.float32)[kind]
    return by_place


def config_covariance(configs: Sequence[Config], fitted: Sequence[Config]) -> Floats:
    distance = np.zeros((len(configs), len(fitted)))
    for name in sorted({name for config in (*configs, *fitted) for name in config}):
        values = [config.get(name) for config in (*configs, *fitted)]
        labels = np.unique([repr(value) for value in values], return_inverse=True)[1]
        octaves = np.log2([v if isinstance(v, int | float) and 0 < v < 2**62 else np.nan for v in values])
        apart = np.abs(octaves[: len(configs), None] - octaves[None, len(configs) :])
        unlike = labels[: len(configs), None] != labels[None, len(configs) :]
        distance += np.where(np.isnan(apart), unlike * (10.0 if name == VENDOR else 1.0), apart)
    return np.exp(-distance / CONFIG_OCTAVES)
