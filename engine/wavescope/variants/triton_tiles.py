"""The tiles that a search may give our Triton GEMM, by the name of the kernel in a plan."""

from typing import NamedTuple


class TritonTile(NamedTuple):
    block_m: int
    block_n: int
    depth_bytes: int  # block_k times the size of an element, so that every dtype loads as much in a step
    num_warps: int

    def config(self, element_bytes: int) -> dict[str, int]:
        blocks = {
            "block_m": self.block_m,
            "block_n": self.block_n,
            "block_k": self.depth_bytes // element_bytes,
        }
        return blocks | {"num_warps": self.num_warps}


# Each costs a compilation, so there are few: from a few rows, where more tiles fill more SMs, to many waves.
TRITON_TILES = {
    "triton_16x32": TritonTile(16, 32, 512, 4),
    "triton": TritonTile(64, 64, 128, 4),
    "triton_64x128": TritonTile(64, 128, 128, 4),
    "triton_128x128": TritonTile(128, 128, 128, 8),
}
