"""Rotary position embeddings in one pass."""

from typing import Any

from torch import Tensor

from wavescope.kernels.cpu.codegen.ir import POINTER, Function, Value
from wavescope.kernels.cpu.codegen.jit import Vectors
from wavescope.kernels.cpu.codegen.lanes import each_vector
from wavescope.kernels.cpu.heads import by_heads, read_rows
from wavescope.kernels.cpu.launching import address, allocate, start
from wavescope.kernels.operands import OperandError

_TOKENS_PER_TILE = 16


def rotate(x: Tensor, cos: Tensor, sin: Tensor, heads: int) -> Tensor:
    """x * cos + [-second half, first half] * sin for each head, as [batch, tokens, heads * width].

    `x` has that shape or [batch, heads, tokens, width]; the tables broadcast to the latter.
    """
    x, (batch, tokens, width), strides = by_heads(x, heads)
    if width % 2:
        raise OperandError(f"A head of width {width} has no halves to rotate.")
    cos, _, cos_strides = by_heads(cos.expand(batch, heads, tokens, width), heads)
    sin, _, sin_strides = by_heads(sin.expand(batch, heads, tokens, width), heads)
    out = allocate(x, (batch, tokens, heads * width))
    if out.numel():
        operands = (address(x), *strides, address(cos), *cos_strides, address(sin), *sin_strides)
        sizes = (batch * tokens, tokens, heads, width // 2)
        start(generate, (*operands, address(out), *sizes), out.numel())
    return out


def generate(module: Any, vectors: Vectors) -> None:
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        operands, out, (rows, tokens, heads, half) = read_rows(block, 3, 4)
        with (
            code.claim(block, rows.ceil_div(_TOKENS_PER_TILE)) as claim,
            code.loop(claim * _TOKENS_PER_TILE, ((claim + 1) * _TOKENS_PER_TILE).min(rows)) as row,
            code.loop(0, heads) as head,
        ):
            x, cos, sin = (operand.row(row // tokens, head, row % tokens) for operand in operands)
            target = out + (row * heads + head) * half * 2

            def turn(low: Value, count: Value | None) -> None:
                high = low + half
                first, second = (x + low).load(count), (x + high).load(count)
                (target + low).store(
                    first * (cos + low).load(count) - second * (sin + low).load(count), count
                )
                (target + high).store(
                    second * (cos + high).load(count) + first * (sin + high).load(count), count
                )

            each_vector(code, half, turn)
