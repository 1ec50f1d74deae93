"""Reduce the full model to what a few lines of Python can evaluate in microseconds.

Shape space is cut into regions. Each keeps a shortlist of configs, and for each a factor that stands in
for the model's local corrections. The wave steps stay exact: the picker works them out from G and L.
"""

import heapq
import math
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from wavescope.tuning.model.model import Model
from wavescope.tuning.model.representative import representative_shapes
from wavescope.tuning.model.waves import ALIGNMENT_CLASSES, backbone_us
from wavescope.tuning.shapes.geometry import Flags, Floats, Ints, Shapes

SAMPLES = 30_000
LEAST_SAMPLES = 1_500
SAMPLES_PER_REGION = 16
SHORTLIST = 5
SMALLEST_REGION = 6
TOLERANCE = 0.0015
"""A region is cut no further once its picks are this close to the full model's."""
MAX_REGRET = 0.7
CLOSE = 0.02
CUTS = 12
CUT_SAMPLES = 1000


@dataclass(slots=True)
class Region:
    """A leaf has a shortlist. Otherwise shapes whose `feature` is at most `bound` go to `low`."""

    shortlist: list[tuple[int, float]] = field(default_factory=list)
    """Config index and factor, the most useful first."""
    feature: int = -1
    bound: float = 0
    low: "Region | None" = None
    high: "Region | None" = None


@dataclass(frozen=True, slots=True)
class _Samples:
    """A region's shapes, and the configs that come close to winning on one of them."""

    features: Floats
    configs: Ints
    layers: NDArray[np.float32]
    """[layer, sample, config]. The layers are: regret, which is the log of cost over the best cost, capped;
    the weight of the cell; its weighted log of cost over backbone; and the log of the backbone."""

    def take(self, rows: Flags) -> "_Samples":
        layers = self.layers.compress(rows, axis=1)
        close = layers[0].min(axis=0) < CLOSE
        return _Samples(self.features[rows], self.configs[close], layers.compress(close, axis=2))


def features_of(batch: Shapes) -> Floats:
    """What regions are cut on: each dim, then how often each stride can be halved."""
    return np.column_stack([batch.sizes, batch.alignment[:, : len(batch.mapping.strides)]])


def _sample_shapes(model: Model, specialization: int) -> Shapes:
    share = model.coverage.shapes[specialization] / model.coverage.shapes.sum()
    scale = min(model.coverage.shapes.sum() / 300, 1) * share**0.5
    return representative_shapes(model, specialization, max(int(SAMPLES * scale), LEAST_SAMPLES))


def find_regions(
    model: Model, specialization: int, vendor: bool, only: Collection[int] | None = None
) -> list[Region]:
    """One tree for each alignment class, which has its own backbone. `only` limits the configs."""
    batch = _sample_shapes(model, specialization)
    cost = allowed_cost(model, batch, vendor, only)
    classes, trees = batch.alignment_class, []
    for level in range(ALIGNMENT_CLASSES if model.mapping.strides else 1):
        own = classes == level
        if own.sum() < 4 * SMALLEST_REGION:
            own = np.ones(len(batch), dtype=bool)
        trees.append(_grow(_samples(model, batch.take(own), cost[own], specialization, level)))
    return trees


def allowed_cost(model: Model, batch: Shapes, vendor: bool, only: Collection[int] | None) -> Floats:
    cost = model.rank(batch, vendor)[1]
    if only is None:
        return cost
    kept = sorted(only)
    capped = np.full(cost.shape, np.inf)
    # Where no kept config was on offer, one of them must serve all the same.
    fallback = 10 * model.predict(batch, model.configs_at(kept))
    capped[:, kept] = np.where(np.isfinite(cost[:, kept]), cost[:, kept], fallback)
    return capped


