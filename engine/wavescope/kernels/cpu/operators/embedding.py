"""Rows of a packed weight, so that an embedding and a head that is tied to it share one copy."""

from array import array
from typing import Any

import torch
from llvmlite import ir
from torch import Tensor

from wavescope.kernels.cpu.codegen.ir import FLOAT, POINTER, Function, Value
from wavescope.kernels.cpu.codegen.jit import Vectors
from wavescope.kernels.cpu.elements import BYTES
from wavescope.kernels.cpu.launching import read_arguments, start
from wavescope.kernels.cpu.packing import PackedWeight

_IDS_PER_TILE = 16
_WORD = ir.IntType(32)


def gather(ids: Tensor, weight: PackedWeight) -> Tensor:
    """Rows of a packed [n, k] weight, in fp32. It checks the ids in Python, so no tape may hold it."""
    rows, precision = array("q", ids.flatten().tolist()), weight.precision
    if rows and not 0 <= min(rows) <= max(rows) < weight.n:
        raise IndexError("index out of range in self")
    out = torch.empty((*ids.shape, weight.k), dtype=torch.float32, device="cpu")
    pointers = (rows.buffer_info()[0], weight.panels.data_ptr(), out.data_ptr())
    sizes = (len(rows), weight.k, precision.group or weight.k, weight.vectors.panel, weight.panels.shape[2])
    start(generate, (*pointers, *sizes), out.numel(), BYTES[precision.weights], int(precision.scaled))
    return out


def _element(word: Value, index: Value, size: int, integer: bool) -> Value:
    """The number at `index` among those of `size` bytes that start at `word`, as a float."""
    code, kind = word.code, ir.IntType(8 * size)
    found = code.builder.load(
        code.builder.gep(word.raw, [index.raw], source_etype=kind), typ=kind, align=size
    )
    if integer:
        return code.emit("sitofp", found, FLOAT)
    bits = found if size == 4 else code.builder.shl(code.builder.zext(found, _WORD), _WORD(16))
    return code.emit("bitcast", bits, FLOAT)


def generate(module: Any, vectors: Vectors, size: int, scaled: int) -> None:
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        ids, panels, out, count, k, group, width, panel_words = read_arguments(block, 3, 5)
        span_words, header, per_word = panel_words // k.ceil_div(group), width // 2 * scaled, 4 // size
        with (
            code.claim(block, count.ceil_div(_IDS_PER_TILE)) as claim,
            code.loop(claim * _IDS_PER_TILE, ((claim + 1) * _IDS_PER_TILE).min(count)) as index,
            code.loop(0, k, group) as first,
        ):
            row = ids.integer(index)
            span, column = panels + (row // width * panel_words + first // group * span_words), row % width
            scale = _element(span, column, 2, False) if scaled else 1.0
            with code.loop(0, (k - first).min(group)) as place:
                word = span + (header + place // per_word * width + column)
                found = _element(word, place % per_word, size, bool(scaled))
                (out + (index * k + first + place)).store(found * scale)
