"""The wave model: latency from G, L and the wave count, for each config.

A backbone that holds at any wave, plus a bilinear term a*G*L + b*G + c*L + d for each bucket of waves. At a
given wave the backbone is bilinear too, but for one memory term.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from wavescope.tuning.shapes.geometry import Floats, Ints, Shapes, wave_counts

BLOCKS_PER_SM = np.array([1, 2, 3, 4, 5, 6, 8, 12])
TERMS = 5 + 2 * len(BLOCKS_PER_SM)
WAVE_TERM = 5 + len(BLOCKS_PER_SM)
BUCKETS = 16  # the last starts at wave 8,193
ALIGNMENT_CLASSES = 3  # the values of `Shapes.alignment_class`
MAX_CORRECTION = 2.0
"""A bucket's term may at most halve or double the backbone."""


@dataclass(frozen=True, slots=True)
class WaveModel:
    """Arrays are [regime, config, ...]. A regime is a family of specializations, in one alignment class."""

    backbone: Floats
    """Coefficients of `terms`, none negative."""
    corrections: Floats
    """[..., bucket, 4]: coefficients of GL, G, L and 1."""
    pooled: Floats
    """[regime, tile product, term]: gives a backbone to a config that was never timed."""

    def select(self, rows: Ints, macros: Floats) -> "WaveModel":
        """The model of the configs in `rows`, where -1 is a config that was not fitted."""
        known = (rows >= 0)[:, None]
        backbone = np.where(known, self.backbone[:, rows], tile_products(macros) @ self.pooled)
        return WaveModel(backbone, self.corrections[:, rows] * known[:, None], self.pooled)

    def at(
        self, grid: Floats, loops: Floats, elements: Floats, regime: Ints, config: Ints, sm_count: int
    ) -> Floats:
        """Latency at launches; all arguments broadcast."""
        row = regime * self.backbone.shape[1] + config
        backbone = _columns(self.backbone, row)
        base = np.maximum(backbone_us(backbone, grid, loops, elements, sm_count), 1e-9)
        a, b, c, d = _columns(self.corrections, row * BUCKETS + bucket(wave_counts(grid, sm_count)))
        corrected = base + (a * grid + c) * loops + b * grid + d
        clipped: Floats = np.clip(corrected, base / MAX_CORRECTION, base * MAX_CORRECTION)
        return clipped


def terms(grid: Floats, loops: Floats, elements: Floats, sm_count: int) -> Floats:
    """GL, G, L, 1 and the element count, then vL and v for each number of blocks that an SM might hold.

    v counts waves of that many blocks an SM. The fit finds which steps the timings really have.
    """
    result = np.empty((*np.broadcast(grid, loops, elements).shape, TERMS))
    for term, values in enumerate((grid * loops, grid, loops, np.ones(()), elements)):
        result[..., term] = values
    result[..., WAVE_TERM:] = wave_counts(result[..., 1:2], sm_count * BLOCKS_PER_SM)
    result[..., 5:WAVE_TERM] = result[..., WAVE_TERM:] * result[..., 2:3]
    return result


def _columns(table: Floats, rows: Ints) -> Floats:
    """[term, ...] of these rows, counted through all axes but the last."""
    return table.reshape(-1, table.shape[-1]).T.take(rows, axis=1)


def backbone_us(by_term: Floats, grid: Floats, loops: Floats, elements: Floats, sm_count: int) -> Floats:
    """The sum of `terms` times their coefficients, [term, ...], without building the terms."""
    a, b, c, d, memory = by_term[:5]
    per_loop, once = a * grid + c, b * grid + d + memory * elements
    for blocks, each_loop, each_wave in zip(BLOCKS_PER_SM, by_term[5:], by_term[WAVE_TERM:], strict=False):
        waves = wave_counts(grid, sm_count * blocks)
        per_loop += each_loop * waves
        once += each_wave * waves
    total: Floats = per_loop * loops + once
    return total


def regime_of(shapes: Shapes, family: Floats | Ints) -> Ints:
    return ALIGNMENT_CLASSES * family.astype(np.intp) + shapes.alignment_class


def bucket(waves: Floats) -> Ints:
    """Waves 1, 2, 3 and 4 have a bucket each; then 5-8, 9-16 and so on."""
    index = np.where(waves <= 4, waves - 1, np.ceil(np.log2(waves)) + 1)
    return np.minimum(index, BUCKETS - 1).astype(np.intp)


def first_wave(index: int) -> int:
    return index + 1 if index <= 4 else (1 << (index - 2)) + 1


def tile_products(macros: Floats) -> Floats:
    """[config, product] of up to three macro values: a tile's flops, loads and stores are among them."""
    keys = range(min(macros.shape[1], 4))
    subsets = [list(subset) for size in range(4) for subset in combinations(keys, size)]
    return np.stack([macros[:, subset].prod(axis=1) for subset in subsets], axis=1)
