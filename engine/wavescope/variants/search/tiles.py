"""Ask the tuning engine which tile suits our GEMM at each shape."""

import functools
import itertools
import time
from collections.abc import Callable, Sequence

import torch

from wavescope.kernels.cpu.gemm import Tile, gemm, pack, panel_width
from wavescope.tuning.errors import TooThinError
from wavescope.tuning.model.fitting import fit
from wavescope.tuning.model.model import Model
from wavescope.tuning.shapes.mapping import GEMM
from wavescope.tuning.trials import Trial, trials_table
from wavescope.variants.runtime.operators.linear import TilePicker
from wavescope.variants.search.timing import timed

_BLOCKS = list(itertools.product((48, 144), (64, 192), (256, 768)))
_MOST_ROWS, _MOST_COLUMNS = 384, 3072  # of a timed shape; the wave model carries the timings further
_MOST_WEIGHTS = 3


def tune_tiles(
    rows: Sequence[int], weights: Sequence[tuple[int, ...]], sweep: Callable[[], None], seconds: float
) -> Model | None:
    """A wave model of the GEMM, fitted at the model's own sizes; None if time allowed too few timings."""
    deadline, trials = time.perf_counter() + seconds, []
    heights = sorted({min(count, _MOST_ROWS) for count in rows})
    for n, k in list(dict.fromkeys((min(n, _MOST_COLUMNS), k) for n, k in weights))[:_MOST_WEIGHTS]:
        weight = pack(torch.ones(n, k, dtype=torch.float32))
        for m in sorted({heights[0], heights[len(heights) // 2], heights[-1]}):
            if time.perf_counter() > deadline:
                break
            x = torch.ones(m, k, dtype=torch.float32)
            gemm(x, weight)
            for blocks in _BLOCKS:
                sweep()
                config = dict(zip(Tile._fields, blocks, strict=False))
                trials.append(
                    Trial({"m": m, "n": n, "k": k}, config, timed(gemm, x, weight, Tile(*blocks))[0])
                )
    try:
        return fit(trials_table(trials).to_pandas(), GEMM, torch.get_num_threads()) if trials else None
    except TooThinError:
        return None


def picker(model: Model | None) -> TilePicker:
    """The model's tile for (m, n, k). None leaves it to the kernel's rule of thumb."""

    @functools.lru_cache(maxsize=1 << 14)
    def pick(m: int, n: int, k: int) -> Tile | None:
        if model is None or not 0 < m <= _MOST_ROWS:
            return None
        config = model.best({"m": m, "n": n, "k": k})
        tile = Tile(*(int(config[name]) for name in Tile._fields[:3]))
        return None if tile.block_n % panel_width() else tile

    return pick
