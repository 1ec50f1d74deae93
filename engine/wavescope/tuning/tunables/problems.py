"""Inputs for the built-in kernels, and PyTorch's answers to them."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import grouped_mm, scaled_dot_product_attention


def _random(device: str, dtype: str, *size: int) -> Tensor:
    # Random values matter: a GPU multiplying zeros draws less power and clocks higher.
    return torch.empty(size, device=device, dtype=getattr(torch, dtype)).uniform_(-1, 1)


def gemm_inputs(
    device: str, *, m: int, n: int, k: int, batch: int, dtype: str, layout: str = "nt"
) -> tuple[Tensor, Tensor]:
    lead = (batch,) if batch > 1 else ()
    a = _random(device, dtype, *lead, m, k) if layout[0] == "n" else _random(device, dtype, *lead, k, m).mT
    b = _random(device, dtype, *lead, k, n) if layout[1] == "n" else _random(device, dtype, *lead, n, k).mT
    return a, b


def gemm_reference(a: Tensor, b: Tensor) -> Tensor:
    return a.float() @ b.float()


def grouped_inputs(
    device: str, *, n: int, k: int, counts: Sequence[int], dtype: str, **_: int
) -> tuple[Tensor, Tensor, Sequence[int]]:
    return _random(device, dtype, sum(counts), k), _random(device, dtype, len(counts), n, k), counts


def grouped_reference(x: Tensor, weight: Tensor, counts: Sequence[int]) -> Tensor:
    parts = zip(x.tensor_split(torch.tensor(counts).cumsum(0)[:-1]), weight, strict=True)
    return torch.cat([rows.float() @ own.float().T for rows, own in parts])


def grouped_by_library(x: Tensor, weight: Tensor, counts: Sequence[int]) -> Tensor:
    out = x.new_empty((len(x), weight.shape[1]))
    first = 0
    for expert, rows in enumerate(counts):
        if rows:
            torch.mm(x[first : first + rows], weight[expert].T, out=out[first : first + rows])
        first += rows
    return out


def grouped_at_once(x: Tensor, weight: Tensor, ends: Tensor) -> Tensor:
    """One launch on Hopper and later, in bfloat16. `ends` is the running sum of each expert's rows."""
    return grouped_mm(x, weight.mT, offs=ends)


def attention_inputs(
    device: str,
    *,
    seq_q: int,
    seq_kv: int,
    batch: int,
    heads: int,
    kv_heads: int,
    head_dim: int,
    causal: int,
    dtype: str,
) -> tuple[Tensor, Tensor, Tensor, bool, Tensor | None]:
    """q, k, v, whether the mask is causal, and that mask where PyTorch's `is_causal` is not the same."""
    # Large queries give a peaked softmax; a flat one would hide a wrong score.
    q = _random(device, dtype, batch, heads, seq_q, head_dim) * 6
    k, v = (_random(device, dtype, batch, kv_heads, seq_kv, head_dim) for _ in "kv")
    mask = None
    if causal and 1 < seq_q != seq_kv:
        mask = torch.ones(seq_q, seq_kv, dtype=torch.bool, device=device).tril(seq_kv - seq_q)
    return q, k, v, bool(causal), mask


def attention_by_library(q: Tensor, k: Tensor, v: Tensor, causal: bool, mask: Tensor | None) -> Tensor:
    is_causal = causal and q.shape[2] == k.shape[2]
    return scaled_dot_product_attention(
        q, k, v, mask, is_causal=is_causal, enable_gqa=q.shape[1] != k.shape[1]
    )


def attention_fused(q: Tensor, k: Tensor, v: Tensor, causal: bool, mask: Tensor | None) -> Tensor:
    """For a GPU, where a dense mask would keep PyTorch from FlashAttention and from skipping blocks."""
    return attention_by_library(q, k, v, causal, None if mask is None else _lower_right(*mask.shape))


def attention_by_cudnn(q: Tensor, k: Tensor, v: Tensor, causal: bool, mask: Tensor | None) -> Tensor:
    """Often the fastest on Hopper, though not always the one that PyTorch chooses."""
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return attention_by_library(q, k, v, causal, mask)


@lru_cache(maxsize=1)
def _lower_right(seq_q: int, seq_kv: int) -> Tensor:
    from torch.nn.attention.bias import causal_lower_right  # takes seconds: it imports Dynamo

    return causal_lower_right(seq_q, seq_kv)


def attention_reference(q: Tensor, k: Tensor, v: Tensor, causal: bool, mask: Tensor | None) -> Tensor:
    """In fp32, one sequence at a time, so that long ones fit in memory."""
    group = q.shape[1] // k.shape[1]
    outputs = []
    for queries, *shared in zip(q[:, None], k[:, None], v[:, None], strict=True):
        keys, values = (x.float().repeat_interleave(group, 1) for x in shared)
        outputs.append(attention_by_library(queries.float(), keys, values, causal, mask))
    return torch.cat(outputs)
