"""The CPU tile kernels, as the tuner sees them."""

from dataclasses import replace
from typing import Any

import torch

from wavescope.kernels.cpu.attention import AttentionTile, flash_attention
from wavescope.kernels.cpu.gemm import Tile, gemm, grouped_gemm, pack, panel_width
from wavescope.tuning.shapes.mapping import BUILT_IN, KernelMapping
from wavescope.tuning.tunables import problems
from wavescope.tuning.tunables.catalog import default_space
from wavescope.tuning.tunables.kernel_code import built_in_sources
from wavescope.tuning.tunables.tunable import Tunable, combinations


def cpu_kernel(name: str) -> Tunable:
    parts = {"gemm": _gemm, "grouped_gemm": _grouped_gemm, "attention": _attention}[name]()
    return Tunable(
        mapping=cpu_mapping(name), space=default_space(name, "cpu"), sources=built_in_sources("cpu"), **parts
    )


def cpu_mapping(name: str) -> KernelMapping:
    """G is as on a GPU. But a CPU tile skips its padding, so L counts the passes of its register tile.

    One pass is 6 rows by a panel by 64 of k, or a panel of queries by 16 keys. Fewer than 3 rows take
    as long as 3, because they wait for the weights.
    """
    panel = panel_width()
    across = f"cdiv(n, {panel}) / cdiv(n, block_n) * k / 64"
    keys = "seq_kv - (min(seq_q, seq_kv) / 2 if causal else 0)"
    loops = {
        "gemm": f"max(m / cdiv(m, block_m), 3) / 6 * {across}",
        "grouped_gemm": f"max(m * topk / expert_tiles(counts, m, topk, experts, block_m), 3) / 6 * {across}",
        "attention": f"cdiv(seq_q, {panel}) / cdiv(seq_q, block_m) * ({keys}) / 16",
    }
    return replace(BUILT_IN[name], loops=loops[name])


def _gemm() -> dict[str, Any]:
    def inputs(device: str, **shape: Any) -> tuple[Any, ...]:
        a, b = problems.gemm_inputs(device, **shape)
        return a, pack(b.mT), b

    return {
        "configs": combinations(
            block_m=(12, 48, 192),
            block_n=(64, 128, 256, 512),
            block_k=(256, 1024),
            copy_x=(0, 1),
            prefetch=(0, 1),
        ),
        "inputs": inputs,
        "run": lambda a, packed, b, **config: gemm(a, packed, Tile(**config)),
        "reference": lambda a, packed, b: problems.gemm_reference(a, b),
        "vendor": {"torch.mm": lambda a, packed, b: torch.matmul(a, b)},
    }


def _grouped_gemm() -> dict[str, Any]:
    def inputs(device: str, **shape: Any) -> tuple[Any, ...]:
        x, weight, counts = problems.grouped_inputs(device, **shape)
        return x, pack(weight), weight, counts

    return {
        "configs": combinations(
            block_m=(6, 24, 96),
            block_n=(64, 128, 256, 512),
            block_k=(128, 1024),
            copy_x=(0, 1),
            prefetch=(0, 1),
        ),
        "inputs": inputs,
        "run": lambda x, packed, weight, counts, **config: grouped_gemm(x, packed, counts, Tile(**config)),
        "reference": lambda x, packed, weight, counts: problems.grouped_reference(x, weight, counts),
        "vendor": {"torch.mm per expert": lambda x, packed, *rest: problems.grouped_by_library(x, *rest)},
    }


def _attention() -> dict[str, Any]:
    block_m = [size for size in (16, 32, 64, 128, 256) if size % panel_width() == 0]
    return {
        "configs": combinations(block_m=block_m, block_n=(24, 48, 96, 192), rows=(4, 5, 6)),
        "inputs": problems.attention_inputs,
        "run": lambda q, k, v, causal, mask, **config: flash_attention(
            q, k, v, causal, tile=AttentionTile(**config)
        ),
        "reference": problems.attention_reference,
        "vendor": {"torch sdpa": problems.attention_by_library},
    }
