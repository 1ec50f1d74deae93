"""Generates the GEMM worker: dense, batched and grouped, with the tile sizes as run-time arguments.

Weights are packed as [group][panel][k][column]. A worker takes one block_m x block_n tile at a
time and walks it by k block, then panel, then six rows, so a panel is read from memory once.
"""

from typing import Any, NamedTuple

from llvmlite import ir

from wavescope.kernels.cpu.codegen.ir import INT, POINTER, Function, Value
from wavescope.kernels.cpu.codegen.jit import Vectors
from wavescope.kernels.cpu.codegen.lanes import each_vector
from wavescope.kernels.cpu.codegen.register_tile import ROWS, even_share, multiply
from wavescope.kernels.cpu.codegen.vector_math import ACTIVATIONS
from wavescope.kernels.cpu.launching import read_arguments

_LINE = 16  # floats in a cache line
_FRACTION = 256  # the prefetch pointer moves in 256ths of a float


class Arguments(NamedTuple):
    """What `gemm.py` passes, in order. Strides are in floats."""

    x: Value
    weight: Value
    bias: Value  # padded like the weight; zeros where there is none
    residual: Value  # null, or laid out like `out`
    out: Value
    ends: Value  # null if each group has m rows, else the row at which each group ends
    groups: Value
    m: Value
    n: Value
    k: Value
    x_stride: Value
    out_stride: Value
    activation: Value
    block_m: Value
    block_n: Value
    block_k: Value
    copy_x: Value
    prefetch: Value


_POINTERS = 6


class _Strip(NamedTuple):
    """One call of a register tile: out = x @ panel + addend + bias."""

    x: Value
    panel: Value
    out: Value
    addend: Value  # may be null
    bias: Value  # may be null
    ahead: Value  # weights to prefetch meanwhile
    x_stride: Value
    out_stride: Value
    panel_stride: Value
    depth: Value
    columns: Value
    ahead_step: Value


_STRIP_TYPES = [POINTER] * 6 + [INT] * 6


