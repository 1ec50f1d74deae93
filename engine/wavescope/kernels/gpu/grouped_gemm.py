"""Grouped GEMM in Triton, for mixtures of experts: each expert has its own weight and number of rows."""

import triton
import triton.language as tl
from torch import Tensor

from wavescope.kernels.gpu.gemm import FUSED, dot, on_gpu_of, swizzle
from wavescope.kernels.operands import OperandError, check_alike, describe


@triton.jit(do_not_specialize=["m", "experts"])  # type: ignore[untyped-decorator]
def grouped_gemm_kernel(
    x: tl.tensor, weight: tl.tensor, counts: tl.tensor, out: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor, experts: tl.tensor, slots: tl.constexpr,
    block_m: tl.constexpr, block_n: tl.constexpr, block_k: tl.constexpr, group_m: tl.constexpr,
) -> None:  # fmt: skip
    each = tl.arange(0, slots)
    sizes = tl.load(counts + each, each < experts, 0).to(tl.int32)
    tiles = tl.cdiv(sizes, block_m)
    row_tiles, column_tiles = tl.sum(tiles), tl.cdiv(n, block_n)
    if tl.program_id(0) >= row_tiles * column_tiles:
        return
    row, column = swizzle(tl.program_id(0), row_tiles, column_tiles, group_m)
    earlier = tl.cumsum(tiles) <= row
    expert = tl.sum(earlier.to(tl.int64))
    first = tl.sum(tl.where(earlier, sizes - tiles * block_m, 0)) + row * block_m
    end = tl.minimum(tl.sum(tl.where(each <= expert, sizes, 0)), m)
    rows = first.to(tl.int64) + tl.arange(0, block_m)
    columns = column * block_n + tl.arange(0, block_n)
    depths = tl.arange(0, block_k)
    x += rows[:, None] * k + depths[None, :]
    weight += (expert * n + columns[None, :]) * k + depths[:, None]
    total = tl.zeros((block_m, block_n), tl.float32)
    for start in range(0, k, block_k):
        inside = depths < k - start
        left = tl.load(x + start, (rows < end)[:, None] & inside[None, :], 0.0)
        right = tl.load(weight + start, inside[:, None] & (columns < n)[None, :], 0.0)
        total = dot(left, right, total)
    tl.store(
        out + rows[:, None] * n + columns[None, :], total, (rows < end)[:, None] & (columns < n)[None, :]
    )


def grouped_gemm(
    x: Tensor,
    weight: Tensor,
    counts: Tensor,
    *,
    block_m: int = 64,
    block_n: int = 64,
    block_k: int = 32,
    group_m: int = 1,
    **options: int,
) -> Tensor:
    """Rows of x [rows, k], sorted by expert, times weight [experts, n, k]. Expert e has `counts[e]` rows.

    The counts stay on the device, so nothing waits for the router. The grid therefore covers the
    worst routing, and blocks beyond the real one return at once.
    """
    check_alike(x, weight)
    if x.dim() != 2 or weight.dim() != 3 or x.shape[1] != weight.shape[2] or counts.shape != weight.shape[:1]:
        raise OperandError(
            "A grouped GEMM takes x [rows, k], weight [experts, n, k] and counts [experts]; "
            f"got {describe(x)}, {describe(weight)} and {describe(counts)}."
        )
    m = len(x)
    experts, n, k = weight.shape
    out = x.new_empty((m, n))
    row_tiles = min(m, (m + experts * (block_m - 1)) // block_m)
    operands = (x.contiguous(), weight.contiguous(), counts.contiguous(), out, m, n, k, experts)
    slots = max(256, triton.next_power_of_2(experts))  # one binary for all usual numbers of experts
    grid = (row_tiles * triton.cdiv(n, block_n),)
    with on_gpu_of(x):
        grouped_gemm_kernel[grid](*operands, slots, block_m, block_n, block_k, group_m, **FUSED | options)
    return out
