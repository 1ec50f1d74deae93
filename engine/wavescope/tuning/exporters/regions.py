"""Reduce the full model to what a few lines of Python can evaluate in microseconds.

Shape space is cut into regions. Each keeps a shortlist of configs, and for each a factor that stands in
for the model's local corrections. The wave steps stay exact: the picker works them out from G and L.
"""

import heapq
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from wavescope.tuning.geometry import Flags, Floats, Ints, Shapes
from wavescope.tuning.model import Model
from wavescope.tuning.probes import probe_shapes
from wavescope.tuning.waves import RAGGED_LEVELS, terms

PROBES = 30_000
LEAST_PROBES = 1_500
PROBES_A_REGION = 16
SHORTLIST = 5
SMALLEST_REGION = 6
TOLERANCE = 0.0015
"""A region is cut no further once its picks are this close to the full model's."""
MAX_REGRET = 0.7
CUTS = 12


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
class _Probes:
    """Matrices are [probe, config]."""

    features: Floats
    configs: Ints
    regret: Floats
    """Log of cost over the best cost, capped; the cap where the config is no candidate."""
    log_cost: Floats
    log_backbone: Floats


def features_of(batch: Shapes) -> Floats:
    """What regions are cut on: each dim, then how often each stride can be halved."""
    return np.column_stack([batch.sizes, batch.alignment[:, : len(batch.mapping.strides)]])


def variant_probes(model: Model, variant: int) -> Shapes:
    share = model.coverage.shapes[variant] / model.coverage.shapes.sum()
    scale = min(model.coverage.shapes.sum() / 300, 1) * share**0.5
    return probe_shapes(model, variant, max(int(PROBES * scale), LEAST_PROBES))


def find_regions(
    model: Model, variant: int, vendor: bool, only: Collection[int] | None = None
) -> list[Region]:
    """One tree for each raggedness, which has its own backbone. `only` limits the configs."""
    batch = variant_probes(model, variant)
    cost = allowed_cost(model, batch, vendor, only)
    trees = []
    for level in range(RAGGED_LEVELS if model.mapping.strides else 1):
        own = batch.raggedness == level
        if own.sum() < 4 * SMALLEST_REGION:
            own = np.ones(len(batch), dtype=bool)
        trees.append(_grow(_probes(model, batch.take(own), cost[own], variant, level)))
    return trees


def allowed_cost(model: Model, batch: Shapes, vendor: bool, only: Collection[int] | None) -> Floats:
    cost = model.rank(batch, vendor)[1]
    if only is None:
        return cost
    kept = sorted(only)
    capped = np.full(cost.shape, np.inf)
    # Where no kept config was on offer, one of them must serve all the same.
    fallback = 10 * model.predict(batch, model.some(kept))
    capped[:, kept] = np.where(np.isfinite(cost[:, kept]), cost[:, kept], fallback)
    return capped


def _probes(model: Model, batch: Shapes, cost: Floats, variant: int, level: int) -> _Probes:
    regret = np.minimum(np.log(cost / cost.min(axis=1, keepdims=True)), MAX_REGRET)
    used = np.flatnonzero((regret < 0.02).any(axis=0))
    grid, loops = batch.launches(model.some(used))
    rows = model.waves.backbone[RAGGED_LEVELS * int(model.coverage.family[variant]) + level, used]
    elements = batch.elements
    backbone = [terms(grid[:, i], loops[:, i], elements, model.sm_count) @ row for i, row in enumerate(rows)]
    log_backbone = np.log(np.maximum(np.stack(backbone, axis=1), 1e-9))
    return _Probes(features_of(batch), used, regret[:, used], np.log(cost[:, used]), log_backbone)


def _grow(probes: _Probes) -> Region:
    """Always cut the region that loses most against the full model."""
    root, rows = Region(), np.arange(len(probes.features))
    queue = [(-_fill(root, probes, rows), 0, root, rows)]
    for step in range(len(rows) // PROBES_A_REGION):
        if not queue:
            break
        loss, _, region, rows = heapq.heappop(queue)
        if -loss <= TOLERANCE * len(rows) or not (cut := _best_cut(probes, rows)):
            continue
        region.feature, region.bound = cut
        region.low, region.high, region.shortlist = Region(), Region(), []
        low = probes.features[rows, region.feature] <= region.bound
        for order, (child, own) in enumerate(((region.low, rows[low]), (region.high, rows[~low])), start=1):
            heapq.heappush(queue, (-_fill(child, probes, own), 2 * step + order, child, own))
    return root


def _fill(region: Region, probes: _Probes, rows: Ints) -> float:
    """Choose the region's shortlist greedily, and return the summed regret of its picks."""
    close = np.flatnonzero((probes.regret[rows] < 0.02).any(axis=0))
    cells = np.ix_(rows, close)
    regret, cost, backbone = probes.regret[cells], probes.log_cost[cells], probes.log_backbone[cells]
    offered: Flags = np.isfinite(cost)
    # A factor matters where its config contends, and only relative to the others' at that shape.
    weight = offered * np.exp(-regret / 0.1)
    gap = np.where(offered, cost - backbone, 0)
    factor = np.zeros(len(close))
    for _ in range(3):
        shared = (weight * (gap - factor)).sum(axis=1, keepdims=True) / weight.sum(axis=1, keepdims=True)
        factor = (weight * (gap - shared)).sum(axis=0) / weight.sum(axis=0)
    estimate = backbone + factor
    chosen: list[int] = []
    least, lost = np.full(len(rows), np.inf), np.full(len(rows), 2 * MAX_REGRET)
    while len(chosen) < SHORTLIST:
        outcome = np.where(estimate < least[:, None], regret, lost[:, None])
        best = int(outcome.sum(axis=0).argmin())
        if lost.sum() - outcome[:, best].sum() < 1e-4 * len(rows):
            break
        chosen.append(best)
        least, lost = np.minimum(least, estimate[:, best]), outcome[:, best]
    region.shortlist = [(int(probes.configs[close[i]]), float(np.exp(factor[i]))) for i in chosen]
    return float(lost.sum())


def _best_cut(probes: _Probes, rows: Ints) -> tuple[int, float] | None:
    """The cut that leaves the configs' regrets most alike on each side."""
    regret = probes.regret[rows]
    regret = np.sqrt(regret[:, (regret < 0.02).any(axis=0)])
    regret -= regret.mean(axis=0)
    best, best_gain = None, 0.0
    for feature, values in enumerate(probes.features[rows].T):
        ordered = np.sort(values)
        spots = ordered[np.linspace(0, len(rows) - 1, CUTS).astype(np.intp)]
        # Clamps and tile edges fall on powers of two.
        bounds = np.unique(np.concatenate([2 ** np.ceil(np.log2(np.maximum(spots, 1))), spots]))
        low = values <= bounds[:, None]
        count = low.sum(axis=1)
        gain = ((low @ regret) ** 2).sum(axis=1) / np.maximum(count * (len(rows) - count), 1)
        gain[(count < SMALLEST_REGION) | (len(rows) - count < SMALLEST_REGION)] = 0
        if gain.max() > best_gain:
            best, best_gain = (feature, float(bounds[gain.argmax()])), gain.max()
    return best
