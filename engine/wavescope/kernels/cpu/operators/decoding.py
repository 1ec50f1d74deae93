"""What a step of text generation does with its key-value cache: append to it, and attend with one query.

One query would not repay packing the keys, so they are read where they lie, once for all the heads that
share them. As in flash decoding, threads take parts of the keys, and a second launch joins their sums.
Both kernels can be replayed on a cache that has grown.
"""

import math
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from torch import Tensor

from wavescope.kernels.cpu.codegen.ir import FLOAT, POINTER, Function, Value
from wavescope.kernels.cpu.codegen.jit import Vectors
from wavescope.kernels.cpu.codegen.lanes import across, each_vector, first_lanes
from wavescope.kernels.cpu.codegen.vector_math import LOG2_E, exp2
from wavescope.kernels.cpu.heads import by_heads, read_rows
from wavescope.kernels.cpu.launching import (
    LINE_BYTES,
    address,
    allocate,
    float_bits,
    layout,
    read_arguments,
    read_float,
    start,
)
from wavescope.kernels.operands import OperandError

_LOWEST = torch.finfo(torch.float32).min
_TOKENS_PER_TILE = 16
_LINE = LINE_BYTES // 4  # floats; no vector is wider
_AHEAD = 1024  # floats by which a prefetch leads the reading of a cache; spread out, it beats bursts


def append(room: Tensor, new: Tensor, heads: int) -> Tensor:
    """Write `new` over the last tokens of `room`, which is [batch, heads, tokens, width], and return that."""
    new, (batch, tokens, width), strides = by_heads(new, heads)
    sizes = list(room.shape)
    if sizes[:2] + sizes[3:] != [batch, heads, width] or sizes[2] < tokens or room.stride(3) != 1:
        raise OperandError(f"A cache of {sizes} has no room for {list(new.shape)}.")
    *target, length = layout(room)
    arguments = (address(new), *strides, *target, 0, batch * tokens, tokens, heads, width, length)
    start(generate_append, arguments, new.numel())
    return room


def concatenate(*parts: Tensor) -> Tensor:
    """Tensors of [batch, heads, tokens, width], joined along their width."""
    widths = [part.shape[-1] for part in parts]
    out = allocate(parts[0], (*parts[0].shape[:3], sum(widths)))
    for room, part in zip(torch.split(out, widths, 3), parts, strict=True):
        if part.numel():
            append(room, part, out.shape[1])
    return out


