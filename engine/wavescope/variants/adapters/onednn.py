"""oneDNN's kernels on packed weights, through the operators that Inductor uses."""

from typing import Any

import torch
from torch import Tensor

Pair = tuple[int, int]

_EPILOGUES: dict[str | None, tuple[str, list[float], str]] = {
    None: ("none", [], ""),
    "relu": ("relu", [], ""),
    "gelu": ("gelu", [], "none"),
    "gelu_tanh": ("gelu", [], "tanh"),
    "silu": ("swish", [], ""),
}


def pack_linear(weight: Tensor) -> Any:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), None)


def linear(x: Tensor, packed: Tensor, bias: Tensor | None, activation: str | None) -> Any:
    return torch.ops.mkldnn._linear_pointwise.default(x, packed, bias, *_EPILOGUES[activation])


class Filters:
    """Filters in the layout that oneDNN wants for each input size.

    Given another layout, it reorders them slowly at every call. Nearly all sizes share one.
    """

    def __init__(self, weight: Tensor, stride: Pair, padding: Pair, dilation: Pair, groups: int) -> None:
        self.window = (padding, stride, dilation, groups)
        self._weight = weight
        self._shape = weight.shape
        self._by_layout: dict[bytes, Tensor] = {}
        self._by_size: dict[torch.Size, Tensor] = {}

    def for_size(self, size: torch.Size) -> Tensor:
        if size not in self._by_size:
            plain = self._weight.to_dense().reshape(self._shape).contiguous()
            packed = torch.ops.mkldnn._reorder_convolution_weight(plain, *self.window, list(size))
            layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            # The packed copy also replaces the plain one, which can then be freed.
            self._weight = self._by_size[size] = self._by_layout.setdefault(layout, packed)
        return self._by_size[size]


def conv(x: Tensor, filters: Filters, bias: Tensor | None, activation: str | None) -> Any:
    operands = (x, filters.for_size(x.shape), bias)
    return torch.ops.mkldnn._convolution_pointwise.default(
        *operands, *filters.window, *_EPILOGUES[activation]
    )
