"""The innermost loop of every CPU kernel: a few rows times a few vectors, summed in registers."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from wavescope.kernels.cpu.codegen.ir import Function, Operand, Value
from wavescope.kernels.cpu.codegen.jit import Vectors
from wavescope.kernels.cpu.codegen.products import Product

ROWS = 6
UNROLL = 4
_FLOATS = Product()


def strip_rows(vectors: Vectors, product: Product) -> int:
    """Rows in a register tile. Products that need temporaries leave 16 registers too few for six."""
    return ROWS - (product.integer and vectors.registers == 16 and "vpdpbusd" not in vectors.dots)


def multiply(
    code: Function,
    rows: Sequence[Value],
    columns: Sequence[Value],
    depth: Value,
    steps: tuple[Operand, Operand],
    each_step: Callable[[Value], None] | None = None,
    product: Product = _FLOATS,
) -> list[list[Value]]:
    """sums[r][c] = sum over k of rows[r][k * steps[0]] * (the vector at columns[c] + k * steps[1]).

    `depth` counts the columns' 32-bit words, each of which meets `product.parts` words of a row.
    """
    sums = [[code.variable(product.zero(code)) for _ in columns] for _ in rows]

    def step(k: Value) -> None:
        for part in range(product.parts):
            vectors = [product.weights(column + k * steps[1], part) for column in columns]
            for row, row_sums in zip(rows, sums, strict=True):
                factor = product.factor(row + (k * product.parts + part) * steps[0])
                for vector, total in zip(vectors, row_sums, strict=True):
                    total.set(product.add(total.get(), factor, vector))
            if product.precision.group:
                _fence(code)
        if each_step:
            each_step(k)

    # A group that would take two turns of the loop takes one: LLVM reshapes so short a loop, and spills.
    unroll = (
        UNROLL // product.parts * (2 if product.precision.group == 2 * UNROLL * product.x_per_word else 1)
    )
    whole = depth // unroll * unroll
    with code.loop(0, whole, unroll) as k:
        for offset in range(unroll):
            step(k + offset)
    if product.precision.depth_unit < UNROLL:
        with code.loop(whole, depth) as k:
            step(k)
    return [[total.get() for total in row_sums] for row_sums in sums]


def _fence(code: Function) -> None:
    """No load moves across this. LLVM would hoist later steps' loads, and spill the sums to hold them."""
    code.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


def even_share(size: Value, unit: int, index: Value, parts: Value) -> tuple[Value, Value]:
    """The start and length of part `index`, with `size` cut in whole units as evenly as may be.

    A block size only sets how many tiles there are. A sliver of a last tile would leave a core idle.
    """
    units = size.ceil_div(unit)
    start = index * units // parts * unit
    return start, ((index + 1) * units // parts * unit).min(size) - start
