"""The tile of our GEMM at each shape, from the wave model that a search fitted."""

import functools
from collections.abc import Callable

from wavescope.kernels.cpu.elements import FP32, Precision
from wavescope.kernels.cpu.gemm import Tile, panel_width
from wavescope.tuning.model.model import Model

TilePicker = Callable[[int, int, int, Precision], Tile | None]

BLOCKS = ("block_m", "block_n", "block_k")
MAX_ROWS = 384  # taller products take too long to time within a search


def picker(model: Model | None) -> TilePicker:
    """The model's tile for (m, n, k, precision). None leaves it to the kernel's rule of thumb."""

    @functools.lru_cache(maxsize=1 << 14)
    def pick(m: int, n: int, k: int, precision: Precision = FP32) -> Tile | None:
        if model is None or not 0 < m <= MAX_ROWS:
            return None
        typed = {"dtype": precision.dtype} if model.specialization_keys else {}
        config = model.best({"m": m, "n": n, "k": k, **typed})
        tile = Tile(*(int(config[name]) for name in BLOCKS))
        return None if tile.block_n % panel_width() else tile

    return pick
