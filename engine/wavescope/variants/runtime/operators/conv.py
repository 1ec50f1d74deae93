"""Kernels for activation(conv2d(x) + bias + residual)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from wavescope.kernels.cpu.operators import im2col, winograd
from wavescope.kernels.cpu.operators.images import Pair
from wavescope.variants.runtime.operators.linear import ONEDNN_EPILOGUES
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


class OneDnnFilters:
    """Filters in the layout that oneDNN wants for each input size.

    Given another layout, it reorders them slowly at every call. Nearly all sizes share one.
    """

    def __init__(self, weight: Tensor, stride: Pair, padding: Pair, dilation: Pair, groups: int) -> None:
        self.window = (padding, stride, dilation, groups)
        self._weight, self._shape = weight, weight.shape
        self._by_layout: dict[bytes, Tensor] = {}
        self._by_size: dict[torch.Size, Tensor] = {}

    def for_size(self, size: torch.Size) -> Tensor:
        if size not in self._by_size:
            plain = self._weight.to_dense().reshape(self._shape).contiguous()
            packed = torch.ops.mkldnn._reorder_convolution_weight(plain, *self.window, list(size))
            layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            # The packed copy also stands in for the plain one, which can then be freed.
            self._weight = self._by_size[size] = self._by_layout.setdefault(layout, packed)
        return self._by_size[size]


def onednn(
    x: Tensor, filters: OneDnnFilters, bias: Tensor | None, residual: Tensor | None, activation: str | None
) -> Tensor:
    fused = activation if residual is None else None
    out = torch.ops.mkldnn._convolution_pointwise.default(
        _channels_last(x), filters.for_size(x.shape), bias, *filters.window, *ONEDNN_EPILOGUES[fused]
    )
    return finish(out, residual, None if fused else activation)


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


KERNELS: dict[str, Callable[..., Any]] = {
    "conv.vendor": vendor,
    "conv.channels_last": channels_last,
    "conv.onednn": onednn,
    "conv.gemm": im2col.conv,
    "conv.winograd": winograd.conv,
    "pack.channels_last": _channels_last,
    "pack.conv_onednn": OneDnnFilters,
    "pack.patches": im2col.pack_filters,
    "pack.winograd": winograd.pack_filters,
}
