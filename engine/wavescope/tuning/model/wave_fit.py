"""Fitting the wave model: non-negative least squares on relative error, each level shrunk to the one above.

Levels: all configs pooled, each config, each config in each regime, each bucket of waves.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import nnls

from wavescope.tuning.model.waves import (
    ALIGNMENT_CLASSES,
    BUCKETS,
    TERMS,
    WAVE_TERM,
    WaveModel,
    bucket,
    terms,
    tile_products,
)
from wavescope.tuning.shapes.geometry import Flags, Floats, Ints

# The weight of each level's prior, in timings.
POOL_WEIGHT = 1.0
CONFIG_WEIGHT = 1.0
REGIME_WEIGHT = 30.0
BUCKET_WEIGHT = 16.0
DRIFT_WEIGHT = 1.0
PRIOR_SHAPES = 64  # at which a prior's pseudo-timings lie
POOLED_ROWS = 4000  # a sample bounds the pooled fit's time
POOLED_PRIOR_ROWS = 400
SWEEPS = 4  # of alternating means, which settle quickly
POOLED_TERMS = [0, 1, 2, 3, 4, 5, 6, WAVE_TERM, WAVE_TERM + 1]
"""The pooled fit allows one or two blocks an SM."""
OUTLIER = 0.2
"""Past this log error, a timing counts by its error and not by the square of it."""


@dataclass(frozen=True, slots=True)
class Samples:
    """Matrices are [shape, config]; `elements`, `best_us` and `regime` are per shape."""

    grid: Floats
    loops: Floats
    elements: Floats
    latency_us: Floats
    best_us: Floats
    regime: Ints
    macros: Floats
    vendor: Flags
    """[config]: a vendor library, which the tiles' pooled fit neither describes nor learns from."""
    sm_count: int
    prior_scale: float
    """Multiplies the weight of a config's priors."""

    def terms(self, rows: Ints, config: Ints | int) -> Floats:
        return terms(self.grid[rows, config], self.loops[rows, config], self.elements[rows], self.sm_count)

    def without(self, drift: Floats) -> "Samples":
        factor = np.exp(drift)
        return replace(self, latency_us=self.latency_us / factor[:, None], best_us=self.best_us / factor)

    def log_error(self, model: WaveModel) -> Floats:
        """Log of timed over modelled latency; NaN where nothing was timed."""
        cell = rows, configs = np.nonzero(~np.isnan(self.latency_us))
        launches = self.grid[cell], self.loops[cell], self.elements[rows]
        errors = np.full(self.latency_us.shape, np.nan)
        errors[cell] = np.log(
            self.latency_us[cell] / model.at(*launches, self.regime[rows], configs, self.sm_count)
        )
        return errors


def find_drift(samples: Samples, regimes: int) -> Floats:
    """[shape]: the log of a factor that all tile configs timed on the shape share, against the pooled fit.

    Clocks and neighbours change a machine's speed from shape to shape. In a sparse plan each config meets
    different shapes, so a slow spell would be blamed on the configs that happened to run in it.
    """
    drift = np.zeros(len(samples.latency_us))
    for _ in range(2):
        errors = samples.log_error(_pooled_model(samples.without(drift), regimes)[1])
        timed = ~np.isnan(errors) & ~samples.vendor
        level = np.zeros(errors.shape[1])
        errors = np.where(timed, errors, 0)
        for _ in range(SWEEPS):
            drift = (errors - timed * level).sum(axis=1) / (timed.sum(axis=1) + DRIFT_WEIGHT)
            level = (errors - timed * drift[:, None]).sum(axis=0) / (timed.sum(axis=0) + POOL_WEIGHT)
    return drift


def _pooled_model(samples: Samples, regimes: int) -> tuple[Floats, WaveModel]:
    """Each config's backbone from its tile alone: over all regimes, and as a model."""
    overall, pooled = _fit_pooled(samples, regimes)
    products = tile_products(samples.macros)
    corrections = np.zeros((regimes, len(products), BUCKETS, 4))
    return products @ overall, WaveModel(products @ pooled, corrections, pooled)


