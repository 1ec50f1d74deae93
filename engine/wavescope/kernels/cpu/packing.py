"""Weights rounded and laid out as the GEMM streams them.

A packed weight is [group][panel][span][word along k][column]. A word is 32 bits, and holds one, two or four
neighbours along k. A span is the run of k that shares a scale, and starts with the panel's scales, in bf16.
"""

import sys
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.elements import FP32, Precision
from wavescope.kernels.cpu.slabs import Slabs
from wavescope.kernels.operands import OperandError, describe

MAX_INTEGER_DEPTH = 1 << 16  # a longer sum of int8 products could overflow 32 bits
# By Cauchy-Schwarz, rows of these Euclidean norms cannot overflow a 32-bit sum, even after rounding.
INT16_WEIGHT_NORM, INT16_ACTIVATION_NORM = 65_000.0, 32_000.0
_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "int16": torch.int16, "int8": torch.int8}
_CHUNK_WEIGHTS = 1 << 18  # rounded at a time, so that the temporaries stay in cache
_MARGIN_WORDS = 16  # the kernel reads a few bytes past each end, and ignores them
_MIN_SLAB_SHARE = 64 << 10
_SLABS = Slabs()


@dataclass(frozen=True, slots=True)
class PackedWeight:
    """A weight in panels of columns, as the kernel streams it. Made by `pack`."""

    panels: Tensor
    bias: Tensor
    groups: int
    n: int
    k: int
    vectors: jit.Vectors
    precision: Precision = FP32

    @property
    def nbytes(self) -> int:
        return self.panels.nbytes + self.bias.nbytes

    def read_as(self, precision: Precision) -> "PackedWeight":
        """The same memory, for activations of another type."""
        if precision.storage != self.precision.storage:
            raise OperandError(f"Weights packed as {self.precision.storage} cannot be read as {precision}.")
        return self if precision == self.precision else replace(self, precision=precision)


def pack(
    weight: Tensor,
    bias: Tensor | None = None,
    vectors: jit.Vectors | None = None,
    precision: Precision = FP32,
) -> PackedWeight:
    """Pack a weight of shape [n, k], as `nn.Linear` holds it, or [groups, n, k]. The bias is [..., n]."""
    floats = weight.dtype in (torch.float32, torch.bfloat16)
    if weight.dim() not in (2, 3) or not weight.numel() or not floats or not weight.is_cpu:
        raise OperandError(
            f"The weight must be fp32 or bf16 on the CPU, [n, k] or [groups, n, k]; got {describe(weight)}."
        )
    vectors = vectors or jit.host().vectors
    n, k = weight.shape[-2:]
    if precision.scaled and k > MAX_INTEGER_DEPTH:
        raise OperandError(f"{precision.weights} weights take k up to {MAX_INTEGER_DEPTH:,}, not {k:,}.")
    stacked = weight.detach().reshape(-1, n, k)
    width = vectors.panel
    count = -(-n // width)
    panels = _allocate(len(stacked), count, precision.column_bytes(k) * width // 4)
    step = -(-_CHUNK_WEIGHTS // (k * width))
    for matrix, own in zip(stacked, panels, strict=True):
        for rows, target in zip(matrix.split(step * width), own.split(step), strict=True):
            _fill(target, rows, width, precision)
    padded_bias = torch.zeros(len(stacked), count * width, dtype=torch.float32, device=weight.device)
    if bias is not None:
        padded_bias[:, :n] = bias.detach()
    return PackedWeight(panels, padded_bias, len(stacked), n, k, vectors, precision)


def rounded(rows: Tensor, precision: Precision) -> tuple[Tensor, Tensor | None]:
    """Rows [n, k] as values [n, spans, span], with k padded by zeros, and the bf16 scale of each span."""
    if padding := -rows.shape[1] % precision.depth_unit:
        rows = torch.nn.functional.pad(rows, (0, padding))
    spans = rows.contiguous().view(len(rows), -1, precision.group or rows.shape[1])
    if not precision.scaled:
        return spans.to(_TYPES[precision.weights]), None
    spans = spans.float()
    peak = spans.abs().amax(-1, keepdim=True).clamp_(min=1e-30)
    least = peak / torch.iinfo(_TYPES[precision.weights]).max
    if precision.weights == "int16":
        least = least.maximum((spans / peak).norm(dim=-1, keepdim=True) * (peak / INT16_WEIGHT_NORM))
    # Rounded up to bf16 before it is used, so that the scale's own rounding adds no error.
    scales = (
        ((least.view(torch.int32) + 0xFFFF) & -0x10000).view(torch.float32).where(least.isfinite(), least)
    )
    return (spans / scales).round_().to(_TYPES[precision.weights]), scales[..., 0].bfloat16()


def _fill(panels: Tensor, rows: Tensor, width: int, precision: Precision) -> None:
    if padding := -len(rows) % width:
        rows = torch.nn.functional.pad(rows, (0, 0, 0, padding))
    values, scales = rounded(rows, precision)
    words = values.flatten().view(torch.int32).view(len(panels), width, values.shape[1], -1)
    spans = panels.view(len(panels), values.shape[1], -1)
    header = 0 if scales is None else width // 2
    torch.unflatten(spans[..., header:], -1, (-1, width)).copy_(words.permute(0, 2, 3, 1))
    if scales is not None:
        spans[..., :header].view(torch.bfloat16).copy_(scales.view(len(panels), width, -1).mT)


def _allocate(groups: int, panels: int, panel_words: int) -> Tensor:
    words = groups * panels * panel_words + 2 * _MARGIN_WORDS
    on_slab = sys.platform == "linux" and words * 4 >= _MIN_SLAB_SHARE
    memory = _SLABS.take(words) if on_slab else torch.empty(words, dtype=torch.int32, device="cpu")
    return memory[_MARGIN_WORDS:-_MARGIN_WORDS].view(groups, panels, panel_words)
