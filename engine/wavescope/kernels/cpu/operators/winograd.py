"""3x3 convolution by Winograd's minimal filtering, F(2,3) and F(4,3).

Each square of pixels d becomes B d B^T and each filter g becomes G g G^T. Their products, summed over
channels, are one batched GEMM, and A m A^T turns each result back into a square of outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.codegen.ir import POINTER, Function, Value
from wavescope.kernels.cpu.codegen.vector_math import ACTIVATIONS
from wavescope.kernels.cpu.gemm import ACTIVATION_NUMBERS, PackedWeight, gemm, pack
from wavescope.kernels.cpu.launching import address, allocate, packed_address, read_arguments, start
from wavescope.kernels.cpu.operators.images import (
    Pair,
    Window,
    addend,
    chunks,
    new_image,
    pixels,
    window_arguments,
)
from wavescope.kernels.operands import OperandError

Matrix = Sequence[Sequence[float]]

# fmt: off
_B: dict[int, Matrix] = {
    2: [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
    4: [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]],
}
_G: dict[int, Matrix] = {
    2: [[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]],
    4: [[1 / 4, 0, 0], [-1 / 6, -1 / 6, -1 / 6], [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6], [1 / 24, -1 / 12, 1 / 6], [0, 0, 1]],
}
_A: dict[int, Matrix] = {
    2: [[1, 1, 1, 0], [0, 1, -1, -1]],
    4: [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
}
# fmt: on
_MIN_CHUNK = 96  # squares; the GEMM reads all the filters again for each chunk


@dataclass(frozen=True, slots=True)
class Filters:
    packed: PackedWeight
    bias: Tensor
    zeros: Tensor  # a pixel of padding
    side: int


def pack_filters(weight: Tensor, bias: Tensor | None, side: int) -> Filters:
    """Filters [outputs, inputs, 3, 3] for squares of `side` (2 or 4) outputs."""
    outputs, inputs, *window = weight.shape
    lanes = jit.host().vectors.lanes
    if window != [3, 3] or outputs % lanes or inputs % lanes:
        raise OperandError(
            f"Winograd takes 3x3 filters with channels in multiples of {lanes}; got {list(weight.shape)}."
        )
    g = weight.new_tensor(_G[side])
    transformed = (torch.kron(g, g) @ weight.reshape(-1, 9).T).view(-1, outputs, inputs)
    bias = weight.new_zeros(outputs) if bias is None else bias.contiguous()
    return Filters(pack(transformed), bias, weight.new_zeros(inputs), side)


def conv(
    x: Tensor, filters: Filters, residual: Tensor | None, padding: Pair, activation: str | None
) -> Tensor:
    """activation(conv2d(x) + residual) at stride 1, with channels innermost in the result."""
    x = pixels(x)
    weight = filters.packed
    side = filters.side
    if x.shape[3] != weight.k:
        raise OperandError(f"The filters were packed for {weight.k} channels, not {x.shape[3]}.")
    walk = window_arguments(x, (3, 3), (1, 1), padding)
    out = new_image(x, walk, weight.n)
    residual = addend(residual, out)
    height, width = walk[3:5]
    rows, columns = -(-height // side), -(-width // side)
    grid = (rows, columns, side + 2, side + 2, side, side)
    squares = len(x) * rows * columns
    for first, count in chunks(squares, weight.groups * (weight.k + weight.n), _MIN_CHUNK):
        spread = allocate(x, (weight.groups, count, weight.k))
        pointers = (address(x), packed_address(filters.zeros), address(spread))
        start(_gather, (*pointers, first, count, *walk[:3], *grid, *padding), spread.numel(), side)
        products = gemm(spread, weight)
        operands = (address(products), packed_address(filters.bias), address(residual), address(out))
        sizes = (first, count, ACTIVATION_NUMBERS[activation], height, width, weight.n, *grid, 0, 0)
        start(_scatter, (*operands, *sizes), products.numel(), side)
    return out.permute(0, 3, 1, 2)


def _combine(weights: Sequence[float], values: Sequence[Value]) -> Value:
    terms = sorted(
        ((w, value) for w, value in zip(weights, values, strict=True) if w), key=lambda term: term[0] != 1
    )
    total = terms[0][1] * float(terms[0][0])
    for weight, value in terms[1:]:
        if abs(weight) == 1:
            total = total + value if weight == 1 else total - value
        else:
            total = value.fma(float(weight), total)
    return total


def _transform(matrix: Matrix, square: Sequence[Sequence[Value]]) -> list[Value]:
    """matrix @ square @ matrix.T, row after row."""
    halves = [[_combine(weights, row) for row in square] for weights in matrix]
    return [_combine(weights, half) for weights in matrix for half in halves]


def _gather(module: Any, vectors: jit.Vectors, side: int) -> None:
    size = side + 2
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        x, zeros, spread, first, count, *rest = read_arguments(block, 3, 2 + len(Window._fields))
        walk = Window(*rest)
        with code.claim(block, count) as square:
            image, top, left = walk.corner(first + square)

            def pixel(row: Value, column: Value) -> Value:
                inside = (row >= 0) & (row < walk.height) & (column >= 0) & (column < walk.width)
                return inside.choose(x + walk.offset(image, row, column), zeros)

            sources = [[pixel(top + i, left + j) for j in range(size)] for i in range(size)]
            with code.loop(0, walk.channels, vectors.lanes) as channel:
                loaded = [[(source + channel).load() for source in row] for row in sources]
                for plane, value in enumerate(_transform(_B[side], loaded)):
                    (spread + ((count * plane + square) * walk.channels + channel)).store(value)


def _scatter(module: Any, vectors: jit.Vectors, side: int) -> None:
    size = side + 2
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        products, bias, residual, out, first, count, activation, *rest = read_arguments(
            block, 4, 3 + len(Window._fields)
        )
        walk = Window(*rest)
        finished = code.stack(code.vector, side * side)
        with code.claim(block, count) as square:
            image, top, left = walk.corner(first + square)
            with code.loop(0, walk.channels, vectors.lanes) as channel:
                planes = [
                    products + ((count * plane + square) * walk.channels + channel)
                    for plane in range(size * size)
                ]
                loaded = [[planes[i * size + j].load() for j in range(size)] for i in range(size)]
                for index, value in enumerate(_transform(_A[side], loaded)):
                    (finished + index * vectors.lanes).store(value + (bias + channel).load())
                with (
                    code.loop(0, (walk.height - top).min(side)) as i,
                    code.loop(0, (walk.width - left).min(side)) as j,
                ):
                    place = walk.offset(image, top + i, left + j) + channel
                    value = (finished + (i * side + j) * vectors.lanes).load()
                    (out + place).store(_epilogue(code, value, residual, place, activation))


def _epilogue(code: Function, value: Value, residual: Value, place: Value, activation: Value) -> Value:
    result = code.variable(value)
    with code.when(residual.is_set()):
        result.set(value + (residual + place).load())
    for name, function in ACTIVATIONS.items():
        with code.when(activation.equals(ACTIVATION_NUMBERS[name])):
            result.set(function(result.get()))
    return result.get()
