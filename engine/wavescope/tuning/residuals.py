"""What the wave model leaves: cache, layout and alignment effects, as a smooth factor on its latency.

A Gaussian process on the log of that factor. Its covariance is (likeness of shapes) x (likeness of configs),
so a config timed on three shapes borrows from its neighbours, and far from all timings the factor is 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wavescope.tuning.geometry import Flags, Floats, Ints
from wavescope.tuning.mapping import VENDOR, Config

MAX_CENTRES = 512
NEAR_OCTAVES = 2.0
FAR_OCTAVES = 6.0
CONFIG_OCTAVES = 3.0
NOISE = 0.15
MAX_STEPS = 25
P = dict(fam=0.3, var=0.6, rag=0.5, far=1.0, shared=1.0, own=0.3, clip=1.0)


@dataclass(frozen=True, slots=True)
class Residuals:
    centres: Floats
    """[centre, place]; a place is log2 of each dim, then family, variant and ragged strides."""
    weights: Floats
    """[centre, config]."""
    support: Floats
    """[centre, config]: the share of shapes near the centre that the config ran on, less twice its failures."""

    def select(self, rows: Ints, configs: Sequence[Config], fitted: Sequence[Config]) -> Floats:
        """Weights for the configs in `rows`; one that was not fitted (-1) takes its neighbours' mean."""
        weights = self.weights[:, rows]
        if len(new := np.flatnonzero(rows < 0)):
            near = config_likeness([configs[i] for i in new], fitted) ** 4 + 1e-30
            weights[:, new] = self.weights @ (near / near.sum(axis=1, keepdims=True)).T
        return weights


def shape_likeness(places: Floats, centres: Floats) -> Floats:
    a, b = places[:, :-3].astype(np.float32), centres[:, :-3].astype(np.float32)
    squared = sum((a[:, None, dim] - b[None, :, dim]) ** 2 for dim in range(a.shape[1]))
    likeness = np.exp(np.sqrt(squared) * (-1 / NEAR_OCTAVES)) + P["far"] * np.exp(squared * (-0.5 / FAR_OCTAVES**2))
    kinds, kind = np.unique(places[:, -3:], axis=0, return_inverse=True)
    differs = kinds[:, None, :] != centres[None, :, -3:]
    ragged = np.bitwise_count(kinds[:, None, 2].astype(int) ^ centres[None, :, -1].astype(int))
    kinship = P["fam"] ** differs[..., 0] * P["var"] ** differs[..., 1] * P["rag"] ** ragged
    return likeness * kinship.astype(np.float32)[kind]


def config_likeness(configs: Sequence[Config], fitted: Sequence[Config]) -> Floats:
    distance = np.zeros((len(configs), len(fitted)))
    for name in {name for config in (*configs, *fitted) for name in config}:
        values = [config.get(name) for config in (*configs, *fitted)]
        labels = np.unique([repr(value) for value in values], return_inverse=True)[1]
        octaves = np.log2([v if isinstance(v, int | float) and v > 0 else np.nan for v in values])
        apart = np.abs(octaves[: len(configs), None] - octaves[None, len(configs) :])
        unlike = labels[: len(configs), None] != labels[None, len(configs) :]
        distance += np.where(np.isnan(apart), unlike * (10.0 if name == VENDOR else 1.0), apart)
    return np.exp(-distance / CONFIG_OCTAVES)


def fit_residuals(
    places: Floats, configs: Sequence[Config], log_error: Floats, failed: Flags, max_centres: int
) -> Residuals:
    """`log_error` is [shape, config], NaN where nothing was timed."""
    centres = places[_spread_out(places, max_centres)]
    likeness = shape_likeness(places, centres)
    inner = shape_likeness(centres, centres).astype(float) + 1e-3 * np.eye(len(centres))
    whiten = np.linalg.inv(np.linalg.cholesky(inner)).T.astype(np.float32)
    features = likeness @ whiten
    timed = ~np.isnan(log_error)
    target = np.where(timed, np.clip(log_error, -P["clip"], P["clip"]), 0).astype(np.float32)
    covariance = P["shared"] + config_likeness(configs, configs) + P["own"] * np.eye(len(configs))
    weights = _ridge(features, np.linalg.cholesky(covariance).astype(np.float32), timed, target)
    near = (likeness / likeness.max()) ** 4
    support = near.T @ (timed & ~failed).astype(np.float32) - 2 * near.T @ failed.astype(np.float32)
    return Residuals(centres, whiten @ weights, support / near.sum(axis=0)[:, None])


def _spread_out(places: Floats, count: int) -> Floats:
    distinct = np.unique(places, axis=0, return_index=True)[1]
    if len(distinct) <= count:
        return distinct
    return np.sort(np.random.default_rng(0).choice(distinct, count, replace=False))


def _ridge(left: Floats, right: Floats, timed: Flags, target: Floats) -> Floats:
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
