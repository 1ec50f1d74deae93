"""Fitting the local factor: how far it reaches along each dim, then its weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.optimize import minimize

from wavescope.tuning.model.residuals import (
    LABELS,
    NEAR_OCTAVES,
    Residuals,
    config_covariance,
    far_covariance,
    label_correlation,
    shape_covariance,
)
from wavescope.tuning.shapes.geometry import Flags, Floats
from wavescope.tuning.shapes.mapping import Config

Singles = NDArray[np.floating[Any]]

OWN_WEIGHT = 0.3  # variance that a config shares with no other
NOISE = 0.3  # variance of one timing, on the same scale
MAX_LOG_ERROR = 2.0  # so that one wild timing cannot bend its neighbourhood
MAX_STEPS = 25  # of conjugate gradients
TOLERANCE = 1e-4  # of their first squared residual
# Length scales are chosen on this many of the configs that most often come close to winning.
CONTENDERS = 8
SHAPES_EACH = 96
MAX_SCALE_RATIO = 16
DRIFT_PENALTIES = 4.0 ** np.arange(-2, 5)


def fit_length_scales(points: Floats, log_error: Floats, latency_us: Floats) -> Floats:
    """Each dim's inverse length scale, by the marginal likelihood of what sets contending configs apart.

    One kernel's residuals follow k, where its working set leaves a cache, and another's follow m or n.
    """
    closeness = np.nan_to_num((np.nanmin(latency_us, axis=1, keepdims=True) / latency_us) ** 4)
    contrast = log_error - (np.nansum(closeness * log_error, axis=1) / closeness.sum(axis=1))[:, None]
    closeness[(closeness > 0).sum(axis=1) < 2] = 0
    random = np.random.default_rng(0)
    groups = []
    for config in np.argsort(-closeness.sum(axis=0), kind="stable")[:CONTENDERS]:
        rows = random.permutation(np.flatnonzero(closeness[:, config]))[:SHAPES_EACH]
        if len(rows) > 2:
            own, sizes = points[rows], points[rows, :-LABELS].T
            gaps = ((sizes[:, :, None] - sizes[:, None]) ** 2).reshape(len(sizes), -1)
            errors = np.clip(contrast[rows, config], -0.5, 0.5)
            groups.append((gaps, far_covariance(own, own), label_correlation(own, own), errors))
    # The first parameter is the noise, which must be free too or the length scales would absorb it.
    start = np.zeros(1 + points.shape[1] - LABELS)
    bounds = [(-np.log(MAX_SCALE_RATIO), np.log(MAX_SCALE_RATIO))] * len(start)
    found = minimize(
        _negative_log_posterior, start, (groups,), jac=True, bounds=bounds, options={"maxiter": 8}
    )
    return np.exp(found.x[1:])


def _negative_log_posterior(logs: Floats, groups: Sequence[tuple[Floats, ...]]) -> tuple[float, Floats]:
    """Minus the log posterior, with each config's amplitude at its best, and the gradient."""
    value, gradient = float(logs @ logs / 2), logs.copy()
    noise, squares = NOISE * np.exp(logs[0]), np.exp(2 * logs[1:])
    for gaps, far, labels, errors in groups:
        distance = np.sqrt(squares @ gaps).reshape(labels.shape)
        near = labels * np.exp(distance / -NEAR_OCTAVES)
        factor = lapack.dpotrf(near + labels * far + noise * np.eye(len(errors)))[0]
        root = lapack.dtrtri(factor)[0]
        inverse = root @ root.T
        solved = inverse @ errors
        size = errors @ solved + 1e-9
        slope = (inverse - np.outer(solved, solved * (len(errors) / size))) / 2
        by_square = gaps @ (slope * near / np.maximum(distance, 1e-9)).ravel() / -NEAR_OCTAVES
        # Configs err alike, so each counts as half a witness.
        value += (len(errors) / 2 * np.log(size) + np.log(factor.diagonal()).sum()) / 2
        gradient += np.append(noise * slope.trace(), squares * by_square) / 2
    return value, gradient


def fit_residuals(
    points: Floats,
    configs: Sequence[Config],
    log_error: Floats,
    inverse_scales: Floats,
    drift: Floats,
    max_points: int,
) -> tuple[Residuals, Floats]:
    """The local factor, and its log at `points`.

    `log_error` is [shape, config], NaN where nothing was timed. `drift` is the part of it that a shape's
    configs share and that may be the machine's doing; only as much is kept as its neighbours bear out.
    """
    distinct = np.unique(points, axis=0, return_index=True)[1]
    inducing = points[np.sort(np.random.default_rng(0).permutation(distinct)[:max_points])]
    inner = shape_covariance(inducing, inducing, inverse_scales).astype(float) + 1e-3 * np.eye(len(inducing))
    whiten = lapack.dtrtri(lapack.dpotrf(inner)[0])[0].astype(np.float32)
    timed = ~np.isnan(log_error)
    cross = shape_covariance(points, inducing, inverse_scales)
    own = np.clip(log_error - drift[:, None], -MAX_LOG_ERROR, MAX_LOG_ERROR)
    covariance = 1 + config_covariance(configs, configs) + OWN_WEIGHT * np.eye(len(configs))
    by_shape, by_config = cross @ whiten, np.linalg.cholesky(covariance).astype(np.float32)
    weights = _ridge(by_shape, by_config, timed, np.where(timed, own, 0).astype(np.float32))
    weights = whiten @ (weights + _smoothed(by_shape, drift)[:, None] if drift.any() else weights)
    return Residuals(inducing, weights, inverse_scales), cross @ weights


def _smoothed(features: Singles, target: Floats) -> Floats:
    """Ridge regression, at the penalty with the least leave-one-out error."""
    left, values, right = np.linalg.svd(features.astype(float), full_matrices=False)
    kept = values**2 / (values**2 + DRIFT_PENALTIES[:, None])
    projected = left.T @ target
    left_out = (target - (kept * projected) @ left.T) / (1 - kept @ (left**2).T)
    penalty = DRIFT_PENALTIES[np.abs(left_out).mean(axis=1).argmin()]
    weights: Floats = right.T @ (projected * values / (values**2 + penalty))
    return weights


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
        if size <= TOLERANCE * start:
            break
        image = left.T @ (timed * (left @ (direction @ right.T))) @ right + NOISE * direction
        step = size / float(np.vdot(direction, image))
        solution += step * direction
        residual -= step * image
        size, previous = float(np.vdot(residual, residual / diagonal)), size
        direction = residual / diagonal + size / previous * direction
    weights: Floats = rotation @ solution @ right.T
    return weights