def _samples(model: Model, batch: Shapes, cost: Floats, specialization: int, level: int) -> _Samples:
    ratio = cost / cost.min(axis=1, keepdims=True)
    used = np.flatnonzero(ratio.min(axis=0) < np.exp(CLOSE))
    regret, cost = np.minimum(np.log(ratio[:, used]), MAX_REGRET), cost[:, used]
    rows = model.wave_model.backbone[
        ALIGNMENT_CLASSES * int(model.coverage.family[specialization]) + level, used
    ]
    grid, loops = batch.launches(model.configs_at(used))
    latency_us = backbone_us(rows.T, grid, loops, batch.elements[:, None], model.sm_count)
    backbone = np.log(np.maximum(latency_us, 1e-9))
    # A factor matters where its config contends, and only relative to the others' at that shape.
    offered = np.isfinite(cost)
    weight, gap = offered * np.exp(-regret / 0.1), np.where(offered, np.log(cost) - backbone, 0)
    layers = np.stack([regret, weight, weight * gap, backbone], dtype=np.float32)
    return _Samples(features_of(batch), used, layers)


def _grow(samples: _Samples) -> Region:
    """Always cut the region that loses most against the full model."""
    root = Region()
    queue = [(-_fill(root, samples), 0, root, samples)]
    for step in range(len(samples.features) // SAMPLES_PER_REGION):
        if not queue:
            break
        loss, _, region, own = heapq.heappop(queue)
        if -loss <= TOLERANCE * len(own.features) or not (cut := _best_cut(own)):
            continue
        region.feature, region.bound = cut
        region.low, region.high, region.shortlist = Region(), Region(), []
        low = own.features[:, region.feature] <= region.bound
        for order, (child, rows) in enumerate(((region.low, low), (region.high, ~low)), start=1):
            part = own.take(rows)
            heapq.heappush(queue, (-_fill(child, part), 2 * step + order, child, part))
    return root


def _fill(region: Region, samples: _Samples) -> float:
    """Choose the region's shortlist greedily, and return the summed regret of its picks."""
    regret, weight, weighted_gap, backbone = samples.layers
    by_shape, by_config = weight.sum(axis=1), weight.sum(axis=0)
    shape_gap, config_gap = weighted_gap.sum(axis=1), weighted_gap.sum(axis=0)
    factor = np.zeros_like(by_config)
    for _ in range(3):
        factor = (config_gap - ((shape_gap - weight @ factor) / by_shape) @ weight) / by_config
    estimate, ones = backbone + factor, np.ones_like(by_shape)
    chosen: list[int] = []
    outcome, least, total = regret, np.inf * ones, np.inf
    while len(chosen) < SHORTLIST:
        totals = ones @ outcome
        if total - totals[best := int(totals.argmin())] < 1e-4 * len(ones):
            break
        chosen.append(best)
        least, total = np.minimum(least, estimate[:, best]), totals[best]
        outcome = np.where(estimate < least[:, None], regret, outcome[:, best, None])
    region.shortlist = [(int(samples.configs[i]), math.exp(factor[i])) for i in chosen]
    return float(total)


def _best_cut(samples: _Samples) -> tuple[int, float] | None:
    """The cut that leaves the configs' regrets most alike on each side."""
    step = max(len(samples.features) // CUT_SAMPLES, 1)
    values, regret = samples.features[::step].T, np.sqrt(samples.layers[0, ::step])
    rows = len(regret)
    if rows < 2 * SMALLEST_REGION:
        return None
    spots = np.sort(values)[:, np.arange(CUTS) * (rows - 1) // (CUTS - 1)]
    # Clamps and tile edges fall on powers of two, so those come first and win ties.
    bounds = np.hstack([2 ** np.ceil(np.log2(np.maximum(spots, 1))), spots])
    low = (values[:, None] <= bounds[:, :, None]).reshape(-1, rows).astype(np.float32)
    count = low.sum(axis=1)
    apart = low @ (regret - regret.sum(axis=0) / rows)
    gain = np.einsum("cs,cs->c", apart, apart) / np.maximum(count * (rows - count), 1)
    gain[np.minimum(count, rows - count) < SMALLEST_REGION] = 0
    best = int(gain.argmax())
    return (best // bounds.shape[1], float(bounds.flat[best])) if gain[best] > 0 else None
