"""Kernels for activation(x W^T + bias + residual), and for rows of W."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from wavescope.kernels.cpu.elements import FP32, NAMES
from wavescope.kernels.cpu.gemm import PackedWeight, gemm, pack
from wavescope.kernels.cpu.operators.embedding import gather
from wavescope.variants.adapters import onednn
from wavescope.variants.runtime.operators.pointwise import finish
from wavescope.variants.runtime.tile_picker import TilePicker
from wavescope.variants.triton_tiles import TRITON_TILES, TritonTile


def vendor(
    x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str | None
) -> Tensor:
    return finish(functional.linear(x, weight, bias), residual, activation)


def in_bf16(
    x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str | None
) -> Tensor:
    """As the bf16 model itself computes it."""
    product = functional.linear(x.bfloat16(), weight, None if bias is None else bias.bfloat16())
    return finish(product.float(), residual, activation)


def swapped(
    x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str | None
) -> Tensor:
    columns = x.reshape(-1, x.shape[-1]).T
    product = weight @ columns if bias is None else torch.addmm(bias[:, None], weight, columns)
    return finish(product.T.contiguous().view(*x.shape[:-1], len(weight)), residual, activation)


def on_onednn(
    x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str | None
) -> Tensor:
    fused = activation if residual is None else None
    return finish(onednn.linear(x, weight, bias, fused), residual, None if fused else activation)


def packed(
    x: Tensor,
    weight: PackedWeight,
    residual: Tensor | None,
    activation: str | None,
    precision: str | None = None,
    pick: TilePicker | None = None,
) -> Tensor:
    weight = weight.read_as(NAMES[precision]) if precision else weight
    tile = pick(x.numel() // weight.k, weight.n, weight.k, weight.precision) if pick else None
    return gemm(x, weight, tile, activation, residual)


def triton(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    tile: TritonTile,
) -> Tensor:
    from wavescope.kernels.gpu.gemm import linear  # not every platform has Triton

    fused = activation if residual is None else None
    out = linear(x, weight, bias, fused, tile.config(x.element_size()))
    return finish(out, residual, None if fused else activation)


KERNELS: dict[str, Callable[..., Any]] = {
    "linear.vendor": vendor,
    "linear.bf16": in_bf16,
    "linear.swapped": swapped,
    "linear.onednn": on_onednn,
    "linear.packed": packed,
    "linear.tuned": packed,
    **{f"linear.{name}": partial(triton, tile=tile) for name, tile in TRITON_TILES.items()},
    "embedding.vendor": lambda ids, table: functional.embedding(ids, table).float(),
    "embedding.gather": gather,
    "pack.linear_onednn": onednn.pack_linear,
    "pack.linear": lambda weight, bias, precision=str(FP32): pack(weight, bias, None, NAMES[precision]),
}