def fit_waves(samples: Samples, regimes: int) -> WaveModel:
    priors, model = _pooled_model(samples, regimes)
    # A parent's pseudo-timings lie on a spread of all shapes, so it governs wherever a config has none.
    by_work = np.argsort(samples.grid[:, 0] * samples.loops[:, 0], kind="stable")
    anchors = by_work[np.unique(np.linspace(0, len(by_work) - 1, PRIOR_SHAPES).astype(np.intp))]
    for config, prior in enumerate(priors):
        _fit_config(model, samples, config, prior, anchors)
    return model


def fit_macros(samples: Samples, regimes: int, macro: Ints, micro: Ints) -> WaveModel:
    """One backbone for each macro from all its micros' timings, times one factor for each micro.

    A sparse plan gives a macro dozens of timings and most of its configs three, too few where they are noisy.
    """
    timed = ~np.isnan(samples.latency_us)
    logs = np.log(np.where(timed, samples.latency_us, 1))
    member = np.eye(macro.max() + 1)[macro]
    counts = timed @ member
    compared = timed & (counts[:, macro] > 1)
    level = np.zeros(len(macro))
    for _ in range(SWEEPS):
        mean = ((logs - level) * timed) @ member / np.maximum(counts, 1)
        gaps = ((logs - mean[:, macro]) * compared).sum(axis=0)
        level = (np.bincount(micro, gaps) / (np.bincount(micro, compared.sum(axis=0)) + POOL_WEIGHT))[micro]
    one = np.unique(macro, return_index=True)[1]
    merged = replace(
        samples,
        latency_us=np.where(counts > 0, np.exp(mean), np.nan),
        **{name: getattr(samples, name)[:, one] for name in ("grid", "loops")},
        **{name: getattr(samples, name)[one] for name in ("macros", "vendor")},
    )
    fitted = fit_waves(merged, regimes)
    factor = np.exp(level)[:, None]
    return WaveModel(
        fitted.backbone[:, macro] * factor, fitted.corrections[:, macro] * factor[:, None], fitted.pooled
    )


def _fit_pooled(samples: Samples, regimes: int) -> tuple[Floats, Floats]:
    """The backbone as a function of the tile: over all timings, and in each regime."""
    ran = ~np.isnan(samples.latency_us)
    rows, config = np.nonzero(tiled if (tiled := ran & ~samples.vendor).any() else ran)
    order = np.random.default_rng(0).permutation(len(rows))
    rows, config = rows[order], config[order]
    products = tile_products(samples.macros)

    def design(chosen: Ints) -> Floats:
        own = samples.terms(rows[chosen], config[chosen])[:, None, POOLED_TERMS]
        return (products[config[chosen], :, None] * own).reshape(len(chosen), -1)

    timed, regime = samples.latency_us[rows, config], samples.regime[rows]
    members = [np.flatnonzero(regime == index)[:POOLED_ROWS] for index in range(regimes)]
    mixed = np.unique(np.concatenate([np.arange(min(POOLED_ROWS, len(rows))), *(m[:4] for m in members)]))
    everything = design(mixed)
    scale = np.ones(regimes)
    for _ in range(3):
        overall = _nnls(everything * (scale[regime[mixed]] / timed[mixed])[:, None], np.ones(len(mixed)))
        log_ratio = np.bincount(regime[mixed], np.log(timed[mixed] / (everything @ overall)), regimes)
        scale = np.exp(log_ratio / np.maximum(np.bincount(regime[mixed], minlength=regimes), 1))
    pooled = np.zeros((regimes + 1, products.shape[1], TERMS))
    pooled[-1][:, POOLED_TERMS] = overall.reshape(products.shape[1], -1)
    for index, own in enumerate(members):
        if len(own):
            anchors = everything[:POOLED_PRIOR_ROWS]
            parent = anchors @ overall * scale[index]
            fitted = _shrunk(design(own), timed[own], np.ones(len(own)), anchors, parent, REGIME_WEIGHT)
            pooled[index][:, POOLED_TERMS] = fitted.reshape(products.shape[1], -1)
        else:
            pooled[index] = pooled[index - 1] if index % ALIGNMENT_CLASSES else pooled[-1]
    return pooled[-1], pooled[:-1]


