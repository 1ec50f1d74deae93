"""How far a result is from the original's. Compute both under `exact_fp32`: TF32 is past these limits."""

import math
from typing import Any

import torch
from torch import Tensor

from wavescope.variants.accuracy import relative_error
from wavescope.variants.graph import Graph, walk

MODEL_FACTOR = 10  # the errors of a model's subgraphs add up
_UNRELATED, _MIN_ELEMENTS = 0.9, 32  # zeros have an error of 1, and other numbers more


def tolerance(dtype: torch.dtype) -> float:
    """The largest error of one subgraph that counts as rounding."""
    return {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 5e-3}.get(dtype, 3e-2)


def judged_as(graph: Graph, dtype: torch.dtype) -> torch.dtype:
    """The type whose tolerance holds. A bf16 model's products round to bf16, though its graph is fp32."""
    return torch.bfloat16 if any(node.op == "const.widened" for node in walk(graph.root, True)) else dtype


def error(result: Any, expected: Any) -> float:
    """The larger of the relative errors in the maximum norm and in the Euclidean norm."""
    if not isinstance(expected, Tensor):
        return 0.0 if not isinstance(result, Tensor) and result == expected else math.inf
    if not isinstance(result, Tensor) or (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if not (expected.is_floating_point() or expected.is_complex()) or not expected.numel():
        return 0.0 if torch.equal(result, expected) else math.inf
    if expected.element_size() < 4:
        result, expected = result.float(), expected.float()
    if not expected.sum().isfinite():
        finite = expected.isfinite()
        if not torch.allclose(result[~finite], expected[~finite], equal_nan=True):
            return math.inf
        if not finite.all():
            return error(result[finite], expected[finite])
        result, expected = result.double(), expected.double()  # only their sum overflowed
    return _relative(result, expected)


def _relative(result: Tensor, expected: Tensor) -> float:
    difference, size = (result - expected).abs(), expected.abs()
    peak, worst = float(size.max()), float(difference.max())
    if not math.isfinite(worst) or not peak:
        return 0.0 if worst == 0 else math.inf
    return max(worst / peak, float(difference.div_(peak).norm() / size.div_(peak).norm()))


def _rounded_error(result: Any, expected: Any) -> float:
    if not (isinstance(result, Tensor) and isinstance(expected, Tensor) and result.dtype == expected.dtype):
        return error(result, expected)
    return relative_error(result, expected) if expected.is_floating_point() else 0.0


def likeness(results: list[Any], expected: list[Any]) -> tuple[float, bool]:
    """Tells rounded results from wrong ones. A result of a few numbers may be near zero, and cannot tell."""
    pairs = zip(results, expected, strict=False)
    large = [pair for pair in pairs if isinstance(pair[1], Tensor) and pair[1].numel() >= _MIN_ELEMENTS]
    worst = max((_rounded_error(*pair) for pair in large), default=0.0)
    return worst, worst < _UNRELATED


def model_error(results: list[Any], expected: list[Any], slack: float = 0.0) -> tuple[float, bool]:
    """The largest error among a model's results, and whether each is within its tolerance.

    With a bf16 model's `slack`, floats are judged in the Euclidean norm alone. Integers,
    such as the largest logit's place, may then differ.
    """
    if len(results) != len(expected):
        return math.inf, False
    if slack:
        pairs = zip(results, expected, strict=True)
        worst = max((_rounded_error(*pair) for pair in pairs), default=0.0)
        return worst, worst <= slack
    errors = [error(*pair) for pair in zip(results, expected, strict=True)]
    limits = [MODEL_FACTOR * tolerance(x.dtype) if isinstance(x, Tensor) else 0.0 for x in expected]
    return max(errors, default=0.0), all(found <= limit for found, limit in zip(errors, limits, strict=True))
