"""Generates the FlashAttention worker: one block of queries at a time, with an online softmax.

Everything is held transposed, with one query in each vector lane. The softmax then needs no
reduction across lanes, and keys and values are read where they lie, with no packing.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from wavescope.kernels.cpu.codegen.ir import INT, POINTER, Function, Value
from wavescope.kernels.cpu.codegen.jit import Vectors
from wavescope.kernels.cpu.codegen.register_tile import ROWS, even_share, multiply
from wavescope.kernels.cpu.codegen.vector_math import exp2

SCALE_UNIT = 2.0**-40  # the scale travels among integers, in this unit
_LOWEST = -3e38  # a finite start for the running maximum, so that masked rows give 0 and not NaN


class Operand(NamedTuple):
    """A tensor [batch, head, position, feature] whose features are contiguous. Strides are in floats."""

    start: Value
    batch_stride: Value
    head_stride: Value
    stride: Value

    def at(self, batch: Value, head: Value) -> Value:
        return self.start.to_pointer() + (batch * self.batch_stride + head * self.head_stride)


class Arguments(NamedTuple):
    """What `attention.py` passes, in order, after the operands q, k, v and out."""

    batch: Value
    heads: Value
    kv_heads: Value
    seq_q: Value
    seq_kv: Value
    head_dim: Value
    causal: Value
    scale: Value
    block_m: Value
    block_n: Value
    rows: Value


class _Panel(NamedTuple):
    """The state of one panel of queries, in a thread's scratch memory; each row is a panel wide."""

    queries: Value  # head_dim rows
    sums: Value  # head_dim rows: the output before normalisation
    peak: Value  # one row: the largest score so far
    mass: Value  # one row: the softmax's denominator so far
    decay: Value  # one row: what the last block's new peak multiplies older sums by

    @classmethod
    def at(cls, start: Value, head_dim: Value, width: int) -> "_Panel":
        sums = start + head_dim * width
        peak = sums + head_dim * width
        return cls(start, sums, peak, peak + width, peak + 2 * width)


def generate(module: Any, vectors: Vectors) -> None:
    tile = _tile_function(module, vectors)
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        _, given = _read_arguments(block)
        floats = given.block_m * (given.head_dim * 2 + 3) + given.block_n * vectors.panel
        memory = code.external("malloc", POINTER, (floats * 4 + 64).raw)
        scratch = (code.emit("ptrtoint", memory.raw, INT).ceil_div(64) * 64).to_pointer()
        blocks = given.seq_q.ceil_div(given.block_m)
        with code.claim(block, given.batch * given.heads * blocks) as index:
            # Under a causal mask the last queries cost most; starting with them shortens the last wave.
            queries = even_share(given.seq_q, vectors.panel, blocks - 1 - index % blocks, blocks)
            code.call(
                tile, block, scratch, index // blocks // given.heads, index // blocks % given.heads, *queries
            )
        code.external("free", ir.VoidType(), memory.raw)


def _read_arguments(block: Value) -> tuple[list[Operand], Arguments]:
    values = [block.integer(1 + index) for index in range(16 + len(Arguments._fields))]
    return [Operand(*values[start : start + 4]) for start in range(0, 16, 4)], Arguments(*values[16:])


def _tile_function(module: Any, vectors: Vectors) -> Function:
    width = vectors.panel
    score, weigh = (_product_function(module, vectors, update) for update in (False, True))
    softmax = _softmax_function(module, vectors)
    with Function(module, "tile", [POINTER] * 2 + [INT] * 4, vectors.lanes) as code:
        block, scores, batch, head, first, height = code.arguments
        (q, k, v, out), given = _read_arguments(block)
        dim, kv_head = given.head_dim, head // (given.heads // given.kv_heads)
        end = first + height

        def panel_of(query: Value) -> _Panel:
            return _Panel.at(scores + (given.block_n * width + (query - first) * (dim * 2 + 3)), dim, width)

        def keys_before(query: Value) -> Value:
            """How many keys the queries before this one may see. The mask ends at the last key."""
            return (given.causal > 0).choose(query + given.seq_kv - given.seq_q, given.seq_kv)

        with code.loop(first, end, width) as query:
            source = q.at(batch, head) + query * q.stride
            _start(code, panel_of(query), source, q.stride, (end - query).min(width), given, width)
        with code.loop(0, keys_before(end), given.block_n) as key, code.loop(first, end, width) as query:
            panel = panel_of(query)
            count = (keys_before((query + width).min(end)) - key).min(given.block_n)
            with code.when(count > 0):
                keys, values = (x.at(batch, kv_head) + key * x.stride for x in (k, v))
                code.call(
                    score, keys, panel.queries, scores, panel.decay, k.stride, 1, count, dim, given.rows
                )
                code.call(
                    softmax, scores, panel.peak, panel.mass, panel.decay, count, keys_before(query + 1) - key
                )
                code.call(weigh, values, scores, panel.sums, panel.decay, 1, v.stride, dim, count, given.rows)
        with code.loop(first, end, width) as query:
            target = out.at(batch, head) + query * out.stride
            _finish(code, panel_of(query), target, out.stride, (end - query).min(width), dim, width)
    return code


