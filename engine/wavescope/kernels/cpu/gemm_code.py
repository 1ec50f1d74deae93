"""Generates the GEMM worker: dense, batched and grouped, with the tile sizes as run-time arguments.

Weights are laid out by `packing.py`. A worker takes one block_m x block_n tile at a time and walks it by
k block, then panel, then a few rows, so a panel is read from memory once. The element types are a parameter:
unless both are fp32, a worker first converts the tile's rows of x, and keeps them for its next tile.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir

from wavescope.kernels.cpu.codegen.conversion import convert_function, span_header, x_group
from wavescope.kernels.cpu.codegen.ir import INT, POINTER, Function, Value
from wavescope.kernels.cpu.codegen.jit import Vectors
from wavescope.kernels.cpu.codegen.lanes import each_vector
from wavescope.kernels.cpu.codegen.products import Product, bf16_vector
from wavescope.kernels.cpu.codegen.register_tile import even_share, multiply, strip_rows
from wavescope.kernels.cpu.codegen.vector_math import ACTIVATIONS
from wavescope.kernels.cpu.elements import FP32, Precision
from wavescope.kernels.cpu.launching import read_arguments

_LINE = 16  # floats in a cache line
_STREAM_AHEAD = 1280  # floats; from 4 to 8 KB did about as well
_STREAMS, _STREAMS_AHEAD = 3, 160  # of a single row, and the floats by which each is prefetched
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
    first: Value  # the element of k at which to start
    depth: Value
    columns: Value
    ahead_step: Value


_STRIP_TYPES = [POINTER] * 6 + [INT] * 7


def generate(module: Any, vectors: Vectors, precision: Precision = FP32) -> None:
    product = Product.on(vectors, precision)
    tile = _tile_function(module, vectors, product)
    convert = None if precision == FP32 else convert_function(module, vectors.lanes, product)
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        given = _read_arguments(block)
        column_tiles = given.n.ceil_div(given.block_n)
        header, stride = _converted_row(product, given.k)
        floats = given.block_m.min(given.m) * (stride if convert else given.block_k.min(given.k) + _LINE)
        scratch = code.variable(code.value(0).to_pointer())
        with code.when(given.copy_x + int(bool(convert)) > 0):
            scratch.set(code.external("malloc", POINTER, (floats * 4).raw))
        # Tiles are drawn in rising order, so each thread walks the groups once.
        group, before, converted = code.variable(0), code.variable(0), code.variable(-1)
        with code.claim(block, _row_tiles(code, given) * column_tiles) as index:
            with code.loop(group.get(), given.groups) as candidate:
                tiles = _group_rows(code, given, candidate)[1].ceil_div(given.block_m) * column_tiles
                with code.when(candidate.equals(group.get()) & (index >= before.get() + tiles)):
                    before.set(before.get() + tiles)
                    group.set(candidate + 1)
            first, rows = _group_rows(code, given, group.get())
            local = index - before.get()
            row_tiles = rows.ceil_div(given.block_m)
            across = local % column_tiles if convert else local // row_tiles
            row, height = even_share(
                rows, 1, local // column_tiles if convert else local % row_tiles, row_tiles
            )
            if convert:
                with code.when(converted.get() < first + row), code.loop(0, height) as line:
                    source, target = (first + row + line) * given.x_stride, line * stride + header
                    depth = _padded(product, given.k)
                    code.call(convert, given.x + source, scratch.get() + target, given.k, depth)
                converted.set(first + row)
            columns = even_share(given.n, vectors.panel, across, column_tiles)
            code.call(tile, block, scratch.get(), group.get(), first + row, height, *columns)
        code.external("free", ir.VoidType(), scratch.get().raw)


def _padded(product: Product, k: Value) -> Value:
    return k.ceil_div(product.precision.depth_unit) * product.precision.depth_unit


def _converted_row(product: Product, k: Value) -> tuple[Value, Value]:
    """The words before a converted row of x, and from one to the next: an odd number of cache lines."""
    header = _padded(product, k) // (x_group(product) or _padded(product, k)) * 2
    lines = (header + _padded(product, k) // product.x_per_word).ceil_div(_LINE)
    return header, (lines // 2 * 2 + 1) * _LINE


def _panel_words(product: Product, vectors: Vectors, depth: Value) -> Value:
    """Of a panel's first `depth` elements of k, with their scales."""
    precision = product.precision
    spans = depth // precision.group if precision.group else depth.code.value(int(precision.scaled))
    return depth // precision.per_word * vectors.panel + spans * (vectors.panel // 2)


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