def generate_append(module: Any, vectors: Vectors) -> None:
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        (new, room), _, (rows, tokens, heads, width, length) = read_rows(block, 2, 5)
        with (
            code.claim(block, rows.ceil_div(_TOKENS_PER_TILE)) as claim,
            code.loop(0, heads) as head,
            code.loop(claim * _TOKENS_PER_TILE, ((claim + 1) * _TOKENS_PER_TILE).min(rows)) as row,
        ):
            source = new.row(row // tokens, head, row % tokens)
            target = room.row(row // tokens, head, length - tokens + row % tokens)
            each_vector(code, width, lambda at, count: (target + at).store((source + at).load(count), count))


def attend_once(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, heads: int, kv_heads: int, scale: float
) -> Tensor:
    """`attention` for one query, on operands that it has checked."""
    _, (batch, _, width), q_strides = by_heads(q, heads)
    k, v = (x if x.dim() == 4 else torch.unflatten(x, 2, (kv_heads, -1)).transpose(1, 2) for x in (k, v))
    value_width = v.shape[3]
    threads = torch.get_num_threads()
    parts = threads // math.gcd(threads, batch * kv_heads)
    partials = allocate(q, (batch * heads * parts, _partial_floats(value_width)))
    *keys, length = layout(k)
    if mask is not None:
        whole = mask.expand(batch, heads, 1, length)
        if mask.dim() != 4 or (whole.stride(3) != 1 and length > 1):
            mask = whole if whole.stride(3) == 1 else whole.contiguous()
    operands = (address(q), *q_strides, *keys, *layout(v)[:4], *_mask_rows(mask), address(partials))
    sizes = (batch, kv_heads, heads // kv_heads, parts, length, float_bits(scale))
    start(generate, (*operands, *sizes), k.numel() + v.numel(), width, value_width)
    out = allocate(q, (batch, 1, heads * value_width))
    pointers = (address(partials), address(out))
    start(generate_join, (*pointers, batch, heads, parts, value_width), partials.numel())
    return out


def _mask_rows(mask: Tensor | None) -> tuple[int, ...]:
    if mask is None:
        return 0, 0, 0, 0
    first, by_batch, by_head, _, _ = layout(mask)
    return first, by_batch if mask.shape[0] > 1 else 0, by_head if mask.shape[1] > 1 else 0, 0


def _partial_floats(value_width: int) -> int:
    """One head's result over one part of the keys: its highest score, its weights' sum, then its values."""
    return (2 + -(-value_width // _LINE)) * _LINE


class _Block(NamedTuple):
    """As many keys as a vector has lanes. Those past the end repeat the last, and get no weight."""

    keys: list[Value]
    values: list[Value]
    left: Value  # keys from the first of these to the end


def _load(row: Value, column: int, width: int) -> Value:
    left = width - column
    return (row + column).load(None if left >= row.code.lanes else row.code.value(left))


def _sums(vectors: list[Value]) -> Value:
    """Lane i of the result is the sum across vector i."""
    code = vectors[0].code
    lanes, distance = code.lanes, 1
    while len(vectors) > 1:
        orders = [
            ir.VectorType(ir.IntType(32), lanes)(
                [(lane ^ flip) + (lanes if lane & distance else 0) for lane in range(lanes)]
            )
            for flip in (0, distance)
        ]
        halves = [
            [code.emit("shuffle_vector", low.raw, high.raw, order) for order in orders]
            for low, high in zip(vectors[::2], vectors[1::2], strict=True)
        ]
        vectors, distance = [own + other for own, other in halves], distance * 2
    return vectors[0]


def _stream(row: Value, column: int, width: int) -> Value:
    if not column % _LINE:
        (row + (column + _AHEAD)).prefetch()
    return _load(row, column, width)


def _scores(query: Value, block: _Block, width: int) -> Value:
    code = query.code
    products = [code.spread(0.0)] * code.lanes
    for column in range(0, width, code.lanes):
        factor = _load(query, column, width)
        pairs = zip(block.keys, products, strict=True)
        products = [factor.fma(_stream(key, column, width), total) for key, total in pairs]
    return _sums(products)


def _absorb(partial: Value, scores: Value, block: _Block, value_width: int) -> None:
    """One step of the online softmax."""
    code = partial.code
    before = partial.load()
    highest = before.max(across(scores, Value.max))
    decay, weights = exp2((before - highest) * LOG2_E), exp2((scores - highest) * LOG2_E)
    partial.store(highest)
    (partial + _LINE).store((partial + _LINE).load().fma(decay, weights))
    spilled = code.stack(FLOAT, code.lanes)
    spilled.store(weights)
    for column in range(0, value_width, code.lanes):
        cell = partial + (2 * _LINE + column)
        totals = [cell.load() * decay, code.spread(0.0)]  # two chains hide the latency
        for lane, row in enumerate(block.values):
            weight = code.spread((spilled + lane).scalar())
            totals[lane % 2] = weight.fma(_stream(row, column, value_width), totals[lane % 2])
        cell.store(totals[0] + totals[1])


def generate(module: Any, vectors: Vectors, width: int, value_width: int) -> None:
    floats, lanes = _partial_floats(value_width), vectors.lanes
    with Function(module, "worker", [POINTER], lanes) as code:
        (q, k, v, mask), partials, sizes = read_rows(code.arguments[0], 4, 6)
        batches, kv_heads, group, parts, length, scale = sizes
        share, zero = length.ceil_div(parts * lanes) * lanes, code.value(0)
        with code.claim(code.arguments[0], batches * kv_heads * parts) as claim:
            part, shared, batch = claim % parts, claim // parts % kv_heads, claim // (parts * kv_heads)
            begin, end = part * share, ((part + 1) * share).min(length)

            def partial(head: Value) -> Value:
                return partials + ((batch * kv_heads * group + head) * parts + part) * floats

            with code.loop(shared * group, (shared + 1) * group) as head:
                for column in range(0, floats, lanes):
                    (partial(head) + column).store(code.spread(_LOWEST if column < _LINE else 0.0))
            with code.loop(0, _AHEAD, _LINE) as offset:
                for operand in (k, v):
                    (operand.row(batch, shared, begin) + offset).prefetch()
            with code.loop(begin, end, lanes) as first:
                tokens = [(first + lane).min(end - 1) for lane in range(lanes)]
                keys, values = ([x.row(batch, shared, token) for token in tokens] for x in (k, v))
                block = _Block(keys, values, end - first)
                with code.loop(shared * group, (shared + 1) * group) as head:
                    scores = code.variable(
                        _scores(q.row(batch, head, zero), block, width) * read_float(scale)
                    )
                    with code.when(mask.start > 0):
                        scores.set(scores.get() + (mask.row(batch, head, zero) + first).load(block.left))
                    _absorb(
                        partial(head), first_lanes(scores.get(), block.left, -math.inf), block, value_width
                    )


def generate_join(module: Any, vectors: Vectors) -> None:
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        partials, out, batches, heads, parts, width = read_arguments(block, 2, 4)
        floats = (width.ceil_div(_LINE) + 2) * _LINE
        with code.claim(block, batches) as batch, code.loop(batch * heads, (batch + 1) * heads) as row:
            first = partials + row * parts * floats
            highest, total = code.variable(code.spread(_LOWEST)), code.variable(code.spread(0.0))
            with code.loop(0, parts * floats, floats) as part:
                highest.set(highest.get().max((first + part).load()))
            with code.loop(0, parts * floats, floats) as part:
                weight = exp2(((first + part).load() - highest.get()) * LOG2_E)
                (first + part).store(weight)
                total.set(weight.fma((first + part + _LINE).load(), total.get()))
            whole = across(total.get(), Value.__add__)
            factor = whole.equals(0.0).choose(0.0, code.spread(1.0) / whole)

            def write(column: Value, count: Value | None) -> None:
                result = code.variable(code.spread(0.0))
                with code.loop(0, parts * floats, floats) as part:
                    values = (first + part + 2 * _LINE + column).load()
                    result.set((first + part).load().fma(values, result.get()))
                (out + (row * width + column)).store(result.get() * factor, count)

            each_vector(code, width, write)
