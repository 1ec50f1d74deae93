"""fp32 attention with grouped heads, and a causal or an additive mask. Inference only; no gradients.

A tile is a block of one head's queries. A worker packs that head's keys and values, then walks the queries
six at a time. Heads are read where they lie, and written merged, so nothing is transposed.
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
from wavescope.kernels.cpu.heads import by_heads, read_rows
from wavescope.kernels.cpu.launching import LINE_BYTES, address, allocate, float_bits, read_float, start
from wavescope.kernels.cpu.operators.decoding import attend_once
from wavescope.kernels.operands import OperandError

_LOWEST = torch.finfo(torch.float32).min
_MIN_BLOCK_M = 4 * ROWS  # each tile packs the keys again, which fewer queries would not repay
_FMAS_PER_FLOAT = 8  # this many multiply-adds take about as long as touching one float
_TILES_PER_THREAD = 2  # so that a late core delays nobody


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    heads: int,
    kv_heads: int,
    scale: float,
    causal: bool,
    diagonal: int = 0,
    block_m: int | None = None,
) -> Tensor:
    """Operands are [batch, tokens, heads * width] or [batch, heads, tokens, width]; the result is the former.

    The mask is added to the scores. With `causal`, query i sees the keys up to i + `diagonal`, as in `tril`.
    A query that may see no key gives zeros. `block_m` is the most queries in a tile.
    """
    q, (batch, queries, width), q_strides = by_heads(q, heads)
    k, key_sizes, k_strides = by_heads(k, kv_heads)
    v, (value_batch, keys, value_width), v_strides = by_heads(v, kv_heads)
    if key_sizes != (batch, keys, width) or value_batch != batch or heads % kv_heads:
        raise OperandError(
            f"Queries {list(q.shape)}, keys {list(k.shape)} and values {list(v.shape)} disagree."
        )
    if queries == 1 and keys and batch and not causal and block_m is None:
        return attend_once(q, k, v, mask, heads, kv_heads, scale)
    mask_strides: tuple[int, ...] = (0, 0, 0)
    if mask is not None:
        mask = mask.expand(batch, heads, queries, keys)
        mask = mask if mask.stride(3) == 1 else mask.contiguous()
        mask_strides = mask.stride()[:3]
    out = allocate(q, (batch, queries, heads * value_width))
    if not keys or not out.numel():
        return torch.zeros_like(out)
    operands = (address(q), *q_strides, address(k), *k_strides, address(v), *v_strides)
    parts = _tiles_per_head(queries, batch * heads, block_m)
    seen = 1 + diagonal if causal else keys
    sizes = (batch, heads, kv_heads, queries, keys, width, value_width, parts, seen, float_bits(scale))
    work = batch * heads * (queries + ROWS) * keys * width // _FMAS_PER_FLOAT
    start(generate, (*operands, address(mask), *mask_strides, address(out), *sizes), work)
    return out


def _tiles_per_head(queries: int, heads: int, block_m: int | None) -> int:
    if block_m is None:
        return min(-(-queries // _MIN_BLOCK_M), -(-_TILES_PER_THREAD * torch.get_num_threads() // heads))
    if block_m < 1 or block_m % ROWS:
        raise OperandError(f"block_m must be a positive multiple of {ROWS}, not {block_m}.")
    return -(-queries // block_m)


class _Sizes(NamedTuple):
    batch: Value
    heads: Value
    kv_heads: Value
    queries: Value
    keys: Value
    width: Value
    value_width: Value
    parts: Value
    seen: Value  # keys that the first query sees; each next one sees one more
    scale: Value


class _Worker:
    def __init__(self, code: Function, vectors: Vectors, product: Function, softmax: Function) -> None:
        self.code = code
        self.panel = vectors.panel
        self.product = product
        self.softmax = softmax
        (self.q, self.k, self.v, self.mask), self.out, rest = read_rows(
            code.arguments[0], 4, len(_Sizes._fields)
        )
        self.sizes = sizes = _Sizes(*rest)
        self.key_room = sizes.keys.ceil_div(self.panel) * self.panel
        self.value_room = sizes.value_width.ceil_div(self.panel) * self.panel
        floats = self.key_room * (sizes.width + self.value_room + ROWS)
        floats += (ROWS + 1) * self.panel + ROWS * code.lanes
        self.memory = code.external("calloc", POINTER, (floats + LINE_BYTES // 4).raw, INT(4))
        aligned = code.emit("ptrtoint", self.memory.raw, INT).ceil_div(LINE_BYTES) * LINE_BYTES
        self.packed_keys = aligned.to_pointer()
        self.packed_values = self.packed_keys + self.key_room * sizes.width
        self.scores = self.packed_values + self.key_room * self.value_room
        self.sums = self.scores + self.key_room * ROWS
        self.factors = self.sums + ROWS * self.panel

    def pack(self, batch: Value, head: Value) -> None:
        """Keys as [panel][width][key] and values as [panel][key][column]: what the register tile streams."""
        code, sizes, panel = self.code, self.sizes, self.panel
        with code.loop(0, sizes.keys) as key:
            source = self.k.row(batch, head, key)
            target = self.packed_keys + (key // panel * panel * sizes.width + key % panel)
            with code.loop(0, sizes.width) as column:
                (target + column * panel).store((source + column).scalar())
            values = self.v.row(batch, head, key)

            def copy(offset: Value, count: Value | None) -> None:
                place = offset // panel * panel * self.key_room + key * panel + offset % panel
                (self.packed_values + place).store((values + offset).load(count))

            each_vector(code, sizes.value_width, copy)

    def reach(self, batch: Value, head: Value, first: Value, rows: Value) -> Value:
        """How many keys these queries need: all but the last ones, if the mask hides those from each."""
        code = self.code
        reach = code.variable((self.sizes.seen + first + rows - 1).max(0).min(self.sizes.keys))
        with code.when((self.mask.start > 0) & (reach.get() > 0)), code.repeat() as leave_unless:
            last = (reach.get() - 1).max(0) // code.lanes * code.lanes
            count, visible = reach.get() - last, code.variable(code.spread(0.0))
            with code.loop(first, first + rows) as row:
                bias = first_lanes((self.mask.row(batch, head, row) + last).load(count), count, -math.inf)
                visible.set(bias.equals(-math.inf).choose(visible.get(), 1.0))
            any_visible = code.emit("extract_element", across(visible.get(), Value.max).raw, INT(0))
            leave_unless((count > 0) & any_visible.equals(0.0))
            reach.set(last)
        return reach.get()

    def attend(self, batch: Value, head: Value, first: Value, rows: Value) -> None:
        code, sizes, panel = self.code, self.sizes, self.panel
        reach = self.reach(batch, head, first, rows)
        queries = self.q.row(batch, head, first)
        with code.loop(0, reach, panel) as key:
            keys = self.packed_keys + key * sizes.width
            scores = self.scores + key
            code.call(self.product, queries, keys, scores, self.q.stride, self.key_room, rows, sizes.width)
        with code.loop(0, rows) as row:
            seen = (sizes.seen + first + row).max(0).min(reach)
            mask = self.mask.row(batch, head, first + row)  # null if there is none, since its strides are 0
            scores = self.scores + row * self.key_room
            factor = self.factors + row * code.lanes
            code.call(self.softmax, scores, mask, factor, seen, reach, sizes.scale)
        with code.loop(0, sizes.value_width, panel) as column:
            values = self.packed_values + column * self.key_room
            code.call(self.product, self.scores, values, self.sums, self.key_room, panel, rows, reach)
            with code.loop(0, rows) as row:
                line = (batch * sizes.queries + first + row) * sizes.heads + head
                target = self.out + (line * sizes.value_width + column)
                factor = (self.factors + row * code.lanes).load()

                def write(offset: Value, count: Value | None) -> None:
                    (target + offset).store((self.sums + (row * panel + offset)).load() * factor, count)

                each_vector(code, (sizes.value_width - column).min(panel), write)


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
