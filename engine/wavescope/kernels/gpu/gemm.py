"""Dense GEMM in Triton: batched, any strides, split along k if asked, with a linear layer's epilogue."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import target_info

from wavescope.kernels.operands import OperandError, check_alike, describe

ACTIVATIONS = (None, "relu", "gelu", "gelu_tanh", "silu")
FUSED = {"enable_fp_fusion": True}  # stated, because Triton's default differs between releases


@triton.jit  # type: ignore[untyped-decorator]
def swizzle(index: tl.tensor, rows: tl.tensor, columns: tl.tensor, group_m: tl.constexpr) -> tl.tensor:
    """A tile's row and column. Tiles go down bands of `group_m` rows, so that neighbours share L2."""
    band = index // (group_m * columns)
    height = tl.minimum(rows - band * group_m, group_m)
    within = index % (group_m * columns)
    return band * group_m + within % height, within // height


@triton.jit  # type: ignore[untyped-decorator]
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor) -> tl.tensor:
    """a @ b + total on the matrix units, without losing the precision of fp32 operands.

    NVIDIA's take fp32 only as TF32, so each operand is split in a high and a low part and three products are
    summed. AMD's take it as it is.
    """
    if a.dtype == tl.float32 and target_info.cuda_capability_geq(8, 0):
        total = tl.dot(a, b, total, input_precision="tf32x3")
    else:
        total = tl.dot(a, b, total, input_precision="ieee")
    return total


@triton.jit  # type: ignore[untyped-decorator]
def _activate(x: tl.tensor, activation: tl.constexpr) -> tl.tensor:
    if activation == "relu":
        x = tl.where(x < 0, 0.0, x)
    elif activation == "gelu":
        x = 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))
    elif activation == "gelu_tanh":
        x = x * tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))
    elif activation == "silu":
        x = x * tl.sigmoid(x)
    return x


# One binary serves every m, so a timing at m = 128 also speaks for m = 127.
@triton.jit(do_not_specialize=["m"])  # type: ignore[untyped-decorator]
def gemm_kernel(
    a: tl.tensor, b: tl.tensor, bias: tl.tensor, out: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor,
    a_batch: tl.tensor, a_row: tl.tensor, a_column: tl.tensor,
    b_batch: tl.tensor, b_row: tl.tensor, b_column: tl.tensor,
    block_m: tl.constexpr, block_n: tl.constexpr, block_k: tl.constexpr,
    split_k: tl.constexpr, group_m: tl.constexpr, activation: tl.constexpr,
) -> None:  # fmt: skip
    row, column = swizzle(tl.program_id(0), tl.cdiv(m, block_m), tl.cdiv(n, block_n), group_m)
    batch = tl.program_id(1).to(tl.int64)
    part = tl.program_id(2)
    rows = row.to(tl.int64) * block_m + tl.arange(0, block_m)
    columns = column.to(tl.int64) * block_n + tl.arange(0, block_n)
    depths = part * block_k + tl.arange(0, block_k)
    a += batch * a_batch + rows[:, None] * a_row + depths[None, :] * a_column
    b += batch * b_batch + depths[:, None] * b_row + columns[None, :] * b_column
    total = tl.zeros((block_m, block_n), tl.float32)
    for start in range(0, k, block_k * split_k):
        inside = depths < k - start
        left = tl.load(a, (rows < m)[:, None] & inside[None, :], 0.0)
        right = tl.load(b, inside[:, None] & (columns < n)[None, :], 0.0)
        total = dot(left, right, total)
        a += block_k * split_k * a_column
        b += block_k * split_k * b_row
    if bias is not None:
        total += tl.load(bias + columns, columns < n, 0.0)[None, :]
    out += ((batch * split_k + part) * m + rows[:, None]) * n + columns[None, :]
    tl.store(out, _activate(total, activation), (rows < m)[:, None] & (columns < n)[None, :])


def on_gpu_of(operand: Tensor) -> AbstractContextManager[None]:
    """Triton launches on the current GPU, wherever the operands are."""
    return torch.cuda.device_of(operand)  # type: ignore[no-untyped-call]


def gemm(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    *,
    block_m: int = 64,
    block_n: int = 64,
    block_k: int = 32,
    split_k: int = 1,
    group_m: int = 8,
    **options: int,
) -> Tensor:
    """activation(a @ b + bias), for matrices or equal batches of them. `options` go to Triton."""
    check_alike(a, b)
    if a.dim() not in (2, 3) or b.shape[:-1] != (*a.shape[:-2], a.shape[-1]):
        raise OperandError(f"Cannot multiply {describe(a)} by {describe(b)}.")
    if activation not in ACTIVATIONS or (bias is not None and bias.shape != b.shape[-1:]):
        raise OperandError(
            f"The bias must have {b.shape[-1]} values, and the activation be in {ACTIVATIONS}."
        )
    if split_k > 1 and (bias is not None or activation):
        raise OperandError("split_k above 1 leaves partial sums, so it takes no bias or activation.")
    left, right = (a, b) if a.dim() == 3 else (a[None], b[None])
    batch, m, k = left.shape
    n = b.shape[-1]
    # Parts are summed afterwards, in fp32 and in a fixed order; atomics would give neither.
    parts = a.new_empty((batch, split_k, m, n), dtype=a.dtype if split_k == 1 else torch.float32)
    grid = (triton.cdiv(m, block_m) * triton.cdiv(n, block_n), batch, split_k)
    operands = (left, right, None if bias is None else bias.contiguous(), parts, m, n, k)
    blocks = (block_m, block_n, block_k, split_k, group_m)
    # Triton compiles again when a stride's alignment changes, as that of a lone matrix would with m.
    strides = [stride for x in (left, right) for stride in (x.stride(0) * (batch > 1), *x.stride()[1:])]
    with on_gpu_of(a):
        gemm_kernel[grid](*operands, *strides, *blocks, activation, **FUSED | options)
    return (parts if split_k == 1 else parts.sum(1).to(a.dtype)).view(*a.shape[:-1], n)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    config: Mapping[str, int] | None = None,
) -> Tensor:
    """activation(x @ weight.T + bias), for x of shape [..., k]."""
    rows = x.reshape(-1, x.shape[-1])
    return gemm(rows, weight.T, bias, activation, **config or {}).view(*x.shape[:-1], len(weight))
