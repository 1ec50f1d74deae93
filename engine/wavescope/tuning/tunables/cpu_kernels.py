"""The CPU tile kernels, as the tuner sees them."""

from dataclasses import replace
from typing import Any

import torch

from wavescope.kernels.cpu import reference
from wavescope.kernels.cpu.attention import attention
from wavescope.kernels.cpu.elements import Precision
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

    One pass is 6 rows by a panel by 64 of k, or 6 queries by 64 keys. Fewer than 3 rows take as long as 3,
    because they wait for the weights. Packing a key, which each tile does, takes as long as 1.5 passes.
    """
    across = f"cdiv(n, {panel_width()}) / cdiv(n, block_n) * k / 64"
    keys = "seq_kv - (min(seq_q, seq_kv) / 2 if causal else 0)"
    loops = {
        "gemm": f"max(m / cdiv(m, block_m), 3) / 6 * {across}",
        "grouped_gemm": f"max(m * topk / expert_tiles(counts, m, topk, experts, block_m), 3) / 6 * {across}",
        "attention": f"(cdiv(seq_q, 6) / cdiv(seq_q, block_m) * ({keys}) + 1.5 * seq_kv) / 64",
    }
    return replace(BUILT_IN[name], loops=loops[name])


def _gemm() -> dict[str, Any]:
    def inputs(device: str, dtype: str, **shape: Any) -> tuple[Any, ...]:
        a, b = problems.gemm_inputs(device, dtype="float32", **shape)
        precision = Precision.parse(dtype)
        # PyTorch multiplies the same rounded numbers, in fp32.
        x, weight = reference.operands(a, b.mT, precision)
        return a, pack(b.mT, precision=precision), x, weight.mT

    return {
        "configs": combinations(
            block_m=(12, 48, 192),
            block_n=(64, 128, 256, 512),
            block_k=(256, 1024),
            copy_x=(0, 1),
            prefetch=(0, 1),
        ),
        "inputs": inputs,
        "run": lambda a, packed, *_, **config: gemm(a, packed, Tile(**config)),
        "reference": lambda a, packed, *rounded: problems.gemm_reference(*rounded),
        "vendor": {"torch.mm": lambda a, packed, *rounded: torch.matmul(*rounded)},
    }


def _grouped_gemm() -> dict[str, Any]:
    def inputs(device: str, dtype: str, **shape: Any) -> tuple[Any, ...]:
        x, weight, counts = problems.grouped_inputs(device, dtype="float32", **shape)
        precision = Precision.parse(dtype)
        return x, pack(weight, precision=precision), *reference.operands(x, weight, precision), counts

    return {
        "configs": combinations(
            block_m=(6, 24, 96),
            block_n=(64, 128, 256, 512),
            block_k=(128, 1024),
            copy_x=(0, 1),
            prefetch=(0, 1),
        ),
        "inputs": inputs,
        "run": lambda x, packed, *rest, **config: grouped_gemm(x, packed, rest[-1], Tile(**config)),
        "reference": lambda x, packed, *rest: problems.grouped_reference(*rest),
        "vendor": {"torch.mm per expert": lambda x, packed, *rest: problems.grouped_by_library(*rest)},
    }


def _attention() -> dict[str, Any]:
    def run(q: Any, k: Any, v: Any, causal: bool, mask: Any, block_m: int) -> Any:
        _, heads, seq_q, head_dim = q.shape
        diagonal = k.shape[2] - seq_q  # the mask ends at the last key, as decoding with a cache needs
        merged = attention(q, k, v, None, heads, k.shape[1], head_dim**-0.5, causal, diagonal, block_m)
        return merged.view(len(q), seq_q, heads, head_dim).transpose(1, 2)

    return {
        "configs": combinations(block_m=(12, 24, 48, 96, 192, 384, 1536)),
        "inputs": problems.attention_inputs,
        "run": run,
        "reference": problems.attention_reference,
        "vendor": {"torch sdpa": problems.attention_by_library},
    }
