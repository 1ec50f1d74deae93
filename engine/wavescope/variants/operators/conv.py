"""Kernels for activation(conv2d(x) + bias + residual)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from wavescope.kernels.ops import patches, winograd
from wavescope.kernels.ops.images import Pair
from wavescope.variants.operators.linear import ONEDNN_EPILOGUES
from wavescope.variants.operators.pointwise import finish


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


def onednn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Tensor:
    fused = activation if residual is None else None
    out = torch.ops.mkldnn._convolution_pointwise.default(
        _channels_last(x), weight, bias, padding, stride, dilation, groups, *ONEDNN_EPILOGUES[fused]
    )
    return finish(out, residual, None if fused else activation)


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _pack_onednn(weight: Tensor, stride: Pair, padding: Pair, dilation: Pair, groups: int) -> Any:
    # No input size is given: a weight packed for one size is reordered, slowly, at every call with another.
    return torch.ops.mkldnn._reorder_convolution_weight(
        weight.contiguous(), padding, stride, dilation, groups
    )


KERNELS: dict[str, Callable[..., Any]] = {
    "conv.vendor": vendor,
    "conv.channels_last": channels_last,
    "conv.onednn": onednn,
    "conv.gemm": patches.conv,
    "conv.winograd": winograd.conv,
    "pack.channels_last": _channels_last,
    "pack.conv_onednn": _pack_onednn,
    "pack.patches": patches.pack_filters,
    "pack.winograd": winograd.pack_filters,
}
