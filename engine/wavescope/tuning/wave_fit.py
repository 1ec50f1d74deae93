"""Fitting the wave model: non-negative least squares on relative error, each level shrunk to the one above.

Levels: all configs pooled, each config, each config in each family, each bucket of waves.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from wavescope.tuning.geometry import Floats, Ints
from wavescope.tuning.waves import BUCKETS, POOLED_BLOCKS, TERMS, WaveModel, bucket, terms, tile_products

BLOCKS_PER_SM = (1, 2, 3, 4, 6, 8)
# How many timings each level's parent is worth.
POOL_WEIGHT = 0.3
CONFIG_WEIGHT = 1.0
BUCKET_WEIGHT = 8.0
PRIOR_SHAPES = 96
POOLED_ROWS = 8000


@dataclass(frozen=True, slots=True)
class Samples:
    """Matrices are [shape, config]; `elements` and `family` are per shape."""

    grid: Floats
    loops: Floats
    elements: Floats
    latency_us: Floats
    family: Ints
    macros: Floats
    sm_count: int

    def terms(self, rows: Ints, config: Ints | int, blocks_per_sm: int) -> Floats:
        grid, loops = self.grid[rows, config], self.loops[rows, config]
        return terms(grid, loops, self.elements[rows], self.sm_count, blocks_per_sm)


def fit_waves(samples: Samples, families: int) -> WaveModel:
    pooled, scale = _fit_pooled(samples, families)
    priors = tile_products(samples.macros) @ pooled
    size = (families, len(priors))
    model = WaveModel(
        backbone=scale[:, None, None] * priors,
        blocks_per_sm=np.full(size, float(POOLED_BLOCKS)),
        corrections=np.zeros((*size, BUCKETS, 4)),
        pooled=scale[:, None, None] * pooled,
    )
    # The parent's pseudo-timings lie on a spread of all shapes, so it governs wherever a config has none.
    spread = np.argsort(samples.grid[:, 0] * samples.loops[:, 0], kind="stable")
    anchors = spread[np.unique(np.linspace(0, len(spread) - 1, PRIOR_SHAPES).astype(np.intp))]
    for config, prior in enumerate(priors):
        _fit_config(model, samples, config, prior, scale, anchors)
    return model


def _fit_pooled(samples: Samples, families: int) -> tuple[Floats, Floats]:
    """One backbone for all configs, as a function of the tile, and each family's speed against it."""
    rows, config = np.nonzero(~np.isnan(samples.latency_us))
    keep = np.random.default_rng(0).permutation(len(rows))
    # The first of each family is always kept, so that every family has a scale.
    keep = np.union1d(keep[:POOLED_ROWS], np.unique(samples.family[rows], return_index=True)[1])
    rows, config = rows[keep], config[keep]
    products = tile_products(samples.macros)[config]
    design = products[:, :, None] * samples.terms(rows, config, POOLED_BLOCKS)[:, None, :]
    design = design.reshape(len(rows), -1) / samples.latency_us[rows, config][:, None]
    family, scale = samples.family[rows], np.ones(families)
    for _ in range(4):
        coefficients = _solve(design * scale[family, None], np.ones(len(rows)))[0]
        log_ratio = np.bincount(family, np.log(design @ coefficients), families)
        scale = np.exp(-log_ratio / np.maximum(np.bincount(family, minlength=families), 1))
    return coefficients.reshape(-1, TERMS), scale


