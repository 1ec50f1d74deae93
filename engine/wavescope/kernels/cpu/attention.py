"""fp32 FlashAttention on torch tensors, with grouped-query heads. Inference only; no gradients."""

from typing import NamedTuple

import torch
from torch import Tensor

from wavescope.kernels.cpu import attention_code
from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.codegen.register_tile import ROWS
from wavescope.kernels.cpu.codegen.vector_math import LOG2_E
from wavescope.kernels.cpu.threads import launch
from wavescope.kernels.operands import OperandError, check_attention, describe

_WORTH_THREADS = 1 << 16  # multiply-adds of q @ k.T
_MAX_BLOCK = 4096


class AttentionTile(NamedTuple):
    """`block_m` queries, a multiple of the panel width, meet `block_n` keys at a time."""

    block_m: int = 64
    block_n: int = 96
    rows: int = ROWS  # height of the register tile, 1 to 6


def flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    scale: float | None = None,
    tile: AttentionTile | None = None,
    vectors: jit.Vectors | None = None,
) -> Tensor:
    """softmax(q @ k.T * scale) @ v, for q [batch, heads, seq_q, dim] and k, v [batch, kv_heads, seq_kv, dim].

    The causal mask ends at the last key, as decoding with a cache needs; it equals PyTorch's
    `is_causal` where seq_q == seq_kv. The result is laid out like q.
    """
    check_attention(q, k, v)
    vectors, tile = vectors or jit.host().vectors, tile or AttentionTile()
    if tile.block_m % vectors.panel or min(tile) < 1 or max(tile) > _MAX_BLOCK or tile.rows > ROWS:
        raise OperandError(
            f"{tile}: blocks run from 1 to {_MAX_BLOCK}, block_m in multiples of {vectors.panel}, "
            f"and rows from 1 to {ROWS}."
        )
    q, k, v = _readable(q), _readable(k), _readable(v)
    out = torch.empty_like(q)
    if out.numel() == 0:
        return out
    batch, heads, seq_q, head_dim = q.shape
    _, kv_heads, seq_kv, _ = k.shape
    factor = round((head_dim**-0.5 if scale is None else scale) * LOG2_E / attention_code.SCALE_UNIT)
    operands = [number for x in (q, k, v, out) for number in (x.data_ptr(), *x.stride()[:3])]
    arguments = (*operands, batch, heads, kv_heads, seq_q, seq_kv, head_dim, int(causal), factor, *tile)
    work = batch * heads * max(seq_q, vectors.panel) * seq_kv * head_dim
    threads = torch.get_num_threads() if work >= _WORTH_THREADS else 1
    launch(jit.load(attention_code.generate, vectors), arguments, threads)
    return out


def _readable(x: Tensor) -> Tensor:
    if x.dtype != torch.float32 or not x.is_cpu:
        raise OperandError(f"CPU kernels take fp32 tensors on the CPU; got {describe(x)}.")
    return x if x.stride(3) == 1 and 0 not in x.stride() else x.contiguous()