def _tile_function(module: Any, vectors: Vectors, product: Product) -> Function:
    sweep = _sweep_function(module, vectors, product)
    activate = _activate_function(module, vectors)
    with Function(module, "tile", [POINTER] * 2 + [INT] * 5, vectors.lanes) as code:
        block, scratch, group, row, rows, column, columns = code.arguments
        given = _read_arguments(block)
        null = code.value(0).to_pointer()
        packed_column = group * given.n.ceil_div(vectors.panel) * vectors.panel + column
        corner = row * given.out_stride + column
        out, residual = given.out + corner, given.residual.is_set().choose(given.residual + corner, null)
        whole, block_k = _padded(product, given.k), _padded(product, given.block_k)
        panel_stride = _panel_words(product, vectors, whole)
        strips = rows.ceil_div(strip_rows(vectors, product))
        panel = given.weight + packed_column // vectors.panel * panel_stride
        with code.loop(0, whole, block_k) as k:
            depth = (whole - k).min(block_k)
            if product.precision == FP32:
                source = given.x + (row * given.x_stride + k)
                x, x_stride = _stage(code, source, given.x_stride, rows, depth, scratch)
            else:
                header, x_stride = _converted_row(product, given.k)
                x = scratch + header
            strip = _Strip(
                x=x,
                panel=panel,
                out=out,
                addend=k.equals(0).choose(residual, out),
                bias=k.equals(0).choose(given.bias + packed_column, null),
                ahead=panel + _panel_words(product, vectors, (k + depth < whole).choose(k + depth, k)),
                x_stride=x_stride,
                out_stride=given.out_stride,
                panel_stride=panel_stride,
                first=k,
                depth=depth,
                columns=columns,
                ahead_step=given.prefetch * _ahead_step(product, vectors) // strips,
            )
            code.call(sweep, *strip, rows)
        code.call(activate, out, given.out_stride, rows, columns, given.activation)
    return code


