"""Images with channels innermost, and a window that slides over them."""

from typing import NamedTuple

from torch import Tensor

from wavescope.kernels.cpu.codegen.ir import Value
from wavescope.kernels.cpu.launching import allocate
from wavescope.kernels.operands import OperandError

Pair = tuple[int, int]

_CHUNK_FLOATS = 1 << 20  # gathered at once, so that they are still in cache when the GEMM reads them


class Window(NamedTuple):
    """A worker's arguments about the window's walk, as `window_arguments` lists them."""

    height: Value
    width: Value
    channels: Value
    rows: Value
    columns: Value
    window_height: Value
    window_width: Value
    row_step: Value
    column_step: Value
    top: Value
    left: Value

    def corner(self, position: Value) -> tuple[Value, Value, Value]:
        """The image, and the row and column of the window's first pixel, which may lie in the padding."""
        row, column = position // self.columns % self.rows, position % self.columns
        return (
            position // (self.rows * self.columns),
            row * self.row_step - self.top,
            column * self.column_step - self.left,
        )

    def offset(self, image: Value, row: Value, column: Value) -> Value:
        return ((image * self.height + row) * self.width + column) * self.channels


def pixels(x: Tensor) -> Tensor:
    """[batch, channels, height, width] as contiguous [batch, height, width, channels]."""
    return x.permute(0, 2, 3, 1).contiguous()


def window_arguments(x: Tensor, window: Pair, stride: Pair, padding: Pair) -> tuple[int, ...]:
    _, height, width, channels = x.shape
    rows = (height + 2 * padding[0] - window[0]) // stride[0] + 1
    columns = (width + 2 * padding[1] - window[1]) // stride[1] + 1
    if rows < 1 or columns < 1:
        raise OperandError(
            f"A {window} window does not fit an image of {height} x {width} with padding {padding}."
        )
    return (height, width, channels, rows, columns, *window, *stride, *padding)


def new_image(x: Tensor, walk: tuple[int, ...], channels: int) -> Tensor:
    return allocate(x, (len(x), walk[3], walk[4], channels))


def addend(residual: Tensor | None, out: Tensor) -> Tensor | None:
    """The residual, laid out like the result."""
    return None if residual is None else residual.permute(0, 2, 3, 1).expand_as(out).contiguous()


def chunks(count: int, floats_each: int, fewest: int) -> list[tuple[int, int]]:
    """The start and length of even parts of `count` positions, each small enough to stay in cache."""
    parts = max(1, count // max(fewest, _CHUNK_FLOATS // floats_each))
    length = max(1, -(-count // parts))
    return [(first, min(length, count - first)) for first in range(0, count, length)]
