"""Packed GEMM on torch tensors: dense, batched and grouped. Inference only; no gradients."""

import functools
import itertools
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from wavescope.kernels.cpu import gemm_code
from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.codegen.register_tile import ROWS, UNROLL
from wavescope.kernels.cpu.codegen.vector_math import ACTIVATIONS
from wavescope.kernels.cpu.elements import BYTES, FP32, Precision
from wavescope.kernels.cpu.launching import address, allocate, packed_address, start_team
from wavescope.kernels.cpu.packing import PackedWeight, pack
from wavescope.kernels.operands import OperandError, describe

__all__ = ["ACTIVATION_NUMBERS", "PackedWeight", "Tile", "gemm", "grouped_gemm", "pack", "panel_width"]

ACTIVATION_NUMBERS = {name: number for number, name in enumerate([None, *ACTIVATIONS])}
_MIN_PARALLEL_FMAS = 1 << 18  # below this, waking a second core costs more than it saves
_WEIGHT_READ_ROWS = 4  # reading the weight takes about as long as multiplying this many rows by it
_FEW_ROWS = 4 * ROWS  # these stay in cache at any depth, so k is not cut
_MAX_BLOCK_K = 768  # so that a panel of weights stays in cache while the rows pass
_MAX_BLOCK_N = 1024  # so that a tile's partial sums stay in cache between blocks of k
_L2_FLOATS = 48 << 10  # of x; the rest of L2 is left to the weights and the result
_MAX_TILES_PER_THREAD = 8  # several, so that a late or slow core delays nobody
_MIN_TILE_FMAS = 1 << 22  # cutting finer than this only reads x more often
_ALIASING_STRIDE = 1024  # floats; rows this far apart fall in the same cache sets
_MIN_COPY_COLUMNS = 128  # a narrower tile reads x too few times to repay a copy


class Tile(NamedTuple):
    """How a GEMM is cut up. `block_n` must be a multiple of `panel_width()`."""

    block_m: int
    block_n: int
    block_k: int
    copy_x: int = 0  # 1: copy each block of x to a compact buffer first
    prefetch: int = 1  # 1: fetch the next panel of weights while multiplying this one


def panel_width() -> int:
    """16 columns with AVX2 or NEON, 64 with AVX-512."""
    return jit.host().vectors.panel


@functools.lru_cache(maxsize=4096)
def default_tile(
    m: int,
    n: int,
    k: int,
    threads: int,
    groups: int = 1,
    panel: int | None = None,
    precision: Precision = FP32,
) -> Tile:
    """A tile for an untuned shape: a block of x that stays in L2, and equal shares for the threads."""
    panel = panel or panel_width()
    per_word = 2 if BYTES[precision.activations] < 4 else 1
    block_k = k if m <= _FEW_ROWS else _even_share(k, _MAX_BLOCK_K * per_word, UNROLL)
    block_m = _even_share(m, max(ROWS, _L2_FLOATS * per_word // block_k), ROWS)
    row_tiles = groups * -(-m // block_m)
    per_thread = min(_MAX_TILES_PER_THREAD, max(1, groups * m * n * k // (threads * _MIN_TILE_FMAS)))
    wanted = 1 if threads == 1 else threads * per_thread
    column_tiles = max(-(-wanted // row_tiles), -(-n // _MAX_BLOCK_N) if block_k < k else 1)
    while row_tiles * column_tiles % threads and row_tiles * column_tiles < _MAX_TILES_PER_THREAD * threads:
        column_tiles += 1
    block_n = -(-n // (column_tiles * panel)) * panel
    copy_x = k % _ALIASING_STRIDE == 0 and m > ROWS and block_n >= _MIN_COPY_COLUMNS
    return Tile(block_m, block_n, block_k, int(copy_x))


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
    `activation` is None, "relu", "gelu", "gelu_tanh" or "silu". x is fp32, and is rounded as the weight's
    precision says. `out` may be `residual`, but not `x`.
    """
    shape = x.shape
    if not shape or shape[-1] != weight.k or (weight.groups > 1 and shape[:-1][:1] != (weight.groups,)):
        raise OperandError(
            f"x is {describe(x)}, but the weight has k={weight.k} in {weight.groups} group(s)."
        )
    result_shape = (*shape[:-1], weight.n)
    if out is None:
        out = allocate(x, result_shape)
    elif out.shape != result_shape or not out.is_contiguous():
        raise OperandError(f"out must be contiguous, {list(result_shape)}; got {describe(out)}.")
    residual = None if residual is None else residual.expand(result_shape).contiguous()
    _run(x.contiguous(), weight, out, x.numel() // (weight.k * weight.groups), tile, activation, residual, 0)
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
    _run(x.contiguous(), weight, out, max(counts), tile, None, None, ends.buffer_info()[0])
    return out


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
    packed = map(packed_address, (weight.panels, weight.bias))
    pointers = (address(x), *packed, address(residual), address(out))
    if not m:
        return
    groups, n, k, vectors = weight.groups, weight.n, weight.k, weight.vectors
    threads = torch.get_num_threads() if groups * (m + _WEIGHT_READ_ROWS) * n * k >= _MIN_PARALLEL_FMAS else 1
    if tile is None:
        tile = default_tile(m, n, k, threads, groups, vectors.panel, weight.precision)
    elif tile.block_n % vectors.panel or not 0 < min(tile[:3]) <= max(tile[:3]) < 1 << 31:
        raise OperandError(f"{tile}: blocks must be positive, and block_n a multiple of {vectors.panel}.")
    if activation not in ACTIVATION_NUMBERS:
        raise OperandError(f"Unknown activation {activation!r}; choose from {', '.join(ACTIVATIONS)}.")
    arguments = (*pointers, ends, groups, m, n, k, k, n, ACTIVATION_NUMBERS[activation], *tile)
    start_team(jit.load(gemm_code.generate, vectors, weight.precision), arguments, threads)


def _even_share(size: int, limit: int, multiple: int) -> int:
    """The block, at most about `limit`, that cuts `size` into equal parts."""
    parts = -(-size // limit)
    return -(-size // (parts * multiple)) * multiple
