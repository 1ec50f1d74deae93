"""The innermost loop of every CPU kernel: a few rows times a few vectors, summed in registers."""

from collections.abc import Callable, Sequence

from wavescope.kernels.cpu.codegen.ir import Function, Operand, Value

ROWS = 6
UNROLL = 4


def multiply(
    code: Function,
    rows: Sequence[Value],
    columns: Sequence[Value],
    depth: Value,
    steps: tuple[Operand, Operand],
    each_step: Callable[[Value], None] | None = None,
) -> list[list[Value]]:
    """sums[r][c] = sum over k of rows[r][k * steps[0]] * (the vector at columns[c] + k * steps[1])."""
    sums = [[code.variable(code.spread(0.0)) for _ in columns] for _ in rows]

    def step(k: Value) -> None:
        vectors = [(column + k * steps[1]).load() for column in columns]
        for row, row_sums in zip(rows, sums, strict=True):
            factor = code.spread((row + k * steps[0]).scalar())
            for vector, total in zip(vectors, row_sums, strict=True):
                total.set(factor.fma(vector, total.get()))
        if each_step:
            each_step(k)

    whole = depth // UNROLL * UNROLL
    with code.loop(0, whole, UNROLL) as k:
        for offset in range(UNROLL):
            step(k + offset)
    with code.loop(whole, depth) as k:
        step(k)
    return [[total.get() for total in row_sums] for row_sums in sums]


def even_share(size: Value, unit: int, index: Value, parts: Value) -> tuple[Value, Value]:
    """The start and length of part `index`, with `size` cut in whole units as evenly as may be.

    A block size only sets how many tiles there are. A sliver of a last tile would leave a core idle.
    """
    units = size.ceil_div(unit)
    start = index * units // parts * unit
    return start, ((index + 1) * units // parts * unit).min(size) - start
