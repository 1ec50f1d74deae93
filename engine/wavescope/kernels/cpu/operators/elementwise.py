"""Sums, products and activations. PyTorch's are as fast, but a tape cannot replay them."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from wavescope.kernels.cpu.codegen.ir import POINTER, Function, Value
from wavescope.kernels.cpu.codegen.jit import Vectors
from wavescope.kernels.cpu.codegen.lanes import each_vector
from wavescope.kernels.cpu.codegen.vector_math import ACTIVATIONS
from wavescope.kernels.cpu.launching import address, allocate, float_bits, read_arguments, read_float, start

_TILE_FLOATS = 1 << 13
_BINARY: dict[str, Callable[[Value, Value], Value]] = {"add": Value.__add__, "mul": Value.__mul__}
_NUMBERS = {name: number for number, name in enumerate([*_BINARY, "scale", *ACTIVATIONS])}


def elementwise(x: Tensor, y: Tensor | None = None, *, kind: str, by: float = 1.0) -> Tensor:
    """x + y ("add"), x * y ("mul"), x * by ("scale"), or an activation of x. y broadcasts to x's shape."""
    out = allocate(x, x.shape)
    if out.numel():
        width = x.shape[-1] if x.dim() else 1
        x, x_stride = _rows(x, width)
        y, y_stride = (None, 0) if y is None else _rows(y.expand(out.shape), width)
        sizes = (x_stride, y_stride, out.numel() // width, width, _NUMBERS[kind], float_bits(by))
        start(generate, (address(x), address(y), address(out), *sizes), out.numel())
    return out


def _rows(x: Tensor, width: int) -> tuple[Tensor, int]:
    """The tensor as evenly spaced rows, copied only if it must be, and their stride."""
    rows = x if x.is_contiguous() else x.reshape(-1, width)
    return (rows, rows.stride(0)) if rows is not x and rows.stride(1) == 1 else (rows.contiguous(), width)


def generate(module: Any, vectors: Vectors) -> None:
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        x, y, out, x_stride, y_stride, rows, width, chosen, by = read_arguments(block, 3, 6)
        height = code.value(_TILE_FLOATS).ceil_div(width)
        with (
            code.claim(block, rows.ceil_div(height)) as claim,
            code.loop(claim * height, ((claim + 1) * height).min(rows)) as row,
        ):
            for kind, number in _NUMBERS.items():

                def apply(column: Value, count: Value | None, kind: str = kind) -> None:
                    left = (x + (row * x_stride + column)).load(count)
                    if kind in _BINARY:
                        result = _BINARY[kind](left, (y + (row * y_stride + column)).load(count))
                    else:
                        result = left * read_float(by) if kind == "scale" else ACTIVATIONS[kind](left)
                    (out + (row * width + column)).store(result, count)

                with code.when(chosen.equals(number)):
                    each_vector(code, width, apply)
