"""The wave model: latency from G, L and the wave count, for each config.

A backbone that holds at any wave, plus a bilinear term a*G*L + b*G + c*L + d for each bucket of waves. At a
given wave the backbone is bilinear too, but for one memory term.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from wavescope.tuning.geometry import Floats, Ints, Shapes
from wavescope.tuning.mapping import Config

TERMS = 9
BUCKETS = 16
POOLED_BLOCKS = 2
MAX_CORRECTION = 2.0
"""A bucket's term may at most halve or double the backbone."""


@dataclass(frozen=True, slots=True)
class WaveModel:
    """Arrays are [family, config, ...]. A family is a set of variants that run at about one speed."""

    backbone: Floats
    """Coefficients of `terms`, none negative."""
    blocks_per_sm: Floats
    corrections: Floats
    """[..., bucket, 4]: coefficients of GL, G, L and 1."""
    pooled: Floats
    """[family, tile product, term]: gives a backbone to a config that was never timed."""

    def select(self, rows: Ints, macros: Floats) -> "WaveModel":
        """The model of the configs in `rows`, where -1 is a config that was not fitted."""
        known = rows >= 0
        return WaveModel(
            np.where(known[:, None], self.backbone[:, rows], tile_products(macros) @ self.pooled),
            np.where(known, self.blocks_per_sm[:, rows], POOLED_BLOCKS),
            self.corrections[:, rows] * known[:, None, None],
            self.pooled,
        )

    def latency_us(self, shapes: Shapes, configs: Sequence[Config], family: Ints, sm_count: int) -> Floats:
        """[shape, config]."""
        grid, loops = shapes.launches(configs)
        every = terms(grid, loops, shapes.elements[:, None], sm_count, self.blocks_per_sm[family])
        base = np.maximum(np.einsum("sct,sct->sc", every, self.backbone[family]), 1e-9)
        correction = self.corrections[family[:, None], np.arange(len(configs)), bucket(every[..., 5])]
        corrected = base + np.einsum("sct,sct->sc", every[..., :4], correction)
        clipped: Floats = np.clip(corrected, base / MAX_CORRECTION, base * MAX_CORRECTION)
        return clipped


def terms(grid: Floats, loops: Floats, elements: Floats, sm_count: int, blocks_per_sm: Floats | int) -> Floats:
    """GL, G, L, 1, wL, w, vL, v and the element count, on a new last axis.

    w counts waves of one block an SM, and v waves of as many blocks as an SM holds at once.
    """
    waves = np.ceil(grid / sm_count)
    rounds = np.ceil(waves / blocks_per_sm)
    columns = (grid * loops, grid, loops, 1.0, waves * loops, waves, rounds * loops, rounds, elements)
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def bucket(waves: Floats) -> Ints:
    """Waves 1, 2, 3 and 4 have a bucket each; then 5-8, 9-16 and so on."""
    return np.minimum(np.where(waves <= 4, waves - 1, np.ceil(np.log2(waves)) + 1), BUCKETS - 1).astype(np.intp)


def first_wave(index: int) -> int:
    return index + 1 if index <= 4 else (1 << (index - 2)) + 1


def tile_products(macros: Floats) -> Floats:
    """[config, product] of up to three macro values: a tile's flops, loads and stores are among them."""
    keys = range(min(macros.shape[1], 5))
    subsets = [list(subset) for size in range(4) for subset in combinations(keys, size)]
    return np.stack([macros[:, subset].prod(axis=1) for subset in subsets], axis=1)
