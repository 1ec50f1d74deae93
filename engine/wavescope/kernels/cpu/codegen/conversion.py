"""Convert a row of fp32 activations to the type that a product reads.

The row is padded with zeros to the weights' depth. Before it, backwards, lie two words for each span of
an integer row: its scale, and the number to add to its sums.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from wavescope.kernels.cpu.codegen.ir import INT, POINTER, Function, Value
from wavescope.kernels.cpu.codegen.lanes import across
from wavescope.kernels.cpu.codegen.products import Product, vector_of, view
from wavescope.kernels.cpu.elements import BYTES, DEPTH_UNIT
from wavescope.kernels.cpu.packing import INT16_ACTIVATION_NORM

_WORD = ir.IntType(32)
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits of a float
_LEAST_PEAK = 1e-30  # so that a span of zeros has a scale with an inverse
_SQUARABLE = (1e-15, 1e15)


def x_group(product: Product) -> int:
    """The elements of x that share a scale; 0 for the whole row."""
    return product.precision.group if product.precision.activations == "int8" else 0


def span_header(product: Product, row: Value, k: Value) -> Value:
    """Where the scale of element `k` of a converted row is."""
    return row + (k // x_group(product) * -2 - 2 if x_group(product) else -2)


def convert_function(module: Any, lanes: int, product: Product) -> Function:
    with Function(module, "convert", [POINTER, POINTER, INT, INT], lanes) as code:
        source, target, k, depth = code.arguments
        span = x_group(product) or depth
        with code.loop(0, depth, span) as start:
            row = _Span(product, source + start, target + start // product.x_per_word, k - start, span)
            if product.integer:
                row.quantise(span_header(product, target, start))
            else:
                row.each_vector(row.put_floats)
    return code


class _Span:
    def __init__(
        self, product: Product, source: Value, target: Value, left: Value, size: Value | int
    ) -> None:
        self._product = product
        self._code = source.code
        self._source, self._target = source, target
        self._size = self._code.value(size)
        self._whole = left.min(size) // DEPTH_UNIT * DEPTH_UNIT
        self._left = left

    def each_vector(self, body: Callable[[int, Value, Value], None]) -> None:
        """`body(turn, offset, vector)`. Vectors take turns, so that sums over them need not wait in line."""
        code = self._code
        for start, stop, ragged in ((0, self._whole, False), (self._whole, self._size, True)):
            with code.loop(start, stop, DEPTH_UNIT) as first:
                for turn in range(DEPTH_UNIT // code.lanes):
                    offset = first + turn * code.lanes
                    body(turn, offset, (self._source + offset).load(self._left - offset if ragged else None))

    def put_floats(self, _: int, offset: Value, vector: Value) -> None:
        code = self._code
        bits = view(vector, _WORD)
        if self._product.precision.activations == "bf16":
            builder, words = code.builder, vector_of(code, _WORD)
            sixteen, one, half = (words([number] * code.lanes) for number in (16, 1, 0x7FFF))
            to_even = builder.add(builder.and_(builder.lshr(bits, sixteen), one), half)
            nearest = builder.lshr(builder.add(bits, to_even), sixteen)
            bits = builder.select(vector.equals(vector).raw, nearest, words([0x7FC0] * code.lanes))
            bits = builder.shl(bits, sixteen) if self._product.x_type == "fp32" else bits
        self._put(offset, bits)

    def quantise(self, header: Value) -> None:
        code = self._code
        scale = self._scale()
        inverse = code.spread(1.0) / scale
        total = code.variable(code.spread(0.0))

        def put(_: int, offset: Value, vector: Value) -> None:
            shifted = vector.fma(inverse, _ROUNDER)
            total.set(total.get() + (shifted - _ROUNDER))
            self._put(offset, view(shifted, _WORD))

        self.each_vector(put)
        code.builder.store(code.builder.extract_element(scale.raw, _WORD(0)), header.raw, align=4)
        if self._product.unsigned_weights:
            first = code.builder.extract_element((across(total.get(), Value.__add__) * -128.0).raw, _WORD(0))
            start = code.external("llvm.fptosi.sat.i32.f32", _WORD, first)
            code.builder.store(start.raw, (header + 1).raw, align=4)

    def _scale(self) -> Value:
        code = self._code
        peak = code.variable(code.spread(_LEAST_PEAK))
        squares = [code.variable(code.spread(0.0)) for _ in range(DEPTH_UNIT // code.lanes)]

        def note(turn: int, _: Value, vector: Value) -> None:
            size = code.external(f"llvm.fabs.v{code.lanes}f32", code.vector, vector.raw)
            if self._product.saturates:
                swap = vector_of(code, _WORD)([lane ^ 1 for lane in range(code.lanes)])
                size = size + code.emit("shuffle_vector", size.raw, size.raw, swap)
            peak.set(_larger(peak.get(), size))
            squares[turn].set(vector.fma(vector, squares[turn].get()))

        self.each_vector(note)
        largest = across(peak.get(), _larger)
        if self._product.precision.activations == "int8":
            return largest / 127.0
        total = across(sum((part.get() for part in squares[1:]), squares[0].get()), Value.__add__)
        exact = (largest > _SQUARABLE[0]) & (largest < _SQUARABLE[1])
        bound = largest / INT16_ACTIVATION_NORM * _root(code.spread(self._size.to_float()))
        return exact.choose(_root(total) / INT16_ACTIVATION_NORM, bound)

    def _put(self, offset: Value, words: Any) -> None:
        """Store the low bits of each word."""
        code, product = self._code, self._product
        if product.integer and product.parts == 2:
            order = [first + place for first in range(0, code.lanes, 4) for place in (0, 2, 1, 3)]
            words = code.builder.shuffle_vector(words, words, words.type(order))
        narrow = code.builder.trunc(words, ir.VectorType(ir.IntType(8 * BYTES[product.x_type]), code.lanes))
        code.builder.store(narrow, (self._target + offset // product.x_per_word).raw, align=4)


def _root(x: Value) -> Value:
    return x.code.external(f"llvm.sqrt.v{x.code.lanes}f32", x.code.vector, x.raw)


def _larger(left: Value, right: Value) -> Value:
    """Of sizes, by their bits: then NaN is the largest, and reaches the scale and so the result."""
    code = left.code
    bits = [view(side, _WORD) for side in (left, right)]
    return code.emit(
        "bitcast", code.external(f"llvm.umax.v{code.lanes}i32", bits[0].type, *bits).raw, code.vector
    )
