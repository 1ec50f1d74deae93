"""Ask the tuning engine which tile suits our GEMM at each shape."""

import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from wavescope.kernels.cpu.elements import FP32, Precision
from wavescope.kernels.cpu.gemm import PackedWeight, Tile, gemm, pack
from wavescope.kernels.timing import rounds, timed
from wavescope.tuning.errors import TooThinError
from wavescope.tuning.model.fitting import fit
from wavescope.tuning.model.model import Model
from wavescope.tuning.shapes.mapping import GEMM
from wavescope.tuning.trials import Trial, trials_table
from wavescope.variants.runtime.tile_picker import BLOCKS, MAX_ROWS

_TILES = [Tile(*blocks) for blocks in itertools.product((48, 144), (64, 192), (256, 768))]
_MAX_COLUMNS = 3072  # of a timed shape; the wave model carries the timings further
_MAX_WEIGHTS = 3  # shapes of weight to time, the costliest first


def compile_gemm(precisions: Sequence[Precision] = (FP32,)) -> None:
    one = torch.ones(1, 1, dtype=torch.float32)
    for precision in precisions:
        gemm(one, pack(one, precision=precision))


def tune_tiles(
    rows: Sequence[int],
    weights: Sequence[tuple[int, ...]],
    flush: Callable[[], None],
    seconds: float,
    precisions: Sequence[Precision] = (FP32,),
    tiles: Sequence[Tile] = _TILES,
) -> Model | None:
    """A wave model of the GEMM, fitted at the model's own sizes; None if time allowed too few timings."""
    deadline = time.perf_counter() + seconds
    trials = []
    heights = sorted({min(count, MAX_ROWS) for count in rows})
    sizes = list(dict.fromkeys((min(n, _MAX_COLUMNS), k) for n, k in weights))[:_MAX_WEIGHTS]
    for (n, k), precision in itertools.product(sizes, precisions):
        if time.perf_counter() > deadline:
            break
        weight = pack(torch.ones(n, k, dtype=torch.float32), precision=precision)
        for m in sorted({heights[0], heights[len(heights) // 2], heights[-1]}):
            if time.perf_counter() > deadline:
                break
            x = torch.ones(m, k, dtype=torch.float32)
            gemm(x, weight)
            [latencies] = rounds(tiles, partial(_cold_us, x, weight, flush), 1)
            shape = {"m": m, "n": n, "k": k, "dtype": precision.dtype}
            trials += [
                Trial(shape, dict(zip(BLOCKS, tile, strict=False)), latency_us)
                for tile, latency_us in zip(tiles, latencies, strict=True)
            ]
    try:
        return fit(trials_table(trials).to_pandas(), GEMM, torch.get_num_threads()) if trials else None
    except TooThinError:
        return None


def _cold_us(x: Tensor, weight: PackedWeight, flush: Callable[[], None], tile: Tile) -> float:
    flush()
    return timed(gemm, x, weight, tile)[0]
