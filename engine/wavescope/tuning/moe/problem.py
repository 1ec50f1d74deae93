"""Random weights and a routed batch in vLLM's layouts, and PyTorch's answer to them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wavescope.tuning.moe.layer import Layer


@dataclass(frozen=True, slots=True)
class Weights:
    """One projection of every local expert."""

    values: Tensor
    """[expert, n, k]. Two int4 values share a byte along k, the first in the low half."""
    scales: Tensor | None
    zero_points: Tensor | None
    """[expert, n, group]. Two int4 values share a byte along n."""
    bias: Tensor | None


@dataclass(frozen=True, slots=True)
class Rows:
    values: Tensor
    scales: Tensor | None


@dataclass(frozen=True, slots=True)
class Batch:
    weights: tuple[Weights, Weights]
    inputs: tuple[Rows, Rows]
    """A row for each token, then one for each token and expert. No config affects the activation between."""
    topk_ids: Tensor
    topk_weights: Tensor
    expert_map: Tensor | None
    """With expert parallelism, each expert's local number, or -1."""


def random_weights(layer: Layer, device: str, fp8: torch.dtype) -> tuple[Weights, Weights]:
    up, down = (_weights(layer, n, k, device, fp8) for n, k in layer.projections)
    return up, down


def random_batch(layer: Layer, weights: tuple[Weights, Weights], tokens: int, seed: int) -> Batch:
    """Every expert is as likely as any other. Of several GPUs this is the busiest, which all wait for."""
    like = weights[0].values
    scores = torch.rand(tokens, layer.experts, generator=torch.Generator().manual_seed(seed))
    top, ids = scores.topk(layer.topk)
    expert_map = None
    if (held := layer.local_experts) < layer.experts:
        first = held * int(torch.bincount(ids.flatten() // held).argmax())
        local = torch.arange(layer.experts, dtype=torch.int32) - first
        expert_map = local.where((local >= 0) & (local < held), -1).to(like.device)
    inputs = (
        _rows(layer, tokens, layer.hidden, like),
        _rows(layer, tokens * layer.topk, layer.intermediate, like),
    )
    return Batch(weights, inputs, ids.to(like.device, torch.int32), top.to(like.device), expert_map)


def reference(layer: Layer, batch: Batch, elsewhere: float) -> tuple[Tensor, Tensor]:
    """Both projections, [token, topk, n]. Rows whose expert is on another GPU hold `elsewhere`."""
    experts = batch.topk_ids.flatten().long()
    experts = experts if batch.expert_map is None else batch.expert_map[experts]
    outputs = []
    for down, (n, k) in enumerate(layer.projections):
        weights, rows = batch.weights[down], batch.inputs[down]
        x = rows.values.float() * _spread(rows.scales, len(rows.values), k, (1, _block(layer)[1]))
        out = torch.full((len(experts), n), elsewhere, dtype=getattr(torch, layer.dtype), device=x.device)
        for expert in set(experts.tolist()) - {-1}:
            routed = (experts == expert).nonzero().flatten()
            y = x[routed if down else routed // layer.topk] @ _dequantised(layer, weights, expert, n, k).T
            y = y if weights.bias is None else y + weights.bias[expert]
            weighted = down and not layer.weights_on_input
            out[routed] = (y * batch.topk_weights.flatten()[routed, None] if weighted else y).to(out.dtype)
        outputs.append(out.view(-1, layer.topk, n))
    return outputs[0], outputs[1]


def _weights(layer: Layer, n: int, k: int, device: str, fp8: torch.dtype) -> Weights:
    form, experts, dtype = layer.quantization, layer.local_experts, getattr(torch, layer.dtype)
    bias = _uniform((experts, n), dtype, device) if layer.bias else None
    if form.scheme is None:
        return Weights(_uniform((experts, n, k), dtype, device).mul_(k**-0.5), None, None, bias)
    if group := form.group_size:
        packed = 2 if form.scheme == "int4_w4a16" else 1
        values = _uniform((experts, n, k // packed), torch.uint8, device)
        zeros = (
            _uniform((experts, n // packed, k // group), torch.uint8, device) if form.zero_points else None
        )
        scales = _scales((experts, n, k // group), k**-0.5 / 256 ** (1 / packed), device)
        return Weights(values, scales.to(dtype), zeros, bias)
    values = _uniform((experts, n, k), fp8 if form.scheme == "fp8_w8a8" else torch.int8, device)
    block_n, block_k = _block(layer)
    grid = {"tensor": (), "channel": (n, 1), "block": (-(-n // block_n), -(-k // block_k))}[form.scales]
    return Weights(values, _scales((experts, *grid), k**-0.5 / 128, device), None, bias)


def _rows(layer: Layer, count: int, k: int, like: Tensor) -> Rows:
    form, device = layer.quantization, str(like.device)
    if form.scheme is None or form.group_size:
        return Rows(_uniform((count, k), getattr(torch, layer.dtype), device), None)
    grid = (
        (count, -(-k // _block(layer)[1])) if form.block_shape else (count, 1) if per_token(layer) else (1,)
    )
    return Rows(_uniform((count, k), like.dtype, device), _scales(grid, 1 / 128, device))


def per_token(layer: Layer) -> bool:
    """Whether each row of the inputs has one scale of its own."""
    return layer.quantization.scales == "channel" and not layer.quantization.static_inputs


def _block(layer: Layer) -> tuple[int, int]:
    n, k = layer.quantization.block_shape or (1, 2**31)
    return n or 1, k


def _uniform(size: tuple[int, ...], dtype: torch.dtype, device: str) -> Tensor:
    """Within ±1 in 16 bits, and ±128 in 8. Random values matter: a GPU multiplying zeros clocks higher."""
    values = torch.empty(size, dtype=dtype, device=device)
    if not dtype.is_floating_point:
        return values.random_(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1)
    if dtype.itemsize > 1:
        return values.uniform_(-1, 1)
    # Drawing all at once, in float32, would take four times the memory.
    for part in values.chunk(1 + values.numel() // 2**26):
        part.copy_(torch.empty(part.shape, device=device).uniform_(-128, 128))
    return values


def _scales(size: tuple[int, ...], typical: float, device: str) -> Tensor:
    """They differ enough that reading the wrong one fails the check."""
    return torch.empty(size, device=device).uniform_(0.5 * typical, 1.5 * typical)


def _spread(scales: Tensor | None, rows: int, columns: int, block: tuple[int, int]) -> Tensor | float:
    """Scales that broadcast against a matrix."""
    if scales is None or scales.ndim < 2:
        return 1.0 if scales is None else scales
    row, column = (torch.arange(size, device=scales.device) for size in (rows, columns))
    return scales.float()[row // block[0]][:, column // block[1]]


def _dequantised(layer: Layer, weights: Weights, expert: int, n: int, k: int) -> Tensor:
    values, block = weights.values[expert], _block(layer)
    zeros = None if weights.zero_points is None else weights.zero_points[expert]
    if int4 := layer.quantization.scheme == "int4_w4a16":
        values = torch.stack([values & 15, values >> 4], dim=2).flatten(1)
        zeros = None if zeros is None else torch.stack([zeros & 15, zeros >> 4], dim=1).flatten(0, 1)
    middle = (8 if int4 else 128) if layer.quantization.group_size else 0
    centred = values.float() - (middle if zeros is None else _spread(zeros, n, k, block))
    return centred * _spread(None if weights.scales is None else weights.scales[expert], n, k, block)
