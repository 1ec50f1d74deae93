"""The packed GEMM, started through `launching` so that a tape can record it."""

from torch import Tensor

from wavescope.kernels.cpu import gemm_code
from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.gemm import PackedWeight, Tile, plan_launch
from wavescope.kernels.cpu.launching import address, allocate, start_team
from wavescope.kernels.operands import OperandError


def project(
    x: Tensor,
    weight: PackedWeight,
    residual: Tensor | None = None,
    activation: str | None = None,
    tile: Tile | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """As `gemm`. A given `out` must be contiguous and of the result's size."""
    groups, n, k = weight.groups, weight.n, weight.k
    if x.shape[-1] != k:
        raise OperandError(f"x is {list(x.shape)}, but the weight has k={k}.")
    x, m = x.contiguous(), x.numel() // (k * groups)
    out = allocate(x, (*x.shape[:-1], n)) if out is None else out
    residual = None if residual is None else residual.expand_as(out).contiguous()
    if m:
        pointers = (address(x), address(residual), address(out), 0)
        start_team(
            jit.load(gemm_code.generate, weight.vectors), *plan_launch(pointers, weight, m, tile, activation)
        )
    return out
