"""Loops over rows of any length, and sums across a vector."""

from collections.abc import Callable

from llvmlite import ir

from wavescope.kernels.cpu.codegen.ir import Function, Value


def each_vector(code: Function, length: Value, body: Callable[[Value, Value | None], None]) -> None:
    """`body(offset, None)` for each whole vector of a row, then `body(offset, count)` for what is left."""
    whole = length // code.lanes * code.lanes
    with code.loop(0, whole, code.lanes) as offset:
        body(offset, None)
    with code.when(whole < length):
        body(whole, length - whole)


def first_lanes(vector: Value, count: Value | None, filler: float) -> Value:
    return vector if count is None else (vector.code.lane_numbers() < count.to_float()).choose(vector, filler)


def across(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Every lane combined with every other, in every lane."""
    code = vector.code
    distance = 1
    while distance < code.lanes:
        order = ir.VectorType(ir.IntType(32), code.lanes)([lane ^ distance for lane in range(code.lanes)])
        vector = combine(vector, code.emit("shuffle_vector", vector.raw, vector.raw, order))
        distance *= 2
    return vector
