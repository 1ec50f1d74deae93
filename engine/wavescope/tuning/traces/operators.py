"""An operator's recorded inputs: as text, and as a GEMM's shape."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from wavescope.tuning.shapes.mapping import MAX_SIZE
from wavescope.tuning.traces.recording import OperatorLabel

COUNTED_GEMMS = ("aten::mm", "aten::addmm", "aten::bmm")
# Where each product's two matrices begin among its inputs.
GEMMS = {"aten::mm": 0, "aten::bmm": 0, "aten::_scaled_mm": 0, "aten::_int_mm": 0}
GEMMS |= {"aten::addmm": 1, "aten::baddbmm": 1, "aten::_addmm_activation": 1}
GEMMS |= {"aten::addmm_": 1, "aten::baddbmm_": 1}
_DTYPES = {"float": "float32", "double": "float64", "c10::Half": "float16", "c10::BFloat16": "bfloat16"}
_DTYPES |= {"int": "int32", "long int": "int64", "long": "int64", "short int": "int16", "bool": "bool"}
_DTYPES |= {"signed char": "int8", "unsigned char": "uint8"}
_MAX_INPUT_CHARS = 160


@dataclass(frozen=True, slots=True)
class Gemm:
    m: int
    n: int
    k: int
    batch: int
    layout: str
    """Empty where the strides were not recorded."""


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    inputs: str = ""
    dtype: str = ""
    hierarchy: str = ""
    gemm: Gemm | None = None


def operator_of(label: OperatorLabel) -> Operator:
    name, dims, types, strides, hierarchy = label
    if name not in GEMMS:
        return Operator(name, _inputs(dims), _dtype(types, 0), hierarchy)
    pair = slice(GEMMS[name], GEMMS[name] + 2)
    gemm = _gemm(parsed(dims)[pair], parsed(strides)[pair])
    return Operator(name, _inputs(dims), _dtype(types, pair.start), hierarchy, gemm)


def parsed(text: bytes) -> list[Any]:
    try:
        return msgspec.json.decode(text, type=list) if text else []
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return []


def are_sizes(values: Any, least: int = 1) -> bool:
    return isinstance(values, list) and all(type(v) is int and least <= v <= MAX_SIZE for v in values)


@lru_cache(maxsize=4096)
def _inputs(dims: bytes) -> str:
    """`512, 1024×64, [2, 3]` is a vector, a matrix and a list of two tensors. Scalars are left out."""
    text = ", ".join(filter(None, map(_sizes, parsed(dims))))
    return text if len(text) <= _MAX_INPUT_CHARS else f"{text[:_MAX_INPUT_CHARS]}…"


def _sizes(value: Any) -> str:
    if not (value and isinstance(value, list)):
        return ""
    if isinstance(value[0], list):
        return f"[{', '.join('×'.join(map(str, each)) for each in value if isinstance(each, list))}]"
    return "×".join(map(str, value))


@lru_cache(maxsize=4096)
def _dtype(types: bytes, first: int) -> str:
    """Of the first tensor."""
    for name in map(str, parsed(types)[first:]):
        if name in _DTYPES or name.startswith("c10::"):
            return _DTYPES.get(name) or name.removeprefix("c10::").lower()
    return ""


def element_bytes(dtype: str) -> int:
    return next((bits // 8 for bits in (64, 32, 16) if str(bits) in dtype), 1 if dtype else 4)


def _gemm(dims: list[Any], strides: list[Any]) -> Gemm | None:
    if len(dims) != 2 or not all(are_sizes(each) and len(each) in (2, 3) for each in dims):
        return None
    (*batch, m, k), (*_, inner, n) = dims
    if inner != k:
        return None
    known = len(strides) == 2 and all(are_sizes(each, 0) and len(each) >= 2 for each in strides)
    # A matrix with neither stride 1 is copied to row-major first.
    layout = "".join("t" if s[-2] == 1 and s[-1] != 1 else "n" for s in strides) if known else ""
    return Gemm(m, n, k, math.prod(batch), layout)
