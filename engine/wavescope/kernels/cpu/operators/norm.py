"""Layer norm and RMS norm, a row at a time while it is in cache."""

from typing import Any

from torch import Tensor

from wavescope.kernels.cpu.codegen.ir import POINTER, Function, Value
from wavescope.kernels.cpu.codegen.jit import Vectors
from wavescope.kernels.cpu.codegen.lanes import across, each_vector, first_lanes
from wavescope.kernels.cpu.launching import address, allocate, float_bits, read_arguments, read_float, start
from wavescope.kernels.operands import OperandError

_ROWS_PER_TILE = 16


def norm(x: Tensor, gain: Tensor | None, shift: Tensor | None, eps: float, centre: bool) -> Tensor:
    """Normalise the last dimension. Without `centre` the mean is left in, as in RMS norm."""
    x = x.contiguous()
    width = x.shape[-1]
    count = x.numel()
    gain, shift = (None if vector is None else vector.contiguous() for vector in (gain, shift))
    if (gain is not None and gain.numel() != width) or (shift is not None and shift.numel() != width):
        raise OperandError(f"The gain and the shift must have {width} elements, like a row.")
    out = allocate(x, x.shape)
    if count:
        pointers = (address(x), address(gain), address(shift), address(out))
        start(generate, (*pointers, count // width, width, float_bits(eps), centre), count)
    return out


def generate(module: Any, vectors: Vectors) -> None:
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        x, gain, shift, out, rows, width, eps, centre = read_arguments(block, 4, 4)
        with (
            code.claim(block, rows.ceil_div(_ROWS_PER_TILE)) as claim,
            code.loop(claim * _ROWS_PER_TILE, ((claim + 1) * _ROWS_PER_TILE).min(rows)) as row,
        ):
            source, target = x + row * width, out + row * width
            mean, factor = _moments(code, source, width, read_float(eps), centre)

            def write(offset: Value, count: Value | None) -> None:
                result = code.variable(((source + offset).load(count) - mean) * factor)
                with code.when(gain.is_set()):
                    result.set(result.get() * (gain + offset).load(count))
                with code.when(shift.is_set()):
                    result.set(result.get() + (shift + offset).load(count))
                (target + offset).store(result.get(), count)

            each_vector(code, width, write)


def _moments(code: Function, row: Value, width: Value, eps: Value, centre: Value) -> tuple[Value, Value]:
    """The mean, and 1 / deviation. Two passes, since the mean of squares cancels badly far from zero."""
    total, squares = code.variable(code.spread(0.0)), code.variable(code.spread(0.0))
    with code.when(centre > 0):
        each_vector(code, width, lambda offset, count: total.set(total.get() + (row + offset).load(count)))
    mean = across(total.get(), Value.__add__) / width.to_float()

    def add_squares(offset: Value, count: Value | None) -> None:
        difference = first_lanes((row + offset).load(count) - mean, count, 0.0)
        squares.set(squares.get() + difference * difference)

    each_vector(code, width, add_squares)
    variance = across(squares.get(), Value.__add__) / width.to_float() + eps
    return mean, code.spread(1.0) / code.external(f"llvm.sqrt.v{code.lanes}f32", code.vector, variance.raw)
