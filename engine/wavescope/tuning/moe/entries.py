"""The entries of a fused-MoE config file: how they are spelt, and which ones vLLM's kernels accept."""

from collections.abc import Mapping, Sequence
from typing import Any

from wavescope.tuning.shapes.mapping import Config

TOKEN_COUNTS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096, 8192)
NAMES = {"block_m": "BLOCK_SIZE_M", "block_n": "BLOCK_SIZE_N", "block_k": "BLOCK_SIZE_K"}
NAMES |= {"group_m": "GROUP_SIZE_M", "num_warps": "num_warps", "num_stages": "num_stages"}
_CUDA_ROWS_PER_EXPERT = 6


def as_entry(config: Config) -> dict[str, Any]:
    """In vLLM's words. Its kernel for grouped weights needs SPLIT_K, though no kernel reads the value."""
    known = {new: config[old] for old, new in NAMES.items() if old in config}
    return known | {"SPLIT_K": 1} | {name: value for name, value in config.items() if name not in NAMES}


def as_config(entry: Mapping[str, Any]) -> dict[str, Any]:
    ours = {new: old for old, new in NAMES.items()}
    return {ours.get(name, name): value for name, value in entry.items() if name != "SPLIT_K"}


def fewest_served(tokens: int, counts: Sequence[int]) -> int:
    """The smallest batch that gets this entry. A server takes the nearest, and the earlier of two."""
    below = [count for count in counts if count < tokens]
    return (max(below) + tokens) // 2 + 1 if below else 1


def fits_scales(config: Config, block_shape: Sequence[int], depths: Sequence[int]) -> bool:
    """Whether the Triton kernels can step along each k of `depths` with these weights' scales."""
    step = config.get("block_k", 1)
    if block_shape and not block_shape[0]:  # the grouped kernel loads weights with no mask
        return all(depth % step == 0 for depth in depths)
    return not block_shape or block_shape[1] % step == 0  # it reads one scale for each step


def fits_small_int4_batches(config: Config, group_size: int, rows_per_expert: float) -> bool:
    """vLLM's `fused_experts` hands small int4 batches to a CUDA kernel, which reads the same entry."""
    if group_size not in (32, 64, 128) or rows_per_expert > _CUDA_ROWS_PER_EXPERT:
        return True
    return config.get("block_m", 0) <= 64 and config.get("block_k", 0) / group_size in (1, 2, 4, 8)
