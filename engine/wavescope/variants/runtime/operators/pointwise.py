"""Activations, norms and pooling."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from wavescope.kernels.cpu.operators import norm as own_norm
from wavescope.kernels.cpu.operators import pooling
from wavescope.kernels.cpu.operators.elementwise import elementwise

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


def finish(fresh: Tensor, residual: Tensor | None, activation: str | None) -> Tensor:
    """The epilogue, for a kernel that has none. It may overwrite `fresh`."""
    if residual is not None:
        fresh = fresh.add_(residual)
    if activation is None:
        return fresh
    return fresh.relu_() if activation == "relu" else ACTIVATIONS[activation](fresh)


def activate(x: Tensor, kind: str) -> Tensor:
    return ACTIVATIONS[kind](x)


def scale(x: Tensor, by: float) -> Tensor:
    return x * by


def columns(x: Tensor, start: int, stop: int) -> Tensor:
    return x.narrow(-1, start, stop - start)


def batch_norm(
    x: Tensor, gain: Tensor | None, shift: Tensor | None, mean: Tensor, variance: Tensor, eps: float
) -> Tensor:
    return functional.batch_norm(x, mean, variance, gain, shift, eps=eps)


def vendor_norm(x: Tensor, gain: Tensor | None, shift: Tensor | None, eps: float, centre: bool) -> Tensor:
    if centre:
        return torch.layer_norm(x, x.shape[-1:], gain, shift, eps)
    return torch.rms_norm(x, x.shape[-1:], gain, eps)


def vendor_max_pool(
    x: Tensor, window: tuple[int, int], stride: tuple[int, int], padding: tuple[int, int]
) -> Tensor:
    return torch.max_pool2d(x, window, stride, padding)


KERNELS: dict[str, Callable[..., Tensor]] = {
    "activation": activate,
    "add": torch.add,
    "shift": torch.add,
    "mul": torch.mul,
    "gain": torch.mul,
    "scale": scale,
    "activation.own": elementwise,
    **{f"{op}.own": partial(elementwise, kind="add") for op in ("add", "shift")},
    **{f"{op}.own": partial(elementwise, kind="mul") for op in ("mul", "gain")},
    "scale.own": partial(elementwise, kind="scale"),
    "columns": columns,
    "batch_norm": batch_norm,
    "norm.vendor": vendor_norm,
    "norm.own": own_norm.norm,
    "max_pool.vendor": vendor_max_pool,
    "max_pool.own": pooling.max_pool,
}
