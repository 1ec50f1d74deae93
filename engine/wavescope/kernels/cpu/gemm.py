"""Packed fp32 GEMM on torch tensors: dense, batched and grouped. Inference only; no gradients."""

import functools
import itertools
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from wavescope.kernels.cpu import gemm_code
from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.codegen.register_tile import ROWS
from wavescope.kernels.cpu.codegen.vector_math import ACTIVATIONS
from wavescope.kernels.cpu.threads import launch
from wavescope.kernels.operands import OperandError, describe

ACTIVATION_NUMBERS = {name: number for number, name in enumerate([None, *ACTIVATIONS])}
_WORTH_THREADS = 1 << 18  # multiply-adds; below this, waking a second core costs more than it saves


class Tile(NamedTuple):
    """How a GEMM is cut up. `block_n` must be a multiple of `panel_width()`."""

    block_m: int
    block_n: int
    block_k: int
    copy_x: int = 0  # 1: copy each block of x to a compact buffer first
    prefetch: int = 1  # 1: fetch the next panel of weights while multiplying this one


@dataclass(frozen=True, slots=True)
class PackedWeight:
    """A weight in panels of columns, as the kernel streams it. Made by `pack`."""

    panels: Tensor
    bias: Tensor
    groups: int
    n: int
    k: int
    vectors: jit.Vectors

    @property
    def nbytes(self) -> int:
        return self.panels.nbytes + self.bias.nbytes


def panel_width() -> int:
    """16 columns with AVX2 or NEON, 64 with AVX-512."""
    return jit.host().vectors.panel


def pack(weight: Tensor, bias: Tensor | None = None, vectors: jit.Vectors | None = None) -> PackedWeight:
    """Pack a weight of shape [n, k], as `nn.Linear` holds it, or [groups, n, k]. The bias is [..., n]."""
    if (
        weight.dim() not in (2, 3)
        or weight.numel() == 0
        or weight.dtype != torch.float32
        or not weight.is_cpu
    ):
        raise OperandError(
            f"The weight must be fp32 on the CPU, [n, k] or [groups, n, k]; got {describe(weight)}."
        )
    vectors = vectors or jit.host().vectors
    n, k = weight.shape[-2:]
    stacked = weight.detach().reshape(-1, n, k)
    groups, padding = len(stacked), -n % vectors.panel
    if padding:
        stacked = torch.nn.functional.pad(stacked, (0, 0, 0, padding))
    panels = stacked.reshape(groups, -1, vectors.panel, k).transpose(2, 3)
    padded_bias = weight.new_zeros(groups, n + padding)
    if bias is not None:
        padded_bias[:, :n] = bias.detach()
    return PackedWeight(
        panels.clone(memory_format=torch.contiguous_format), padded_bias, groups, n, k, vectors
    )