def _fit_config(model: WaveModel, samples: Samples, config: int, overall: Floats, anchors: Ints) -> None:
    rows = np.flatnonzero(~np.isnan(samples.latency_us[:, config]))
    if not len(rows):
        return
    timed, regime = samples.latency_us[rows, config], samples.regime[rows]
    # A config's curve matters most where it is close to winning.
    weight = np.sqrt(samples.best_us[rows] / timed)
    weight /= weight.mean()
    design, at_anchors = samples.terms(rows, config), samples.terms(anchors, config)
    priors = model.backbone[:, config].copy()
    # Each timing as it would be in the overall regime, so that all of them shape the config's curve.
    plain = timed * (design @ overall) / np.einsum("st,st->s", design, priors[regime])
    level = np.exp(np.log(plain / (design @ overall)).sum() / (len(rows) + POOL_WEIGHT))
    scale = 1 if samples.vendor[config] else samples.prior_scale
    shared = _shrunk(design, plain, weight, at_anchors, at_anchors @ overall * level, POOL_WEIGHT * scale)
    against_overall = priors @ at_anchors.T / (at_anchors @ overall)
    model.backbone[:, config] = np.exp(np.log(against_overall).mean(axis=1))[:, None] * shared
    for index in np.unique(regime):
        own = regime == index
        parent = (at_anchors @ shared) * against_overall[index]
        backbone = _shrunk(design[own], timed[own], weight[own], at_anchors, parent, CONFIG_WEIGHT * scale)
        model.backbone[index, config] = backbone
        if own.sum() >= BUCKET_WEIGHT / 2:  # fewer would be shrunk to next to nothing
            model.corrections[index, config] = _fit_buckets(design[own], backbone, timed[own])


def _shrunk(
    design: Floats, timed: Floats, weight: Floats, anchors: Floats, parent: Floats, prior_weight: float
) -> Floats:
    """A fit to the timings, and to the parent's latencies at the anchors, of `prior_weight` in all."""
    weight = np.concatenate([weight, np.full(len(anchors), prior_weight / len(anchors))])
    relative = np.concatenate([design / timed[:, None], anchors / parent[:, None]])
    coefficients = _nnls(relative, weight)
    ratio = np.maximum(relative @ coefficients, 1e-9)
    if np.abs(ratio[: len(design)] - 1).max() < OUTLIER:
        return coefficients
    # Relative error punishes a high guess more than a low one; dividing by the ratio evens that out.
    return _nnls(relative, weight / np.maximum(np.abs(np.log(ratio)) / OUTLIER, 1) / np.clip(ratio, 0.3, 3))


def _nnls(relative: Floats, weight: Floats) -> Floats:
    """SciPy's, on the Gram matrix's small factor, since a fit solves thousands of these."""
    gram = relative.T @ (relative * weight[:, None])
    norm = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    gram /= norm[:, None] * norm
    # Terms coincide (within one wave, L = vL); a trace of ridge shares the weight among them.
    gram.flat[:: len(norm) + 1] += 1e-4
    upper = lapack.dpotrf(gram)[0]
    projected = lapack.dtrtrs(upper, weight @ relative / norm, trans=1)[0]
    coefficients: Floats = nnls(upper, projected, maxiter=50 * len(norm))[0] / norm
    return coefficients


def _fit_buckets(design: Floats, backbone: Floats, timed: Floats) -> Floats:
    """Ridge regression of what the backbone leaves, in each bucket of waves."""
    base = design @ backbone
    index = bucket(design[:, WAVE_TERM])
    member = (index == np.arange(BUCKETS)[:, None]).astype(float)
    count = member.sum(axis=1)
    relative = design[:, :4] / base[:, None]
    # Scaled by the bucket's largest, no term can move a latency in it by more than its coefficient.
    unit = np.maximum((member[:, :, None] * relative).max(axis=1), 1e-300)
    scaled = relative / unit[index]
    gram = (member @ (scaled[:, :, None] * scaled[:, None, :]).reshape(-1, 16)).reshape(-1, 4, 4)
    moment = member @ (scaled * np.clip(np.log(timed / base), -0.5, 0.5)[:, None])
    solved = np.linalg.solve(gram + BUCKET_WEIGHT * np.eye(4), moment[:, :, None])[:, :, 0]
    # A bucket with no timings gets no term: the backbone alone extrapolates.
    return np.where(count[:, None] > 0, solved / unit, 0.0)