def generate(module: Any, vectors: Vectors) -> None:
    tile = _tile_function(module, vectors)
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        given = _read_arguments(block)
        column_tiles = given.n.ceil_div(given.block_n)
        floats = given.block_m.min(given.m) * (given.block_k.min(given.k) + _LINE)
        scratch = code.variable(code.value(0).to_pointer())
        with code.when(given.copy_x > 0):
            scratch.set(code.external("malloc", POINTER, (floats * 4).raw))
        # Tiles are drawn in rising order, so each thread walks the groups once.
        group, before = code.variable(0), code.variable(0)
        with code.claim(block, _row_tiles(code, given) * column_tiles) as index:
            with code.loop(group.get(), given.groups) as candidate:
                tiles = _group_rows(code, given, candidate)[1].ceil_div(given.block_m) * column_tiles
                with code.when(candidate.equals(group.get()) & (index >= before.get() + tiles)):
                    before.set(before.get() + tiles)
                    group.set(candidate + 1)
            first, rows = _group_rows(code, given, group.get())
            local = index - before.get()
            row_tiles = rows.ceil_div(given.block_m)
            row, height = even_share(rows, 1, local % row_tiles, row_tiles)
            columns = even_share(given.n, vectors.panel, local // row_tiles, column_tiles)
            code.call(tile, block, scratch.get(), group.get(), first + row, height, *columns)
        code.external("free", ir.VoidType(), scratch.get().raw)


def _read_arguments(block: Value) -> Arguments:
    return Arguments(*read_arguments(block, _POINTERS, len(Arguments._fields) - _POINTERS))


def _group_rows(code: Function, given: Arguments, group: Value) -> tuple[Value, Value]:
    """A group's first row and its number of rows."""
    first, end = code.variable(group * given.m), code.variable((group + 1) * given.m)
    with code.when(given.ends.is_set()):
        first.set((group > 0).choose(given.ends.integer((group - 1).max(0)), 0))
        end.set(given.ends.integer(group))
    return first.get(), end.get() - first.get()


def _row_tiles(code: Function, given: Arguments) -> Value:
    total = code.variable(0)
    with code.loop(0, given.groups) as group:
        total.set(total.get() + _group_rows(code, given, group)[1].ceil_div(given.block_m))
    return total.get()


def _tile_function(module: Any, vectors: Vectors) -> Function:
    sweep = _sweep_function(module, vectors)
    activate = _activate_function(module, vectors)
    with Function(module, "tile", [POINTER] * 2 + [INT] * 5, vectors.lanes) as code:
        block, scratch, group, row, rows, column, columns = code.arguments
        given = _read_arguments(block)
        null = code.value(0).to_pointer()
        packed_column = group * given.n.ceil_div(vectors.panel) * vectors.panel + column
        corner = row * given.out_stride + column
        out, residual = given.out + corner, given.residual.is_set().choose(given.residual + corner, null)
        with code.loop(0, given.k, given.block_k) as k:
            depth = (given.k - k).min(given.block_k)
            x, x_stride = _stage(
                code, given.x + (row * given.x_stride + k), given.x_stride, rows, depth, scratch
            )
            panel = given.weight + (packed_column * given.k + k * vectors.panel)
            strip = _Strip(
                x=x,
                panel=panel,
                out=out,
                addend=k.equals(0).choose(residual, out),
                bias=k.equals(0).choose(given.bias + packed_column, null),
                ahead=panel + (k + depth < given.k).choose(depth * vectors.panel, 0),
                x_stride=x_stride,
                out_stride=given.out_stride,
                panel_stride=given.k * vectors.panel,
                depth=depth,
                columns=columns,
                ahead_step=given.prefetch * (vectors.panel * _FRACTION) // rows.ceil_div(ROWS),
            )
            code.call(sweep, *strip, rows)
        code.call(activate, out, given.out_stride, rows, columns, given.activation)
    return code


def _stage(
    code: Function, x: Value, stride: Value, rows: Value, depth: Value, scratch: Value
) -> tuple[Value, Value]:
    """Copy a block of x into scratch, if there is any: rows a power of two apart evict each other."""
    with code.when(scratch.is_set()), code.loop(0, rows) as row:
        source, target = x + row * stride, scratch + row * (depth + _LINE)
        code.external("memcpy", POINTER, target.raw, source.raw, (depth * 4).raw)
    return scratch.is_set().choose(scratch, x), scratch.is_set().choose(depth + _LINE, stride)


def _sweep_function(module: Any, vectors: Vectors) -> Function:
    """One k block of a tile."""
    single_panel_strips = {rows: _strip_function(module, vectors, rows, 1) for rows in range(1, ROWS + 1)}
    # Few rows leave too few sums in flight to hide the FMA's latency, so they take several panels at once.
    panels_by_rows = {1: 4, 2: 2, 3: 2}
    multi_panel_strips = {
        rows: _strip_function(module, vectors, rows, panels) for rows, panels in panels_by_rows.items()
    }
    with Function(module, "sweep", [*_STRIP_TYPES, INT], vectors.lanes) as code:
        whole = _Strip(*code.arguments[:-1])
        rows = code.arguments[-1]
        done = code.variable(0)
        for height, panels in panels_by_rows.items():
            width = panels * vectors.panel
            with code.when(rows.equals(height)):
                done.set(whole.columns // width * width)
                with code.loop(0, done.get(), width) as column:
                    code.call(multi_panel_strips[height], *_part(whole, code.value(0), column, vectors))
        strips = rows.ceil_div(ROWS)
        # As `even_share`, with the divisions outside the loop: 8 rows run faster as 4 + 4 than as 6 + 2.
        short, taller = rows // strips, rows % strips
        with code.loop(done.get(), whole.columns, vectors.panel) as column, code.loop(0, strips) as index:
            part = _part(whole, index * short + index.min(taller), column, vectors)
            following = (part.columns > vectors.panel).choose(part.panel + whole.panel_stride, whole.ahead)
            part = part._replace(ahead=following + index * whole.depth * whole.ahead_step // _FRACTION)
            for height, strip in single_panel_strips.items():
                with code.when((index < taller).choose(short + 1, short).equals(height)):
                    code.call(strip, *part)
    return code


def _part(whole: _Strip, row: Value, column: Value, vectors: Vectors) -> _Strip:
    corner = row * whole.out_stride + column
    return whole._replace(
        x=whole.x + row * whole.x_stride,
        panel=whole.panel + column // vectors.panel * whole.panel_stride,
        out=whole.out + corner,
        addend=whole.addend + whole.addend.is_set().choose(corner, 0),
        bias=whole.bias + whole.bias.is_set().choose(column, 0),
        columns=whole.columns - column,
    )


def _strip_function(module: Any, vectors: Vectors, rows: int, panels: int) -> Function:
    with Function(module, f"strip_{rows}x{panels}", _STRIP_TYPES, vectors.lanes) as code:
        strip = _Strip(*code.arguments)
        starts = [strip.panel + strip.panel_stride * panel for panel in range(panels)]
        columns = [start + lane for start in starts for lane in range(0, vectors.panel, vectors.lanes)]
        ahead = code.variable(strip.ahead)
        step_bytes = strip.ahead_step * 4 // _FRACTION

        def prefetch(_: Value) -> None:
            for line in range(0, vectors.panel, _LINE):
                (ahead.get() + line).prefetch(locality=2)
            ahead.set(code.emit("gep", ahead.get().raw, [step_bytes.raw], source_etype=ir.IntType(8)))

        for row in range(rows):
            (strip.out + strip.out_stride * row).prefetch()
        x_rows = [strip.x + strip.x_stride * row for row in range(rows)]
        sums = multiply(
            code, x_rows, columns, strip.depth, (1, vectors.panel), prefetch if panels == 1 else None
        )
        with code.when(strip.columns >= panels * vectors.panel):
            _finish(code, strip, sums, ragged=False)
        if panels == 1:
            with code.when(strip.columns < vectors.panel):
                _finish(code, strip, sums, ragged=True)
    return code


def _finish(code: Function, strip: _Strip, sums: list[list[Value]], ragged: bool) -> None:
    cells = [
        (code.variable(total), strip.out_stride * row + lane, lane, strip.columns - lane if ragged else None)
        for row, row_sums in enumerate(sums)
        for total, lane in zip(row_sums, range(0, len(row_sums) * code.lanes, code.lanes), strict=True)
    ]
    with code.when(strip.bias.is_set()):
        for total, _, lane, _ in cells:
            total.set(total.get() + (strip.bias + lane).load())
    with code.when(strip.addend.is_set()):
        for total, offset, _, count in cells:
            total.set(total.get() + (strip.addend + offset).load(count))
    for total, offset, _, count in cells:
        (strip.out + offset).store(total.get(), count)


def _activate_function(module: Any, vectors: Vectors) -> Function:
    """Applies activation number 1, 2, ... to a finished tile while it is still in cache."""
    with Function(module, "activate", [POINTER] + [INT] * 4, vectors.lanes) as code:
        out, stride, rows, columns, chosen = code.arguments
        for number, activation in enumerate(ACTIVATIONS.values(), start=1):
            with code.when(chosen.equals(number)), code.loop(0, rows) as row:

                def apply(column: Value, count: Value | None, activation: Any = activation) -> None:
                    cell = out + (row * stride + column)
                    cell.store(activation(cell.load(count)), count)

                each_vector(code, columns, apply)
    return code
