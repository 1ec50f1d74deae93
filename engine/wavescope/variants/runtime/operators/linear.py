"""Kernels for activation(x W^T + bias + residual)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from wavescope.kernels.cpu.gemm import PackedWeight, gemm, pack
from wavescope.variants.runtime.operators.pointwise import finish
from wavescope.variants.runtime.tile_picker import TilePicker

ONEDNN_EPILOGUES: dict[str | None, tuple[str, list[float], str]] = {
    None: ("none", [], ""),
    "relu": ("relu", [], ""),
    "gelu": ("gelu", [], "none"),
    "gelu_tanh": ("gelu", [], "tanh"),
    "silu": ("swish", [], ""),
}


def vendor(
    x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str | None
) -> Tensor:
    return finish(functional.linear(x, weight, bias), residual, activation)


def swapped(
    x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str | None
) -> Tensor:
    columns = x.reshape(-1, x.shape[-1]).T
    product = weight @ columns if bias is None else torch.addmm(bias[:, None], weight, columns)
    return finish(product.T.contiguous().view(*x.shape[:-1], len(weight)), residual, activation)


def onednn(
    x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str | None
) -> Tensor:
    fused = activation if residual is None else None
    out = torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, *ONEDNN_EPILOGUES[fused])
    return finish(out, residual, None if fused else activation)


def packed(x: Tensor, weight: PackedWeight, residual: Tensor | None, activation: str | None) -> Tensor:
    return gemm(x, weight, None, activation, residual)


def tuned(
    x: Tensor, weight: PackedWeight, residual: Tensor | None, activation: str | None, pick: TilePicker
) -> Tensor:
    return gemm(x, weight, pick(x.numel() // weight.k, weight.n, weight.k), activation, residual)


def triton(
    x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str | None
) -> Tensor:
    from wavescope.kernels.gpu.gemm import linear  # not every platform has Triton

    if residual is None:
        return linear(x, weight, bias, activation)
    return finish(linear(x, weight, bias), residual, activation)


def _pack_onednn(weight: Tensor) -> Any:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), None)


KERNELS: dict[str, Callable[..., Any]] = {
    "linear.vendor": vendor,
    "linear.swapped": swapped,
    "linear.onednn": onednn,
    "linear.packed": packed,
    "linear.tuned": tuned,
    "linear.triton": triton,
    "pack.linear_onednn": _pack_onednn,
    "pack.linear": pack,
}
