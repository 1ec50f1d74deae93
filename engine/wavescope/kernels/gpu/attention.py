"""FlashAttention's forward pass in Triton, causal or not, with grouped-query heads."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from wavescope.kernels.gpu.gemm import FUSED, dot, on_gpu_of
from wavescope.kernels.operands import check_alike, check_attention


@triton.jit  # type: ignore[untyped-decorator]
def _attend(
    total: tl.tensor, peak: tl.tensor, mass: tl.tensor, queries: tl.tensor, k: tl.tensor, v: tl.tensor,
    first: tl.tensor, end: tl.tensor, visible: tl.tensor, real: tl.tensor, scale: tl.tensor,
    dim: tl.constexpr, block_n: tl.constexpr, masked: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Fold keys [first, end) into the online softmax. Query i sees the keys below `visible[i]`."""
    for start in range(first, end, block_n):
        keys = start + tl.arange(0, block_n)
        present = (keys < end)[:, None] & real[None, :] if masked else real[None, :]
        scores = dot(queries, tl.load(k + start * dim, present, 0.0).T, None) * scale
        if masked:
            scores = tl.where(keys[None, :] < visible[:, None], scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - higher[:, None])
        decay = tl.exp2(peak - higher)
        values = tl.load(v + start * dim, present, 0.0)
        total = dot(weights.to(values.dtype), values, total * decay[:, None])
        mass = mass * decay + tl.sum(weights, 1)
        peak = higher
    return total, peak, mass


@triton.jit(do_not_specialize=["seq_q", "seq_kv", "group"])  # type: ignore[untyped-decorator]
def attention_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor,
    seq_q: tl.tensor, seq_kv: tl.tensor, group: tl.tensor, scale: tl.tensor,
    dim: tl.constexpr, padded_dim: tl.constexpr, causal: tl.constexpr,
    block_m: tl.constexpr, block_n: tl.constexpr,
) -> None:  # fmt: skip
    blocks = tl.cdiv(seq_q, block_m)
    head = (tl.program_id(0) // blocks).to(tl.int64)  # counted across the batch
    # Under a causal mask the last queries cost most; starting with them shortens the last wave.
    first = (blocks - 1 - tl.program_id(0) % blocks) * block_m
    rows, features = first + tl.arange(0, block_m), tl.arange(0, padded_dim)
    real = features < dim
    own = (head * seq_q + rows[:, None]) * dim + features[None, :]
    inside = (rows < seq_q)[:, None] & real[None, :]
    queries = tl.load(q + own, inside, 0.0)
    theirs = (head // group * seq_kv + tl.arange(0, block_n)[:, None]) * dim + features[None, :]
    visible = tl.minimum(rows + 1 + seq_kv - seq_q, seq_kv) if causal else tl.zeros_like(rows) + seq_kv
    # Blocks of keys that every query sees whole need no mask.
    clear, end = tl.maximum(tl.min(visible), 0) // block_n * block_n, tl.max(visible)
    total, mass = tl.zeros((block_m, padded_dim), tl.float32), tl.zeros((block_m,), tl.float32)
    peak = tl.full((block_m,), -3e38, tl.float32)  # finite, so that a query with no keys gives 0 and not NaN
    k, v = k + theirs, v + theirs
    total, peak, mass = _attend(
        total, peak, mass, queries, k, v, 0, clear, visible, real, scale, dim, block_n, False
    )
    total, peak, mass = _attend(
        total, peak, mass, queries, k, v, clear, end, visible, real, scale, dim, block_n, True
    )
    tl.store(out + own, total / tl.where(mass == 0, 1.0, mass)[:, None], inside)


def flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    scale: float | None = None,
    *,
    block_m: int = 64,
    block_n: int | None = None,
    **options: int,
) -> Tensor:
    """softmax(q @ k.T * scale) @ v, for q [batch, heads, seq_q, dim] and k, v [batch, kv_heads, seq_kv, dim].

    The causal mask ends at the last key, as decoding with a cache needs.
    """
    check_attention(q, k, v)
    check_alike(q, k, v)
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    (batch, heads, seq_q, dim), (_, kv_heads, seq_kv, _) = q.shape, k.shape
    out = torch.empty_like(q)
    sizes = (seq_q, seq_kv, heads // kv_heads, (dim**-0.5 if scale is None else scale) * math.log2(math.e))
    if block_n is None:
        # Split for the tensor cores, fp32 operands take several times the shared memory of 16-bit ones.
        block_n = 64 if q.element_size() < 4 else 32
        options = ({} if q.element_size() < 4 else {"num_stages": 2}) | options
    constants = (dim, max(16, triton.next_power_of_2(dim)), causal, block_m, block_n)
    grid = (batch * heads * triton.cdiv(seq_q, block_m),)
    with on_gpu_of(q):
        attention_kernel[grid](q, k, v, out, *sizes, *constants, **FUSED | options)
    return out
