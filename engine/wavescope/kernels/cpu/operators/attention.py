"""Attention with an additive mask, for sequences whose keys fit in cache.

A worker takes one head: it packs the keys and values once, then walks the queries six at a time.
Heads are read where they lie, and written merged, so nothing is transposed before or after.
`cpu/attention.py` is another algorithm: it holds a query in each lane, which suits long sequences, but takes
no mask and wastes most lanes at a few tokens.
"""

import math
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from torch import Tensor

from wavescope.kernels.cpu.codegen.ir import INT, POINTER, Function, Value
from wavescope.kernels.cpu.codegen.jit import Vectors
from wavescope.kernels.cpu.codegen.lanes import across, each_vector, first_lanes
from wavescope.kernels.cpu.codegen.register_tile import ROWS, multiply
from wavescope.kernels.cpu.codegen.vector_math import LOG2_E, exp2
from wavescope.kernels.cpu.launching import address, allocate, float_bits, read_float, start
from wavescope.kernels.cpu.operators.heads import by_heads, read_rows
from wavescope.kernels.operands import OperandError

_LOWEST = torch.finfo(torch.float32).min


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    heads: int,
    kv_heads: int,
    scale: float,
    causal: bool,
) -> Tensor:
    """Operands are [batch, tokens, heads * width] or [batch, heads, tokens, width]; the result is the former.

    The mask is added to the scores. A query that may see no key gives zeros.
    """
    q, (batch, queries, width), q_strides = by_heads(q, heads)
    k, key_sizes, k_strides = by_heads(k, kv_heads)
    v, (value_batch, keys, value_width), v_strides = by_heads(v, kv_heads)
    if key_sizes != (batch, keys, width) or value_batch != batch or heads % kv_heads:
        raise OperandError(
            f"Queries {list(q.shape)}, keys {list(k.shape)} and values {list(v.shape)} disagree."
        )
    mask_strides: tuple[int, ...] = (0, 0, 0)
    if mask is not None:
        mask = mask.expand(batch, heads, queries, keys)
        mask = mask if mask.stride(3) == 1 else mask.contiguous()
        mask_strides = mask.stride()[:3]
    out = allocate(q, (batch, queries, heads * value_width))
    if not keys or not out.numel():
        return torch.zeros_like(out)
    operands = (address(q), *q_strides, address(k), *k_strides, address(v), *v_strides)
    parts = min(-(-queries // (4 * ROWS)), -(-2 * torch.get_num_threads() // (batch * heads)))
    sizes = (batch, heads, kv_heads, queries, keys, width, value_width, parts, causal, float_bits(scale))
    work = batch * heads * (queries + ROWS) * keys * width // 8
    start(generate, (*operands, address(mask), *mask_strides, address(out), *sizes), work)
    return out


class _Sizes(NamedTuple):
    batch: Value
    heads: Value
    kv_heads: Value
    queries: Value
    keys: Value
    width: Value
    value_width: Value
    parts: Value
    causal: Value
    scale: Value


class _Worker:
    def __init__(self, code: Function, vectors: Vectors, product: Function, softmax: Function) -> None:
        self.code, self.panel, self.product, self.softmax = code, vectors.panel, product, softmax
        (self.q, self.k, self.v, self.mask), self.out, rest = read_rows(
            code.arguments[0], 4, len(_Sizes._fields)
        )
        self.sizes = sizes = _Sizes(*rest)
        self.key_room = sizes.keys.ceil_div(self.panel) * self.panel
        self.value_room = sizes.value_width.ceil_div(self.panel) * self.panel
        floats = (
            self.key_room * (sizes.width + self.value_room + ROWS)
            + (ROWS + 1) * self.panel
            + ROWS * code.lanes
        )
        self.memory = code.external("calloc", POINTER, (floats + 16).raw, INT(4))
        aligned = code.emit("ptrtoint", self.memory.raw, INT).ceil_div(64) * 64
        self.packed_keys = aligned.to_pointer()
        self.packed_values = self.packed_keys + self.key_room * sizes.width
        self.scores = self.packed_values + self.key_room * self.value_room
        self.sums = self.scores + self.key_room * ROWS
        self.factors = self.sums + ROWS * self.panel

    def pack(self, batch: Value, head: Value) -> None:
        """Keys as [panel][width][key] and values as [panel][key][column]: what the register tile streams."""
        code, sizes, panel = self.code, self.sizes, self.panel
        with code.loop(0, sizes.keys) as key:
            source, target = (
                self.k.row(batch, head, key),
                self.packed_keys + (key // panel * panel * sizes.width + key % panel),
            )
            with code.loop(0, sizes.width) as column:
                (target + column * panel).store((source + column).scalar())
            values = self.v.row(batch, head, key)

            def copy(offset: Value, count: Value | None) -> None:
                place = offset // panel * panel * self.key_room + key * panel + offset % panel
                (self.packed_values + place).store((values + offset).load(count))

            each_vector(code, sizes.value_width, copy)

    def attend(self, batch: Value, head: Value, first: Value, rows: Value) -> None:
        code, sizes, panel = self.code, self.sizes, self.panel
        reach = (sizes.causal > 0).choose((first + rows).min(sizes.keys), sizes.keys)
        queries = self.q.row(batch, head, first)
        with code.loop(0, reach, panel) as key:
            keys = self.packed_keys + key * sizes.width
            code.call(
                self.product,
                queries,
                keys,
                self.scores + key,
                self.q.stride,
                self.key_room,
                rows,
                sizes.width,
            )
        with code.loop(0, rows) as row:
            seen = (sizes.causal > 0).choose((first + row + 1).min(sizes.keys), sizes.keys)
            mask = self.mask.row(batch, head, first + row)  # null if there is none, since its strides are 0
            scores, factor = self.scores + row * self.key_room, self.factors + row * code.lanes
            code.call(self.softmax, scores, mask, factor, seen, reach, sizes.scale)
        with code.loop(0, sizes.value_width, panel) as column:
            values = self.packed_values + column * self.key_room
            code.call(self.product, self.scores, values, self.sums, self.key_room, panel, rows, reach)
            with code.loop(0, rows) as row:
                place = (
                    (batch * sizes.queries + first + row) * sizes.heads + head
                ) * sizes.value_width + column
                sums, factor = self.sums + row * panel, (self.factors + row * code.lanes).load()
                each_vector(
                    code,
                    (sizes.value_width - column).min(panel),
                    lambda offset, count: (self.out + (place + offset)).store(
                        (sums + offset).load() * factor, count
                    ),
                )


def generate(module: Any, vectors: Vectors) -> None:
    product, softmax = _product_function(module, vectors), _softmax_function(module, vectors)
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        worker = _Worker(code, vectors, product, softmax)
        sizes = worker.sizes
        share = sizes.queries.ceil_div(sizes.parts * ROWS) * ROWS
        with code.claim(code.arguments[0], sizes.batch * sizes.heads * sizes.parts) as claim:
            part, head = claim % sizes.parts, claim // sizes.parts % sizes.heads
            batch = claim // (sizes.parts * sizes.heads)
            worker.pack(batch, head // (sizes.heads // sizes.kv_heads))
            end = ((part + 1) * share).min(sizes.queries)
            with code.loop(part * share, end, ROWS) as first:
                worker.attend(batch, head, first, (end - first).min(ROWS))
        code.external("free", ir.VoidType(), worker.memory.raw)


def _product_function(module: Any, vectors: Vectors) -> Function:
    """Up to six rows times one panel. Missing rows repeat the last, so that one tile serves every height."""
    with Function(module, "product", [POINTER] * 3 + [INT] * 4, vectors.lanes) as code:
        left, panel, out, left_stride, out_stride, rows, depth = code.arguments
        columns = [panel + lane for lane in range(0, vectors.panel, vectors.lanes)]
        for height, applies in ((2, rows <= 2), (ROWS, rows > 2)):
            with code.when(applies):
                starts = [left + (rows - 1).min(row) * left_stride for row in range(height)]
                for row, sums in enumerate(multiply(code, starts, columns, depth, (1, vectors.panel))):
                    for index, total in enumerate(sums):
                        (out + (out_stride * row + index * vectors.lanes)).store(total)
    return code


def _softmax_function(module: Any, vectors: Vectors) -> Function:
    """Turns `seen` scores into weights, zeroes the rest up to `reach`, and leaves 1 / sum at `factor`."""
    with Function(module, "softmax", [POINTER] * 3 + [INT] * 3, vectors.lanes) as code:
        scores, mask, factor, seen, reach, scale = code.arguments
        highest, total = code.variable(code.spread(_LOWEST)), code.variable(code.spread(0.0))

        def prepare(offset: Value, count: Value | None) -> None:
            score = code.variable((scores + offset).load() * read_float(scale))
            with code.when(mask.is_set()):
                score.set(score.get() + (mask + offset).load(count))
            visible = first_lanes(score.get(), count, -math.inf)
            (scores + offset).store(visible)
            highest.set(highest.get().max(visible))

        each_vector(code, seen, prepare)
        peak = across(highest.get(), Value.max)
        with code.loop(0, seen, code.lanes) as offset:
            weights = exp2(((scores + offset).load() - peak) * LOG2_E)
            (scores + offset).store(weights)
            total.set(total.get() + weights)
        with code.loop(seen.ceil_div(code.lanes) * code.lanes, reach, code.lanes) as offset:
            (scores + offset).store(code.spread(0.0))
        whole = across(total.get(), Value.__add__)
        factor.store(whole.equals(0.0).choose(0.0, code.spread(1.0) / whole))
    return code
