"""Kernels for activation(conv2d(x) + bias + residual)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from wavescope.kernels.cpu.elements import FP32, NAMES
from wavescope.kernels.cpu.gemm import PackedWeight
from wavescope.kernels.cpu.operators import im2col, winograd
from wavescope.variants.adapters import onednn
from wavescope.variants.runtime.operators.pointwise import finish


def vendor(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    **window: Any,
) -> Tensor:
    return finish(torch.conv2d(x, weight, bias, **window), residual, activation)


def channels_last(x: Tensor, *operands: Any, **params: Any) -> Tensor:
    return vendor(_channels_last(x), *operands, **params)


def on_onednn(
    x: Tensor, filters: onednn.Filters, bias: Tensor | None, residual: Tensor | None, activation: str | None
) -> Tensor:
    fused = activation if residual is None else None
    out = onednn.conv(_channels_last(x), filters, bias, fused)
    return finish(out, residual, None if fused else activation)


def as_gemm(
    x: Tensor, filters: PackedWeight, *rest: Any, precision: str | None = None, **params: Any
) -> Tensor:
    return im2col.conv(x, filters.read_as(NAMES[precision]) if precision else filters, *rest, **params)


def _pack_patches(weight: Tensor, bias: Tensor | None, precision: str = str(FP32)) -> PackedWeight:
    return im2col.pack_filters(weight, bias, NAMES[precision])


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


KERNELS: dict[str, Callable[..., Any]] = {
    "conv.vendor": vendor,
    "conv.channels_last": channels_last,
    "conv.onednn": on_onednn,
    "conv.gemm": as_gemm,
    "conv.winograd": winograd.conv,
    "pack.channels_last": _channels_last,
    "pack.conv_onednn": onednn.Filters,
    "pack.patches": _pack_patches,
    "pack.winograd": winograd.pack_filters,
}
