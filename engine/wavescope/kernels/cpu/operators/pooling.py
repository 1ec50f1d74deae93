"""Max pooling with channels innermost. Unlike PyTorch's, it keeps no indices."""

import math
from typing import Any

from torch import Tensor

from wavescope.kernels.cpu.codegen.ir import POINTER, Function, Value
from wavescope.kernels.cpu.codegen.jit import Vectors
from wavescope.kernels.cpu.codegen.lanes import each_vector
from wavescope.kernels.cpu.launching import address, read_arguments, start
from wavescope.kernels.cpu.operators.images import Pair, Window, new_image, pixels, window_arguments


def max_pool(x: Tensor, window: Pair, stride: Pair, padding: Pair) -> Tensor:
    x = pixels(x)
    walk = window_arguments(x, window, stride, padding)
    out = new_image(x, walk, x.shape[3])
    start(generate, (address(x), address(out), len(x), *walk), x.numel())
    return out.permute(0, 3, 1, 2)


def generate(module: Any, vectors: Vectors) -> None:
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        x, out, batch, *rest = read_arguments(block, 2, 1 + len(Window._fields))
        walk = Window(*rest)
        with (
            code.claim(block, batch * walk.rows) as line,
            code.loop(line * walk.columns, (line + 1) * walk.columns) as position,
        ):
            image, top, left = walk.corner(position)

            def pool(offset: Value, count: Value | None) -> None:
                best = code.variable(code.spread(-math.inf))
                with (
                    code.loop(top.max(0), (top + walk.window_height).min(walk.height)) as row,
                    code.loop(left.max(0), (left + walk.window_width).min(walk.width)) as column,
                ):
                    pixel = (x + (walk.offset(image, row, column) + offset)).load(count)
                    best.set(pixel.equals(pixel).choose(best.get().max(pixel), pixel))  # a NaN wins
                (out + (position * walk.channels + offset)).store(best.get(), count)

            each_vector(code, walk.channels, pool)
