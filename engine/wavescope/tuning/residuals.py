"""What the wave model leaves: cache, layout and alignment effects, as a smooth factor on its latency.

A Gaussian process on the log of that factor. Its covariance is (likeness of shapes) x (likeness of configs),
so a config timed on three shapes borrows from its neighbours, and far from all timings the factor is 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavescope.tuning.geometry import Flags, Floats, Ints
from wavescope.tuning.mapping import VENDOR, Config

Singles = NDArray[np.floating[Any]]

MAX_CENTRES = 512
NEAR_OCTAVES = 2.0
FAR_OCTAVES = 6.0
FAR_WEIGHT = 3.0
CONFIG_OCTAVES = 3.0
OWN_WEIGHT = 0.3
NOISE = 0.3
# What is left of two shapes' likeness when they differ in this.
OTHER_FAMILY = 0.3
OTHER_VARIANT = 0.7
OTHER_ALIGNMENT = 0.8
MAX_LOG_ERROR = 2.0
MAX_STEPS = 25
LABELS = 5
"""A place is log2 of each dim, then these labels: family, variant, and three strides' alignment."""


@dataclass(frozen=True, slots=True)
class Residuals:
    centres: Floats
    """[centre, place]."""
    weights: Floats
    """[centre, config]."""

    def select(self, rows: Ints, configs: Sequence[Config], fitted: Sequence[Config]) -> Floats:
        """Weights for the configs in `rows`; one that was not fitted (-1) takes its neighbours' mean."""
        weights = self.weights[:, rows]
        if len(new := np.flatnonzero(rows < 0)):
            near = config_likeness([configs[i] for i in new.tolist()], fitted) ** 4 + 1e-30
            weights[:, new] = self.weights @ (near / near.sum(axis=1, keepdims=True)).T
        return weights


def squared_octaves(places: Floats, centres: Floats) -> Floats:
    """[place, centre]: the squared distance between sizes."""
    a, b = places[:, :-LABELS], centres[:, :-LABELS].astype(float)
    squared = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T
    single: Floats = np.maximum(squared, 0).astype(np.float32)
    return single


def shape_likeness(places: Floats, centres: Floats) -> Floats:
    squared = squared_octaves(places, centres)
    near, far = np.exp(np.sqrt(squared) / -NEAR_OCTAVES), np.exp(squared * (-0.5 / FAR_OCTAVES**2))
    kinds, kind = np.unique(places[:, -LABELS:], axis=0, return_inverse=True)
    apart = np.abs(kinds[:, None, :] - centres[None, :, -LABELS:])
    # Alignments that differ at all are unlike, and a little more so for each further halving.
    steps = (0.7 * (apart[..., 2:] > 0) + 0.3 * apart[..., 2:]).sum(axis=2)
    kinship = (
        OTHER_FAMILY ** (apart[..., 0] > 0) * OTHER_VARIANT ** (apart[..., 1] > 0) * OTHER_ALIGNMENT**steps
    )
    likeness: Floats = (near + FAR_WEIGHT * far) * kinship.astype(np.float32)[kind]
    return likeness


def config_likeness(configs: Sequence[Config], fitted: Sequence[Config]) -> Floats:
    distance = np.zeros((len(configs), len(fitted)))
    for name in sorted({name for config in (*configs, *fitted) for name in config}):
        values = [config.get(name) for config in (*configs, *fitted)]
        labels = np.unique([repr(value) for value in values], return_inverse=True)[1]
        octaves = np.log2([v if isinstance(v, int | float) and 0 < v < 2**62 else np.nan for v in values])
        apart = np.abs(octaves[: len(configs), None] - octaves[None, len(configs) :])
        unlike = labels[: len(configs), None] != labels[None, len(configs) :]
        distance += np.where(np.isnan(apart), unlike * (10.0 if name == VENDOR else 1.0), apart)
    return np.exp(-distance / CONFIG_OCTAVES)


def fit_residuals(
    places: Floats, configs: Sequence[Config], log_error: Floats, max_centres: int
) -> Residuals:
    """`log_error` is [shape, config], NaN where nothing was timed."""
    distinct = np.unique(places, axis=0, return_index=True)[1]
    centres = places[np.sort(np.random.default_rng(0).permutation(distinct)[:max_centres])]
    inner = shape_likeness(centres, centres).astype(float) + 1e-3 * np.eye(len(centres))
    whiten = np.linalg.inv(np.linalg.cholesky(inner)).T.astype(np.float32)
    timed = ~np.isnan(log_error)
    target = np.where(timed, np.clip(log_error, -MAX_LOG_ERROR, MAX_LOG_ERROR), 0).astype(np.float32)
    covariance = 1 + config_likeness(configs, configs) + OWN_WEIGHT * np.eye(len(configs))
    by_config = np.linalg.cholesky(covariance).astype(np.float32)
    return Residuals(
        centres, whiten @ _ridge(shape_likeness(places, centres) @ whiten, by_config, timed, target)
    )


def _ridge(left: Singles, right: Singles, timed: Flags, target: Singles) -> Floats:
    """W @ right.T, for the W that fits left @ W @ right.T to `target` where it is timed.

    Conjugate gradients, in the basis where the problem would be diagonal if `timed` had rank one.
    """
    per_shape, per_config = timed.sum(axis=1, dtype=np.float32), timed.sum(axis=0, dtype=np.float32)
    left_scale, rotation = np.linalg.eigh(left.T @ (left * per_shape[:, None]))
    right_scale, basis = np.linalg.eigh(right.T @ (right * per_config[:, None]))
    left, right = left @ rotation, right @ basis
    diagonal = np.abs(np.outer(left_scale, right_scale)) / per_shape.sum() + NOISE
    residual = left.T @ target @ right
    solution, direction = np.zeros_like(residual), residual / diagonal
    start = size = float(np.vdot(residual, direction))
    for _ in range(MAX_STEPS):
        if size <= 1e-4 * start:
            break
        image = left.T @ (timed * (left @ (direction @ right.T))) @ right + NOISE * direction
        step = size / float(np.vdot(direction, image))
        solution += step * direction
        residual -= step * image
        size, previous = float(np.vdot(residual, residual / diagonal)), size
        direction = residual / diagonal + size / previous * direction
    weights: Floats = rotation @ solution @ right.T
    return weights
