"""How a library GEMM's sizes became its blocks, so that other sizes can be tried."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wavescope.tuning.shapes.geometry import Launch
from wavescope.tuning.traces import names

_SWIZZLES = (1, 2, 4, 8)  # CUTLASS folds this many columns of tiles into its grid's x
_PERSISTENT_FILL = 0.9  # clusters can leave a few SMs out


@dataclass(frozen=True, slots=True)
class Tiling:
    sizes: Mapping[str, int]
    tile: Mapping[str, int]
    """Along m, n and batch."""
    split_k: int
    at_once: int
    persistent: bool = False
    """One wave of blocks works through all the tiles, so the grid hides their waves."""

    def launch(self, **sizes: int) -> Launch:
        counts = (math.ceil(size / self.tile[dim]) for dim, size in {**self.sizes, **sizes}.items())
        return Launch(self.split_k * math.prod(counts), 0, self.at_once)

    def filling(self, waves: int) -> list[tuple[str, int]]:
        """For each dim alone, the size that best fills this many waves, if that is better. Nearest first."""
        found = []
        for dim, now in self.sizes.items():
            size = waves * self.at_once // self.launch(**{dim: 1}).grid * self.tile[dim]
            then = self.launch(**{dim: size})
            better = then.waves == waves and then.last_wave_fill > self.launch().last_wave_fill
            if size and better and (dim != "batch" or now > 1):
                found.append((dim, size))
        return sorted(found, key=lambda fit: abs(math.log(fit[1] / self.sizes[fit[0]])))


def tiling_of(kernel: str, sizes: Mapping[str, int], grid: Sequence[int], at_once: int) -> Tiling | None:
    """The tile in the kernel's name, if it explains the recorded grid. `sizes` are m, n and batch."""
    if not (named := names.tile_of(kernel)):
        return None
    x, y, z = grid
    for tile_m, tile_n in (named, named[::-1]):
        rows, columns = math.ceil(sizes["m"] / tile_m), math.ceil(sizes["n"] / tile_n)
        grids = {(a * s, math.ceil(b / s)) for a, b in ((rows, columns), (columns, rows)) for s in _SWIZZLES}
        if ((x, y) in grids or x * y == rows * columns) and z % sizes["batch"] == 0:
            return Tiling(sizes, {"m": tile_m, "n": tile_n, "batch": 1}, z // sizes["batch"], at_once)
    looping = Tiling(sizes, {"m": named[0], "n": named[1], "batch": 1}, 1, x * y * z, persistent=True)
    return looping if _PERSISTENT_FILL * at_once <= x * y * z <= at_once < looping.launch().grid else None
