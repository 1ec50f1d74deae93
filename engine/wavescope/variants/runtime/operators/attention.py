"""Forms of attention, and the masks that they read."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from wavescope.kernels.cpu import attention as own_attention
from wavescope.kernels.cpu.operators import decoding, rotation
from wavescope.variants.adapters.aten import safe_softmax

Mask = Tensor | Literal["causal"] | None


def additive_mask(mask: Tensor, dtype: torch.dtype, true_keeps: bool) -> Tensor:
    """A mask as numbers to add to the scores, with four dimensions and its broadcast ones left at 1."""
    if 0 in mask.stride():
        mask = mask[tuple(slice(None) if stride else slice(1) for stride in mask.stride())]
    if mask.dtype == torch.bool:
        mask = torch.where(mask, *((0.0, -math.inf) if true_keeps else (-math.inf, 0.0)))
    return mask.to(dtype)[(None,) * (4 - mask.dim())]


def nan_hidden_rows(mask: Tensor) -> Tensor:
    """A plain softmax gives NaN for a query that sees no key. With this mask, so do fused kernels."""
    return mask.masked_fill(mask.isneginf().all(-1, keepdim=True), math.nan)


def simplified_mask(mask: Tensor, covers_scores: bool) -> Mask:
    """For a mask that depends on sizes alone: an empty one is dropped, and a causal one becomes a flag."""
    if not mask.any():
        return None
    future = mask.new_full(mask.shape[-2:], -math.inf).triu(1)
    return "causal" if covers_scores and 1 not in future.shape and bool((mask == future).all()) else mask


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x if x.dim() == 4 else torch.unflatten(x, 2, (heads, x.shape[2] // heads)).transpose(1, 2)


def _merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def _flag(mask: Mask, causal: bool) -> tuple[Tensor | None, bool]:
    return (None, True) if isinstance(mask, str) else (mask, causal)


def _weights(scores: Tensor, mask: Mask, causal: bool) -> Tensor:
    bias, causal = _flag(mask, causal)
    if causal:
        bias = scores.new_full(scores.shape[-2:], -math.inf).triu_(1)
    return scores.softmax(-1) if bias is None else safe_softmax(scores.add_(bias), -1)


def vendor(
    q: Tensor, k: Tensor, v: Tensor, mask: Mask, heads: int, kv_heads: int, scale: float, causal: bool
) -> Tensor:
    bias, causal = _flag(mask, causal)
    operands = split_heads(q, heads), split_heads(k, kv_heads), split_heads(v, kv_heads)
    grouped = heads != kv_heads
    return _merge_heads(
        functional.scaled_dot_product_attention(
            *operands, bias, is_causal=causal, scale=scale, enable_gqa=grouped
        )
    )


def explicit(
    q: Tensor, k: Tensor, v: Tensor, mask: Mask, heads: int, kv_heads: int, scale: float, causal: bool
) -> Tensor:
    k, v = split_heads(k, kv_heads), split_heads(v, kv_heads)
    if heads != kv_heads:
        k, v = (x.repeat_interleave(heads // kv_heads, 1) for x in (k, v))
    return _merge_heads(_weights((split_heads(q, heads) * scale) @ k.mT, mask, causal) @ v)


def own(
    q: Tensor, k: Tensor, v: Tensor, mask: Mask, heads: int, kv_heads: int, scale: float, causal: bool
) -> Tensor:
    bias, causal = _flag(mask, causal)
    return own_attention.attention(q, k, v, bias, heads, kv_heads, scale, causal)


def triton(
    q: Tensor, k: Tensor, v: Tensor, mask: Mask, heads: int, kv_heads: int, scale: float, causal: bool
) -> Tensor:
    from wavescope.kernels.gpu.attention import flash_attention  # not every platform has Triton

    bias, causal = _flag(mask, causal)
    q, k, v = split_heads(q, heads), split_heads(k, kv_heads), split_heads(v, kv_heads)
    # The kernel takes no mask, and its causal diagonal matches PyTorch's only on a square.
    if bias is not None or k.shape != v.shape or (causal and q.shape[2] != k.shape[2]):
        return vendor(q, k, v, bias, heads, kv_heads, scale, causal)
    return _merge_heads(flash_attention(q, k, v, causal, scale))


def rotate(x: Tensor, cos: Tensor, sin: Tensor, heads: int) -> Tensor:
    x = split_heads(x, heads)
    first, second = x.chunk(2, -1)
    return _merge_heads(torch.addcmul(x * cos, torch.cat((-second, first), -1), sin))


def append(room: Tensor, new: Tensor, heads: int) -> Tensor:
    new = split_heads(new, heads)
    room[:, :, room.shape[2] - new.shape[2] :] = new
    return room


def fill(room: Tensor, new: Tensor) -> Tensor:
    return room.copy_(new)


def _by_head(x: Tensor, matrices: Tensor) -> Tensor:
    """[batch, heads, queries, i] times [heads, i, o], without a copy of the matrices for each batch."""
    batch, heads, queries, _ = x.shape
    product = torch.bmm(x.transpose(0, 1).flatten(1, 2), matrices)
    return product.view(heads, batch, queries, matrices.shape[2]).transpose(0, 1)


def absorbed(
    q: Tensor,
    memory: Tensor,
    mask: Mask,
    keys: Tensor,
    values: Tensor,
    bias: Tensor | None,
    heads: int,
    scale: float,
) -> Tensor:
    """Attention over `memory` without projecting it; `keys` and `values` are the projections' weights."""
    q = split_heads(q, heads)
    batch, _, queries, _ = q.shape
    keys, values = (weight.reshape(heads, -1, weight.shape[1]) for weight in (keys, values))
    absorbed_queries = _by_head(q * scale, keys).flatten(1, 2)
    weights = _weights(torch.bmm(absorbed_queries, memory.mT).view(batch, heads, queries, -1), mask, False)
    out = _by_head(torch.bmm(weights.flatten(1, 2), memory).view(batch, heads, queries, -1), values.mT)
    if bias is not None:
        out = torch.addcmul(out, weights.sum(-1, keepdim=True), bias.reshape(heads, 1, -1))
    return _merge_heads(out)


KERNELS: dict[str, Callable[..., Tensor]] = {
    "attention.vendor": vendor,
    "attention.explicit": explicit,
    "attention.own": own,
    "attention.triton": triton,
    "absorbed_attention": absorbed,
    "append": append,
    "append.own": decoding.append,
    "rotate.vendor": rotate,
    "rotate.own": rotation.rotate,
}
