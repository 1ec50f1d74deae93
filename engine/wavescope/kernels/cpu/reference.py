"""The numbers that a GEMM of any precision multiplies, computed slowly and plainly."""

import torch
from torch import Tensor

from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.codegen.products import Product
from wavescope.kernels.cpu.elements import FP32, Precision
from wavescope.kernels.cpu.packing import INT16_ACTIVATION_NORM, rounded


def operands(
    x: Tensor, weight: Tensor, precision: Precision, vectors: jit.Vectors | None = None
) -> tuple[Tensor, Tensor]:
    """x [..., k] and the weight [..., n, k] in fp32, rounded as on this vector unit."""
    if precision == FP32:
        return x, weight
    k = x.shape[-1]
    values, scales = rounded(weight.flatten(0, -2), precision)
    weights = values.float() if scales is None else values.float() * scales[..., None]
    weights = weights.view(*weight.shape[:-1], -1)
    padded = torch.nn.functional.pad(x, (0, weights.shape[-1] - k))
    activations = _activations(padded, Product.on(vectors or jit.host().vectors, precision))
    return activations[..., :k].float().contiguous(), weights[..., :k].contiguous()


def _activations(x: Tensor, made: Product) -> Tensor:
    _, kind, group = made.precision
    if not made.integer:
        return (x.bfloat16() if kind == "bf16" else x).double()
    spans = torch.unflatten(x, -1, (-1, group if group and kind == "int8" else x.shape[-1]))
    if kind == "int16":
        scales = (spans.double().norm(dim=-1, keepdim=True) / INT16_ACTIVATION_NORM).float()
    else:
        sizes = torch.unflatten(spans.abs(), -1, (-1, 2)).sum(-1) if made.saturates else spans.abs()
        scales = (sizes.amax(-1, keepdim=True).double() / 127).float()
    scales = scales.clamp(min=1e-35)
    return torch.flatten((spans.double() * scales.double().reciprocal().float()).round() * scales, -2)
