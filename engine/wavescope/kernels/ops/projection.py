"""The packed GEMM, started through `launching` so that a tape can record it."""

from torch import Tensor

from wavescope.kernels.cpu import gemm_code
from wavescope.kernels.cpu.gemm import ACTIVATION_NUMBERS, PackedWeight, Tile, default_tile
from wavescope.kernels.operands import OperandError
from wavescope.kernels.ops.launching import address, allocate, start, team_for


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
        work = groups * (m + 4) * n * k // 16
        tile = tile or default_tile(m, n, k, team_for(work), groups)
        pointers = (
            address(x),
            weight.panels.data_ptr(),
            weight.bias.data_ptr(),
            address(residual),
            address(out),
            0,
        )
        start(
            gemm_code.generate,
            (*pointers, groups, m, n, k, k, n, ACTIVATION_NUMBERS[activation], *tile),
            work,
        )
    return out