def _ahead_step(product: Product, vectors: Vectors) -> int:
    """How far a panel moves on for each word along k, its scales counted in."""
    group = product.precision.group
    return vectors.panel * (_FRACTION + (2 * _FRACTION // group if group else 0))


def _stage(
    code: Function, x: Value, stride: Value, rows: Value, depth: Value, scratch: Value
) -> tuple[Value, Value]:
    """Copy a block of x into scratch, if there is any: rows a power of two apart evict each other."""
    with code.when(scratch.is_set()), code.loop(0, rows) as row:
        source, target = x + row * stride, scratch + row * (depth + _LINE)
        code.external("memcpy", POINTER, target.raw, source.raw, (depth * 4).raw)
    return scratch.is_set().choose(scratch, x), scratch.is_set().choose(depth + _LINE, stride)


def _sweep_function(module: Any, vectors: Vectors, product: Product) -> Function:
    """One k block of a tile."""
    tallest = strip_rows(vectors, product)
    functions = {rows: _strip_function(module, vectors, product, rows) for rows in range(1, tallest + 1)}
    with Function(module, "sweep", [*_STRIP_TYPES, INT], vectors.lanes) as code:
        whole = _Strip(*code.arguments[:-1])
        rows = code.arguments[-1]
        strips = rows.ceil_div(tallest)
        # As `even_share`, with the divisions outside the loop: 8 rows run faster as 4 + 4 than as 6 + 2.
        short, taller = rows // strips, rows % strips
        skipped = _panel_words(product, vectors, whole.first)
        words = whole.depth // product.precision.per_word
        done = _streamed(module, vectors, product, whole, rows)
        with code.loop(done, whole.columns, vectors.panel) as column, code.loop(0, strips) as index:
            part = _part(whole, index * short + index.min(taller), column, vectors)
            following = (part.columns > vectors.panel).choose(
                part.panel + whole.panel_stride + skipped, whole.ahead
            )
            # A single strip waits for memory, so it fetches its own panel a page ahead.
            following = (strips > 1).choose(following, part.panel + skipped + _STREAM_AHEAD)
            part = part._replace(ahead=following + index * words * whole.ahead_step // _FRACTION)
            for height, strip in functions.items():
                with code.when((index < taller).choose(short + 1, short).equals(height)):
                    code.call(strip, *part)
    return code


def _streamed(module: Any, vectors: Vectors, product: Product, whole: _Strip, rows: Value) -> Value:
    """Multiply a single row by a few panels at a time, far apart. Returns how many columns that has done.

    Where a panel is one cache line wide, three streams come from memory about a third faster than one.
    They are fetched past the last-level cache, so that a step of generation leaves the interpreter in it.
    """
    code = rows.code
    if vectors.panel != _LINE:
        return code.value(0)
    strip = _strip_function(module, vectors, product, 1, _STREAMS)
    gap = rows.equals(1).choose(whole.columns // (_STREAMS * vectors.panel) * vectors.panel, 0)
    skipped = _panel_words(product, vectors, whole.first)
    with code.loop(0, gap, vectors.panel) as column:
        part = _part(whole, code.value(0), column, vectors)
        code.call(strip, *part._replace(columns=gap, ahead=part.panel + skipped + _STREAMS_AHEAD))
    return gap * _STREAMS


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


def _strip_function(module: Any, vectors: Vectors, product: Product, rows: int, streams: int = 1) -> Function:
    """With several `streams`, the strip's `columns` is the distance between their panels, which are whole."""
    with Function(module, f"strip_{rows}x{streams}", _STRIP_TYPES, vectors.lanes) as code:
        strip = _Strip(*code.arguments)
        starts = [strip.columns * stream for stream in range(streams)]
        gaps = [start // vectors.panel * strip.panel_stride for start in starts]
        ahead = code.variable(strip.ahead)
        step_bytes = strip.ahead_step * 4 // _FRACTION

        def prefetch(_: Value) -> None:
            for gap, line in itertools.product(gaps, range(0, vectors.panel, _LINE)):
                (ahead.get() + gap + line).prefetch(locality=2 if streams == 1 else 0)
            ahead.set(code.emit("gep", ahead.get().raw, [step_bytes.raw], source_etype=ir.IntType(8)))

        for row in range(rows):
            (strip.out + strip.out_stride * row).prefetch()
        x_rows = [strip.x + strip.x_stride * row for row in range(rows)]
        span = partial(_span, vectors, product, x_rows, [strip.panel + gap for gap in gaps], prefetch)
        zeros = [[code.spread(0.0)] * vectors.per_panel * streams] * rows
        if group := product.precision.group:
            totals = [[code.variable(zero) for zero in row] for row in zeros]
            with code.loop(strip.first, strip.first + strip.depth, group) as first:
                added = span(first, code.value(group), [[total.get() for total in row] for row in totals])
                for total, value in zip(itertools.chain(*totals), itertools.chain(*added), strict=True):
                    total.set(value)
            sums = [[total.get() for total in row] for row in totals]
        else:
            sums = span(strip.first, strip.depth, zeros)
        lanes = [start + lane for start in starts for lane in range(0, vectors.panel, vectors.lanes)]
        with code.when(strip.columns >= vectors.panel):
            _finish(strip, lanes, sums, ragged=False)
        with code.when(strip.columns < vectors.panel):
            _finish(strip, lanes, sums, ragged=True)
    return code


def _span(
    vectors: Vectors,
    product: Product,
    x_rows: list[Value],
    panels: list[Value],
    each_step: Callable[[Value], None],
    first: Value,
    depth: Value,
    totals: list[list[Value]],
) -> list[list[Value]]:
    """`totals` plus the products over a run of k that shares its scales."""
    code, precision = first.code, product.precision
    lanes = range(0, vectors.panel, vectors.lanes)
    skipped = _panel_words(product, vectors, first)
    # The scales come before their span, so a group's own are not among those skipped.
    scales_at, weights_at = (skipped, skipped + vectors.panel // 2) if precision.group else (0, skipped)
    columns = [panel + weights_at + lane for panel in panels for lane in lanes]
    rows = x_rows if precision == FP32 else [row + first // product.x_per_word for row in x_rows]
    headers = [span_header(product, row, first) for row in x_rows]
    sums = multiply(code, rows, columns, depth // precision.per_word, (1, vectors.panel), each_step, product)
    if product.unsigned_weights:
        opens = first.equals(first if precision.group else 0)
        offsets = [opens.choose(product.offset(header + 1), product.zero(code)) for header in headers]
        sums = [[code.emit("add", x.raw, by.raw) for x in row] for row, by in zip(sums, offsets, strict=True)]
    if not precision.scaled:
        return sums
    scales = [bf16_vector(panel + scales_at + lane // 2) for panel in panels for lane in lanes]
    return [
        [
            product.as_floats(found).fma(scale * header.scalar() if product.integer else scale, total)
            for found, scale, total in zip(row_sums, scales, row_totals, strict=True)
        ]
        for header, row_sums, row_totals in zip(headers, sums, totals, strict=True)
    ]


def _finish(strip: _Strip, lanes: list[Value], sums: list[list[Value]], ragged: bool) -> None:
    """`lanes` has the first column of each vector in a row of `sums`."""
    code = strip.out.code
    cells = [
        (code.variable(total), strip.out_stride * row + lane, lane, strip.columns - lane if ragged else None)
        for row, row_sums in enumerate(sums)
        for total, lane in zip(row_sums, lanes, strict=True)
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
