"""Convolution as a GEMM over gathered patches (im2col)."""

from typing import Any

from llvmlite import ir
from torch import Tensor

from wavescope.kernels.cpu.codegen.ir import POINTER, Function
from wavescope.kernels.cpu.codegen.jit import Vectors
from wavescope.kernels.cpu.elements import FP32, Precision
from wavescope.kernels.cpu.gemm import PackedWeight, gemm, pack
from wavescope.kernels.cpu.launching import address, allocate, read_arguments, start
from wavescope.kernels.cpu.operators.images import (
    Pair,
    Window,
    addend,
    chunks,
    new_image,
    pixels,
    window_arguments,
)
from wavescope.kernels.operands import OperandError

_MIN_CHUNK = 384  # patches; the GEMM reads all the filters again for each chunk
_PATCHES_PER_TILE = 16


def pack_filters(weight: Tensor, bias: Tensor | None, precision: Precision = FP32) -> PackedWeight:
    return pack(weight.permute(0, 2, 3, 1).flatten(1), bias, None, precision)


def conv(
    x: Tensor,
    weight: PackedWeight,
    residual: Tensor | None,
    window: Pair,
    stride: Pair,
    padding: Pair,
    activation: str | None,
) -> Tensor:
    """activation(conv2d(x) + residual), with channels innermost in the result."""
    x = pixels(x)
    if x.shape[3] * window[0] * window[1] != weight.k:
        raise OperandError(f"The filters were not packed for {x.shape[3]} channels and a {window} window.")
    if window == stride == (1, 1) and padding == (0, 0):
        residual = None if residual is None else residual.permute(0, 2, 3, 1)
        return gemm(x, weight, None, activation, residual).permute(0, 3, 1, 2)
    walk = window_arguments(x, window, stride, padding)
    out = new_image(x, walk, weight.n)
    residual = addend(residual, out)
    flat = out.view(-1, weight.n)
    for first, count in chunks(len(flat), weight.k, _MIN_CHUNK):
        patches = allocate(x, (count, weight.k))
        start(generate, (address(x), address(patches), first, count, *walk), patches.numel())
        extra = None if residual is None else residual.view(-1, weight.n)[first : first + count]
        gemm(patches, weight, None, activation, extra, out=flat[first : first + count])
    return out.permute(0, 3, 1, 2)


def generate(module: Any, vectors: Vectors) -> None:
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        x, patches, first, count, *rest = read_arguments(block, 2, 2 + len(Window._fields))
        walk = Window(*rest)
        run = walk.window_width * walk.channels
        with (
            code.claim(block, count.ceil_div(_PATCHES_PER_TILE)) as claim,
            code.loop(claim * _PATCHES_PER_TILE, ((claim + 1) * _PATCHES_PER_TILE).min(count)) as patch,
        ):
            image, top, left = walk.corner(first + patch)
            begin, end = left.max(0), (left + walk.window_width).min(walk.width)
            with code.loop(0, walk.window_height) as line:
                row = top + line
                target = patches + (patch * walk.window_height + line) * run
                inside = ((row >= 0) & (row < walk.height)).choose(end - begin, 0)
                with code.when(inside < walk.window_width):
                    code.external("memset", POINTER, target.raw, ir.IntType(32)(0), (run * 4).raw)
                with code.when(inside > 0):
                    source, place = (
                        x + walk.offset(image, row, begin),
                        target + (begin - left) * walk.channels,
                    )
                    code.external("memcpy", POINTER, place.raw, source.raw, (inside * walk.channels * 4).raw)
