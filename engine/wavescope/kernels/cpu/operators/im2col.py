"""Convolution as a GEMM over gathered patches (im2col)."""

from typing import Any

from llvmlite import ir
from torch import Tensor

from wavescope.kernels.cpu.codegen.ir import POINTER, Function
from wavescope.kernels.cpu.codegen.jit import Vectors
from wavescope.kernels.cpu.gemm import PackedWeight, gemm, pack
from wavescope.kernels.cpu.launching import address, allocate, read_arguments, start
from wavescope.kernels.cpu.operators.images import Pair, Sweep, addend, new_image, pixels, sweep
from wavescope.kernels.operands import OperandError

_FLOATS_AT_ONCE = 1 << 20  # so that the patches are still in cache when the GEMM reads them
_FEWEST_AT_ONCE = 384
_PATCHES_A_CLAIM = 16


def pack_filters(weight: Tensor, bias: Tensor | None) -> PackedWeight:
    return pack(weight.permute(0, 2, 3, 1).flatten(1), bias)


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
    walk = sweep(x, window, stride, padding)
    out = new_image(x, walk, weight.n)
    residual, flat = addend(residual, out), out.view(-1, weight.n)
    rounds = max(1, len(flat) // max(_FEWEST_AT_ONCE, _FLOATS_AT_ONCE // weight.k))
    share = max(1, -(-len(flat) // rounds))
    for first in range(0, len(flat), share):
        part = flat[first : first + share]
        patches = allocate(x, (len(part), weight.k))
        start(generate, (address(x), address(patches), first, len(part), *walk), patches.numel())
        extra = None if residual is None else residual.view(-1, weight.n)[first : first + share]
        gemm(patches, weight, None, activation, extra, out=part)
    return out.permute(0, 3, 1, 2)


def generate(module: Any, vectors: Vectors) -> None:
    with Function(module, "worker", [POINTER], vectors.lanes) as code:
        (block,) = code.arguments
        x, patches, first, count, *rest = read_arguments(block, 2, 2 + len(Sweep._fields))
        walk = Sweep(*rest)
        run = walk.window_width * walk.channels
        with (
            code.claim(block, count.ceil_div(_PATCHES_A_CLAIM)) as claim,
            code.loop(claim * _PATCHES_A_CLAIM, ((claim + 1) * _PATCHES_A_CLAIM).min(count)) as patch,
        ):
            image, top, left = walk.corner(first + patch)
            begin, end = left.max(0), (left + walk.window_width).min(walk.width)
            with code.loop(0, walk.window_height) as line:
                row, target = top + line, patches + (patch * walk.window_height + line) * run
                inside = ((row >= 0) & (row < walk.height)).choose(end - begin, 0)
                with code.when(inside < walk.window_width):
                    code.external("memset", POINTER, target.raw, ir.IntType(32)(0), (run * 4).raw)
                with code.when(inside > 0):
                    source, place = (
                        x + walk.offset(image, row, begin),
                        target + (begin - left) * walk.channels,
                    )
                    code.external("memcpy", POINTER, place.raw, source.raw, (inside * walk.channels * 4).raw)
