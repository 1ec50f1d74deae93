"""Compare a config's output with the reference, before it is timed."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

_TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_FP8_TOLERANCE = 0.15


def copy_inputs(inputs: Sequence[Any]) -> list[Any]:
    """Copies of the tensors, strides and all, for a kernel that may write to its inputs."""
    copied: dict[int, Any] = {}
    return [copy.deepcopy(x.detach(), copied) if isinstance(x, Tensor) else x for x in inputs]


def call_poisoned(call: Callable[[], Any]) -> Any:
    """Call with new tensors full of NaN. A reused buffer would still hold the last config's right answer."""
    was_on = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    # The public switch also imports Inductor, which takes seconds in every new worker.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        return call()
    finally:
        torch._C._set_deterministic_algorithms(was_on, warn_only=warn_only)


class Expected:
    """A reference. An element may be off by the tolerance times the sum of its size and its row's mean."""

    def __init__(self, output: Any, tolerance: float | None) -> None:
        self._tensors = tensors_of(output)
        if not self._tensors:
            raise TypeError(f"it must return a tensor or a tuple of them, not {type(output).__name__}")
        self._tolerance = tolerance
        self._scales = [_scale(_widened(tensor)) for tensor in self._tensors]

    def mismatch(self, output: Any) -> str | None:
        """How the output is wrong, or None."""
        tensors = tensors_of(output)
        found, wanted = ([list(x.shape) for x in group] for group in (tensors, self._tensors))
        if found != wanted:
            return f"returned tensors of shapes {found}; the reference has {wanted}, and the two must match"
        for actual, reference, scale in zip(tensors, self._tensors, self._scales, strict=True):
            default = _TOLERANCES.get(actual.dtype, _FP8_TOLERANCE if actual.is_floating_point() else 0.0)
            tolerance = default if self._tolerance is None else self._tolerance
            got, right = _widened(actual), _widened(reference)
            close = (got - right).abs_() <= scale * tolerance
            if close.all():
                continue
            wrong = ~(close | (got == right) | (got.isnan() & right.isnan()))
            if count := int(wrong.sum()):
                at = tuple(int(i) for i in np.unravel_index(int(wrong.byte().argmax()), wrong.shape))
                return (
                    f"{count:,} of {wrong.numel():,} elements are off by over {tolerance:g}; "
                    f"at {list(at)} it gave {got[at]:.6g} for {right[at]:.6g}"
                )
        return None


def tensors_of(output: Any) -> list[Tensor]:
    return [
        x.detach()
        for x in (output if isinstance(output, tuple | list) else [output])
        if isinstance(x, Tensor)
    ]


def _widened(tensor: Tensor) -> Tensor:
    fits_fp32 = tensor.is_floating_point() and tensor.dtype != torch.float64
    return (tensor.float() if fits_fp32 else tensor.double()).reshape(tensor.shape or (1,))


def _scale(reference: Tensor) -> Tensor:
    size = reference.nan_to_num(0, 0, 0).abs()
    return size + size.mean(-1, keepdim=True).maximum(size.mean())
