"""Random shapes from a space: the pool that sampling chooses among."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wavescope.errors import LimitError
from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes.mapping import (
    ATTENTION,
    COUNTS,
    GROUPED_GEMM,
    MAX_EXPERTS,
    KernelMapping,
    Shape,
    key,
)
from wavescope.tuning.shapes.space import Size, Space, bounds, is_fixed

_ALIGNMENT = 16
_ROUND_SHARE = 0.4  # real sizes favour round numbers (768, 4096), where caches alias and tiles fit exactly


def draw_shapes(
    mapping: KernelMapping, space: Space, specialization: Shape, count: int, rng: np.random.Generator
) -> list[dict[str, Any]]:
    """Up to `count` distinct valid shapes, log-uniform in each range."""
    columns = {name: draw_sizes(size, count, rng) for name, size in space.sizes.items()}
    rows = zip(*columns.values(), strict=True)
    shapes = [dict(zip(columns, row, strict=True)) | dict(specialization) for row in rows]
    if _is(mapping, ATTENTION):
        for shape in shapes[::2]:
            if _holds(space.sizes["seq_kv"], shape["seq_q"]):
                shape["seq_kv"] = shape["seq_q"]  # a prefill
    distinct = {key(shape): shape for shape in shapes}.values()
    if valid := [with_routing(mapping, shape, rng) for shape in distinct if not why_invalid(mapping, shape)]:
        return valid
    raise TuningError(f"No shape has these sizes: {why_invalid(mapping, shapes[0])}.")


def typical_shape(mapping: KernelMapping, space: Space) -> dict[str, Any]:
    """One shape in the upper middle of the space, in its first specialization, with rows dealt evenly."""
    shape = {name: _typical_size(size) for name, size in space.sizes.items()} | space.each_specialization()[0]
    if _is(mapping, ATTENTION) and not is_fixed(space.sizes["seq_kv"]):
        shape["seq_kv"] = max(shape["seq_q"], shape["seq_kv"])
    if _is(mapping, ATTENTION) and not is_fixed(space.sizes["kv_heads"]):
        shape["kv_heads"] = math.gcd(shape["heads"], shape["kv_heads"])
    if reason := why_invalid(mapping, shape):
        raise TuningError(f"No shape has these sizes: {reason}.")
    if _is(mapping, GROUPED_GEMM):
        share, extra = divmod(shape["m"] * shape["topk"], _checked_experts(shape))
        shape[COUNTS] = tuple(share + (expert < extra) for expert in range(shape["experts"]))
    return shape


def why_invalid(mapping: KernelMapping, shape: Shape) -> str | None:
    """Why a built-in kernel's sizes do not go together, if they do not."""
    if _is(mapping, ATTENTION) and shape["heads"] % shape["kv_heads"]:
        return "heads must be a multiple of kv_heads"
    if _is(mapping, ATTENTION) and shape.get("causal") and shape["seq_kv"] < shape["seq_q"]:
        return "causal attention needs seq_kv to be at least seq_q"
    if _is(mapping, GROUPED_GEMM) and shape["topk"] > shape["experts"]:
        return "topk must not exceed experts"
    return None


def with_routing(mapping: KernelMapping, shape: Shape, rng: np.random.Generator) -> dict[str, Any]:
    """A grouped GEMM's shape with rows dealt to its experts, from nearly evenly to a few taking most."""
    if not _is(mapping, GROUPED_GEMM):
        return dict(shape)
    tokens, experts = shape["m"], _checked_experts(shape)
    popularity = rng.gamma(2 ** rng.uniform(-1, 4), size=experts) + 1e-9
    counts = np.zeros(experts, dtype=np.int64)
    # A token goes to an expert once at most, so what a full expert cannot take is dealt again.
    while left := tokens * shape["topk"] - int(counts.sum()):
        weights = popularity * (counts < tokens)
        counts = np.minimum(counts + rng.multinomial(left, weights / weights.sum()), tokens)
    return {**shape, COUNTS: tuple(counts.tolist())}


def step_of(size: Size) -> int:
    """A range that starts on a multiple of 16 keeps to multiples, as a layer's widths do."""
    return _ALIGNMENT if bounds(size)[0] % _ALIGNMENT == 0 else 1


def _is(mapping: KernelMapping, built_in: KernelMapping) -> bool:
    return (mapping.name, mapping.dims) == (built_in.name, built_in.dims)


def draw_sizes(size: Size, count: int, rng: np.random.Generator) -> Sequence[int]:
    if not isinstance(size, tuple):
        return [int(value) for value in rng.choice(np.atleast_1d(size), count)]
    lowest, highest = size
    step = step_of(size)
    drawn = np.exp(rng.uniform(np.log(lowest), np.log(highest + step), count))
    unit = 2 ** (np.floor(np.log2(drawn)) - 1)
    drawn = np.where(rng.random(count) < _ROUND_SHARE, np.round(drawn / unit) * unit, drawn)
    return [int(value) for value in np.clip(drawn, lowest, highest) // step * step]


def _holds(size: Size, value: int) -> bool:
    lowest, highest = bounds(size)
    return value in size if isinstance(size, list) else lowest <= value <= highest


def _typical_size(size: Size) -> int:
    if isinstance(size, list):
        return sorted(size)[len(size) // 2]
    lowest, highest = bounds(size)
    return max(lowest, min(highest, 1 << max(highest.bit_length() - 3, 0)))


def _checked_experts(shape: Shape) -> int:
    if shape["experts"] > MAX_EXPERTS:
        raise LimitError(f"experts is {shape['experts']:,}; the limit is {MAX_EXPERTS:,}.")
    return int(shape["experts"])
