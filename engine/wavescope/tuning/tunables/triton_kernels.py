"""The Triton kernels, as the tuner sees them."""

from typing import Any

import torch

from wavescope.kernels.gpu.attention import flash_attention
from wavescope.kernels.gpu.gemm import gemm
from wavescope.kernels.gpu.grouped_gemm import grouped_gemm
from wavescope.tuning.shapes.mapping import BUILT_IN
from wavescope.tuning.tunables import problems
from wavescope.tuning.tunables.catalog import default_space
from wavescope.tuning.tunables.kernel_code import built_in_sources
from wavescope.tuning.tunables.tunable import Tunable, combinations

_QUICK_TILES = [
    (16, 32, 256), (16, 64, 128), (16, 128, 64), (32, 64, 128), (32, 128, 64),
    (64, 64, 64), (64, 64, 128), (64, 128, 64), (64, 256, 64), (128, 64, 64),
    (128, 128, 32), (128, 128, 64), (128, 256, 64), (256, 128, 64),
]  # fmt: skip


def triton_kernel(name: str, backend: str, full: bool, amd: bool) -> Tunable:
    """`full` widens the set of configs."""
    parts = {
        "gemm": _gemm(),
        "grouped_gemm": _grouped_gemm(),
        "attention": _attention(backend == "cuda" and not amd),
    }
    if backend == "interpreter":
        configs = _interpreter_configs(name)
    else:
        configs = _attention_configs(full, amd) if name == "attention" else _matmul_configs(name, full, amd)
    return Tunable(
        mapping=BUILT_IN[name],
        space=default_space(name, backend),
        configs=configs,
        sources=built_in_sources("gpu"),
        **parts[name],
    )


def _gemm() -> dict[str, Any]:
    return {
        "inputs": problems.gemm_inputs,
        "run": gemm,
        "reference": problems.gemm_reference,
        "vendor": {"torch.mm": torch.matmul},
    }


def _grouped_gemm() -> dict[str, Any]:
    def inputs(device: str, **shape: Any) -> tuple[Any, ...]:
        x, weight, counts = problems.grouped_inputs(device, **shape)
        rows = torch.tensor(counts, dtype=torch.int32, device=device)
        return x, weight, counts, rows, rows.cumsum(0, dtype=torch.int32)

    return {
        "inputs": inputs,
        "run": lambda x, weight, _, rows, ends, **config: grouped_gemm(x, weight, rows, **config),
        "reference": lambda x, weight, counts, *_: problems.grouped_reference(x, weight, counts),
        "vendor": {
            "torch grouped_mm": lambda x, weight, *rest: problems.grouped_at_once(x, weight, rest[-1]),
            "torch.mm per expert": lambda x, weight, *rest: problems.grouped_by_library(x, weight, rest[0]),
        },
    }


def _attention(nvidia: bool) -> dict[str, Any]:
    cudnn = {"torch sdpa with cuDNN": problems.attention_by_cudnn} if nvidia else {}
    return {
        "inputs": problems.attention_inputs,
        "run": lambda q, k, v, causal, mask, **config: flash_attention(q, k, v, causal, **config),
        "reference": problems.attention_reference,
        "vendor": {"torch sdpa": problems.attention_fused} | cudnn,
    }


def _warps(tile_elements: int) -> tuple[int, ...]:
    """Warp counts that leave each thread a sensible share of the accumulator."""
    return (2, 4) if tile_elements <= 2048 else (4, 8) if tile_elements <= 16384 else (8,)


def _matmul_configs(name: str, full: bool, amd: bool) -> list[dict[str, int]]:
    tiles = [dict(zip(("block_m", "block_n", "block_k"), tile, strict=True)) for tile in _QUICK_TILES]
    if full:
        wide = combinations(block_m=(16, 32, 64, 128, 256), block_n=(32, 64, 128, 256), block_k=(64, 128))
        tiles += [tile for tile in wide if tile not in tiles and tile["block_m"] * tile["block_n"] <= 32768]
    if name == "gemm":
        # Splitting k pays only where small tiles cannot fill one wave.
        small = [
            tile
            for tile in tiles
            if tile["block_m"] <= 64 and tile["block_n"] == 64 and tile["block_k"] == 128
        ]
        splits = (2, 4, 8) if full else (4,)
        tiles = [tile | {"split_k": 1} for tile in tiles] + [
            t | {"split_k": s} for t in small for s in splits
        ]
    # AMD's compiler pipelines through registers and 64 KB of LDS, which suit fewer stages.
    stages = (1, 2) if amd else (2, 3, 4, 5) if full else (3, 4)
    return [
        tile | micro
        for tile in tiles
        for micro in combinations(
            num_warps=_warps(tile["block_m"] * tile["block_n"]),
            num_stages=stages,
            group_m=(1, 8) if full and tile["block_m"] >= 128 else (8,),
        )
    ]


def _attention_configs(full: bool, amd: bool) -> list[dict[str, int]]:
    tiles = combinations(block_m=(16, 32, 64, 128, 256) if full else (16, 64, 128), block_n=(32, 64, 128))
    stages = (1, 2) if amd else (1, 2, 3, 4) if full else (2, 3)
    return [
        tile | micro
        for tile in tiles
        for micro in combinations(num_warps=_warps(tile["block_m"] * 128), num_stages=stages)
    ]


def _interpreter_configs(name: str) -> list[dict[str, int]]:
    """Few and small: the interpreter shows that the loop and the arithmetic work, and nothing of speed."""
    if name == "attention":
        return combinations(block_m=(16, 32), block_n=(32,), num_warps=(4, 8))
    return combinations(block_m=(16, 32), block_n=(32,), block_k=(32,), group_m=(1, 2))
