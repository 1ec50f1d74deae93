"""Operands with heads, read where they lie."""

from typing import NamedTuple

from torch import Tensor

from wavescope.kernels.cpu.codegen.ir import Value
from wavescope.kernels.cpu.launching import read_arguments
from wavescope.kernels.operands import OperandError


def by_heads(x: Tensor, heads: int) -> tuple[Tensor, tuple[int, int, int], tuple[int, ...]]:
    """The operand, its (batch, tokens, width), and its strides by batch, head and token."""
    if x.stride(-1) != 1:
        x = x.contiguous()
    shape, strides = x.shape, x.stride()
    if len(shape) == 3 and not shape[2] % heads:
        return x, (shape[0], shape[1], shape[2] // heads), (strides[0], shape[2] // heads, strides[1])
    if len(shape) != 4 or shape[1] != heads:
        raise OperandError(f"{list(shape)} does not hold {heads} heads.")
    return x, (shape[0], shape[2], shape[3]), strides[:3]


class Rows(NamedTuple):
    """Such an operand, as a worker sees it. Strides are in floats."""

    start: Value
    batch_stride: Value
    head_stride: Value
    stride: Value

    def row(self, batch: Value, head: Value, token: Value) -> Value:
        return self.start.to_pointer() + (
            batch * self.batch_stride + head * self.head_stride + token * self.stride
        )


def read_rows(block: Value, operands: int, others: int) -> tuple[list[Rows], Value, list[Value]]:
    """A worker's arguments: each operand's address and strides, the result's address, then integers."""
    given = read_arguments(block, 0, 4 * operands + 1 + others)
    end = 4 * operands
    rows = [Rows(*given[first : first + 4]) for first in range(0, end, 4)]
    return rows, given[end].to_pointer(), given[end + 1 :]