@functools.lru_cache(maxsize=4096)
def default_tile(m: int, n: int, k: int, threads: int, groups: int = 1, panel: int | None = None) -> Tile:
    """A tile for an untuned shape: a block of x that stays in L2, and equal shares for the threads."""
    panel = panel or panel_width()
    block_k = k if m <= 4 * ROWS else _even_share(k, 768, 4)
    block_m = _even_share(m, max(ROWS, 49152 // block_k), ROWS)
    row_tiles = groups * -(-m // block_m)
    # Several tiles a thread, where the work allows, so that a late or slow core delays nobody.
    wanted = 1 if threads == 1 else threads * min(8, max(1, groups * m * n * k // (threads << 22)))
    column_tiles = max(-(-wanted // row_tiles), -(-n // 1024) if block_k < k else 1)
    while row_tiles * column_tiles % threads and row_tiles * column_tiles < 8 * threads:
        column_tiles += 1
    block_n = -(-n // (column_tiles * panel)) * panel
    return Tile(block_m, block_n, block_k, copy_x=int(k % 1024 == 0 and m > ROWS and block_n >= 128))


def gemm(
    x: Tensor,
    weight: PackedWeight,
    tile: Tile | None = None,
    activation: str | None = None,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """activation(x @ weight.T + bias + residual), for x of shape [..., k].

    With a weight of several groups, x is [groups, ..., k] and each group meets its own weight.
    `activation` is None, "relu", "gelu", "gelu_tanh" or "silu". `out` may be `residual`, but not `x`.
    """
    shape = x.shape
    if not shape or shape[-1] != weight.k or (weight.groups > 1 and shape[:-1][:1] != (weight.groups,)):
        raise OperandError(
            f"x is {describe(x)}, but the weight has k={weight.k} in {weight.groups} group(s)."
        )
    result_shape = (*shape[:-1], weight.n)
    if out is None:
        out = x.new_empty(result_shape)
    elif out.shape != result_shape or not out.is_contiguous() or out.dtype != torch.float32 or not out.is_cpu:
        raise OperandError(
            f"out must be contiguous fp32 on the CPU, {list(result_shape)}; got {describe(out)}."
        )
    if residual is not None:
        residual = dense(residual if residual.shape == result_shape else residual.expand(result_shape))
    _run(dense(x), weight, out, x.numel() // (weight.k * weight.groups), tile, activation, residual, 0)
    return out


def grouped_gemm(x: Tensor, weight: PackedWeight, counts: Sequence[int], tile: Tile | None = None) -> Tensor:
    """Rows of x, sorted by expert, times their expert's weight. Expert e has `counts[e]` rows, maybe none."""
    if len(counts) != weight.groups or min(counts) < 0 or x.shape != (sum(counts), weight.k):
        raise OperandError(
            f"Expected {weight.groups} row counts, none negative, and x of shape [their sum, {weight.k}]; "
            f"got {len(counts)} counts that sum to {sum(counts)}, and x is {describe(x)}."
        )
    ends = array("q", itertools.accumulate(counts))
    out = x.new_empty((len(x), weight.n))
    _run(dense(x), weight, out, max(counts), tile, None, None, ends.buffer_info()[0])
    return out


def dense(tensor: Tensor) -> Tensor:
    """The tensor as contiguous fp32 memory, which is all that generated code can read."""
    if tensor.dtype != torch.float32 or not tensor.is_cpu:
        raise OperandError(f"CPU kernels take fp32 tensors on the CPU; got {describe(tensor)}.")
    return tensor.contiguous()


def _run(
    x: Tensor,
    weight: PackedWeight,
    out: Tensor,
    m: int,
    tile: Tile | None,
    activation: str | None,
    residual: Tensor | None,
    ends: int,
) -> None:
    if m:
        pointers = (x.data_ptr(), 0 if residual is None else residual.data_ptr(), out.data_ptr(), ends)
        arguments, threads = plan_launch(pointers, weight, m, tile, activation)
        launch(jit.load(gemm_code.generate, weight.vectors), arguments, threads)


def plan_launch(
    pointers: tuple[int, int, int, int],
    weight: PackedWeight,
    m: int,
    tile: Tile | None,
    activation: str | None,
) -> tuple[tuple[int, ...], int]:
    """The worker's arguments and its threads. `pointers` are x, the residual, the result and the row ends."""
    groups, n, k, vectors = weight.groups, weight.n, weight.k, weight.vectors
    threads = torch.get_num_threads() if groups * (m + 4) * n * k >= _WORTH_THREADS else 1
    if tile is None:
        tile = default_tile(m, n, k, threads, groups, vectors.panel)
    elif tile.block_n % vectors.panel or not 0 < min(tile[:3]) <= max(tile[:3]) < 1 << 31:
        raise OperandError(f"{tile}: blocks must be positive, and block_n a multiple of {vectors.panel}.")
    if activation not in ACTIVATION_NUMBERS:
        raise OperandError(f"Unknown activation {activation!r}; choose from {', '.join(ACTIVATIONS)}.")
    operands = (pointers[0], weight.panels.data_ptr(), weight.bias.data_ptr(), *pointers[1:])
    return (*operands, groups, m, n, k, k, n, ACTIVATION_NUMBERS[activation], *tile), threads


def _even_share(size: int, limit: int, multiple: int) -> int:
    """The block, at most about `limit`, that cuts `size` into equal parts."""
    parts = -(-size // limit)
    return -(-size // (parts * multiple)) * multiple