def _fit_config(
    model: WaveModel, samples: Samples, config: int, prior: Floats, scale: Floats, anchors: Ints
) -> None:
    rows = np.flatnonzero(~np.isnan(samples.latency_us[:, config]))
    if not len(rows):
        return
    timed, family = samples.latency_us[rows, config], samples.family[rows]
    both = np.concatenate([rows, anchors])
    # Few timings cannot tell how many blocks share an SM.
    options = BLOCKS_PER_SM if len(rows) >= 6 else (POOLED_BLOCKS,)
    designs = {blocks: samples.terms(both, config, blocks) for blocks in options}
    expected = designs[POOLED_BLOCKS][len(rows) :] @ prior
    # The parent gives the curve's form; its level is this config's own, so two timings move all of it.
    ratio = np.log(timed / scale[family] / (designs[POOLED_BLOCKS][: len(rows)] @ prior))
    expected = expected * np.exp(ratio.sum() / (len(rows) + POOL_WEIGHT))
    target = np.concatenate([timed / scale[family], expected])
    shared, blocks = _best_fit(designs, np.arange(len(both)), target, len(rows), POOL_WEIGHT)
    model.backbone[:, config], model.blocks_per_sm[:, config] = scale[:, None] * shared, blocks
    present = np.unique(family)
    for index in present:
        own = np.flatnonzero(family == index)
        if len(present) > 1:
            parent = designs[blocks] @ shared
            level = np.log(timed[own] / scale[index] / parent[own]).sum() / (len(own) + POOL_WEIGHT)
            target = np.concatenate([timed[own], parent[len(rows) :] * scale[index] * np.exp(level)])
            used = np.concatenate([own, np.arange(len(rows), len(both))])
            choices = designs if len(own) >= 20 else {blocks: designs[blocks]}
            fitted = _best_fit(choices, used, target, len(own), CONFIG_WEIGHT)
            model.backbone[index, config], model.blocks_per_sm[index, config] = fitted
        design = designs[int(model.blocks_per_sm[index, config])][own]
        model.corrections[index, config] = _fit_buckets(design, model.backbone[index, config], timed[own])


def _best_fit(
    designs: dict[int, Floats], rows: Ints, target: Floats, real: int, prior_weight: float
) -> tuple[Floats, int]:
    """The best backbone over blocks per SM. Rows past the first `real` are the parent's pseudo-timings."""
    weight = np.full(len(rows), np.sqrt(prior_weight / (len(rows) - real)))
    weight[:real] = 1
    fits = {blocks: _solve(d[rows] * (weight / target)[:, None], weight) for blocks, d in designs.items()}
    blocks = min(fits, key=lambda option: round(fits[option][1], 9))
    return fits[blocks][0], blocks


def _solve(design: Floats, target: Floats) -> tuple[Floats, float]:
    """Non-negative least squares by way of the Gram matrix, with its squared error."""
    gram = design.T @ design
    norm = np.sqrt(np.diag(gram)) + 1e-300
    # Terms coincide (within one wave, L = wL = vL); a trace of ridge shares the weight among them.
    upper = np.linalg.cholesky(gram / np.outer(norm, norm) + 1e-8 * np.eye(len(norm))).T
    projected = np.linalg.solve(upper.T, design.T @ target / norm)
    coefficients = nnls(upper, projected, maxiter=50 * len(norm))[0] / norm
    return coefficients, float(np.sum((design @ coefficients - target) ** 2))


def _fit_buckets(design: Floats, backbone: Floats, timed: Floats) -> Floats:
    """Ridge regression of what the backbone leaves, in each bucket of waves."""
    base = design @ backbone
    index = bucket(design[:, 5])
    member = (index == np.arange(BUCKETS)[:, None]).astype(float)
    count = member.sum(axis=1)
    relative = design[:, :4] / base[:, None]
    # Scaled by the bucket's largest, no term can move a latency in it by more than its coefficient.
    unit = np.maximum((member[:, :, None] * relative).max(axis=1), 1e-300)
    scaled = relative / unit[index]
    gram = (member @ (scaled[:, :, None] * scaled[:, None, :]).reshape(-1, 16)).reshape(-1, 4, 4)
    moment = member @ (scaled * np.clip(np.log(timed / base), -0.5, 0.5)[:, None])
    solved = np.linalg.solve(gram + BUCKET_WEIGHT * np.eye(4), moment[:, :, None])[:, :, 0]
    return np.where(count[:, None] > 0, solved / unit, 0.0)
