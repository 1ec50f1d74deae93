"""The exponential and the activations, over vectors, to about one part in a million."""

import math
from collections.abc import Callable, Sequence

from llvmlite import ir

from wavescope.kernels.cpu.codegen.ir import Value

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits of a float
_EXP2_SERIES = [math.log(2) ** power / math.factorial(power) for power in range(7)]
# Abramowitz and Stegun 7.1.26: erfc(x) = t * P(t) * exp(-x^2), with t = 1 / (1 + p x).
_ERFC_P = 0.3275911
_ERFC_SERIES = [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]
LOG2_E = math.log2(math.e)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.code.spread(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def exp2(x: Value) -> Value:
    """2**x. Exactly 0 where the result would be subnormal, which is slow to compute with."""
    code = x.code
    integers = ir.VectorType(ir.IntType(32), code.lanes)
    clamped = x.max(-125.0).min(127.0)
    shifted = clamped + (_ROUNDER + 127)
    bits = code.builder.shl(code.builder.bitcast(shifted.raw, integers), integers([23] * code.lanes))
    fraction = clamped - (shifted - (_ROUNDER + 127))
    return (x < -125.0).choose(
        0.0, _polynomial(fraction, _EXP2_SERIES) * code.emit("bitcast", bits, code.vector)
    )


def relu(x: Value) -> Value:
    return x.max(0.0)


def gelu(x: Value) -> Value:
    code = x.code
    size = code.external(f"llvm.fabs.v{code.lanes}f32", code.vector, x.raw)
    t = code.spread(1.0) / size.fma(_ERFC_P / math.sqrt(2), 1.0)
    tail = _polynomial(t, [c / 2 for c in _ERFC_SERIES]) * t * exp2(x * x * (-LOG2_E / 2))
    return x * (x < 0.0).choose(tail, code.spread(1.0) - tail)


def gelu_tanh(x: Value) -> Value:
    # (1 + tanh(u)) / 2 is the logistic function of 2u.
    scale = -2 * math.sqrt(2 / math.pi) * LOG2_E
    return x / (exp2((x * x).fma(0.044715 * scale, scale) * x) + 1.0)


def silu(x: Value) -> Value:
    return x / (exp2(x * -LOG2_E) + 1.0)


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "relu": relu,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "silu": silu,
}