def _start(
    code: Function, panel: _Panel, source: Value, stride: Value, count: Value, given: Arguments, width: int
) -> None:
    with code.loop(0, (given.head_dim * 2 + 3) * width, code.lanes) as offset:
        (panel.queries + offset).store(code.spread(0.0))
    for lane in range(0, width, code.lanes):
        (panel.peak + lane).store(code.spread(_LOWEST))
    scale = given.scale.to_float() * SCALE_UNIT
    with code.loop(0, count) as query, code.loop(0, given.head_dim) as feature:
        (panel.queries + (feature * width + query)).store(
            (source + (query * stride + feature)).scalar() * scale
        )


def _finish(
    code: Function, panel: _Panel, target: Value, stride: Value, count: Value, dim: Value, width: int
) -> None:
    with code.loop(0, count) as query:
        mass = (panel.mass + query).scalar()
        # A query that may see no key gives zeros, as in PyTorch.
        inverse = mass.equals(0.0).choose(0.0, code.value(1.0) / mass)
        with code.loop(0, dim) as feature:
            (target + (query * stride + feature)).store(
                (panel.sums + (feature * width + query)).scalar() * inverse
            )


def _product_function(module: Any, vectors: Vectors, update: bool) -> Function:
    """result = left @ right, or with `update`, result * decay + left @ right. Only `left` has strides."""
    lanes = range(0, vectors.panel, vectors.lanes)
    with Function(module, "weigh" if update else "score", [POINTER] * 4 + [INT] * 5, vectors.lanes) as code:
        left, right, result, decay, row_stride, depth_stride, rows, depth, most = code.arguments
        # Stating the stride that is always 1 frees a register in the innermost loop.
        across: Callable[[Value], Value] = (lambda row: row) if update else (lambda row: row * row_stride)
        steps = (depth_stride if update else 1, vectors.panel)
        strips = rows.ceil_div(most)
        short, taller = rows // strips, rows % strips
        with code.loop(0, strips) as index:
            first = index * short + index.min(taller)
            for height in range(1, ROWS + 1):
                with code.when((index < taller).choose(short + 1, short).equals(height)):
                    starts = [left + across(first + row) for row in range(height)]
                    sums = multiply(code, starts, [right + lane for lane in lanes], depth, steps)
                    for row, row_sums in enumerate(sums):
                        for lane, total in zip(lanes, row_sums, strict=True):
                            cell = result + ((first + row) * vectors.panel + lane)
                            cell.store(cell.load().fma((decay + lane).load(), total) if update else total)
    return code


def _softmax_function(module: Any, vectors: Vectors) -> Function:
    """Turns scores into weights. The panel's first query sees `visible` keys, and each next one more."""
    width = vectors.panel
    lanes = range(0, width, vectors.lanes)
    with Function(module, "softmax", [POINTER] * 4 + [INT] * 2, vectors.lanes) as code:
        scores, peak, mass, decay, count, visible = code.arguments
        with code.loop(visible.max(0), count) as key:
            for lane in lanes:
                cell = scores + (key * width + lane)
                hidden = code.lane_numbers() <= (key - visible - lane).to_float()
                cell.store(hidden.choose(-math.inf, cell.load()))
        peaks = [code.variable((peak + lane).load()) for lane in lanes]
        with code.loop(0, count) as key:
            for lane, highest in zip(lanes, peaks, strict=True):
                highest.set(highest.get().max((scores + (key * width + lane)).load()))
        masses = [code.variable(code.spread(0.0)) for _ in lanes]
        with code.loop(0, count) as key:
            for lane, highest, total in zip(lanes, peaks, masses, strict=True):
                cell = scores + (key * width + lane)
                weight = exp2(cell.load() - highest.get())
                cell.store(weight)
                total.set(total.get() + weight)
        for lane, highest, total in zip(lanes, peaks, masses, strict=True):
            factor = exp2((peak + lane).load() - highest.get())
            (decay + lane).store(factor)
            (mass + lane).store((mass + lane).load().fma(factor, total.get()))
            (peak + lane).store(highest.get())
    return code
