"""Tune your own Triton kernel: `wavescope tune examples/rms_norm.py:spec`.

The kernel and its wrapper are as they would be without Wavescope. Only `spec` is added.
"""

import torch
import triton
import triton.language as tl

from wavescope import KernelSpec


@triton.autotune(
    configs=[
        triton.Config({"ROWS": rows, "BLOCK": block}, num_warps=warps)
        for rows in (1, 4)
        for block in (512, 2048)
        for warps in (4, 8)
    ],
    key=["M", "N"],
)
@triton.jit
def rms_norm_kernel(x, weight, out, M, N, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    squares = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(0, N, BLOCK):
        columns = start + tl.arange(0, BLOCK)[None, :]
        values = tl.load(x + rows * N + columns, (rows < M) & (columns < N), 0.0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares, 1, keep_dims=True) / N + 1e-6)
    for start in range(0, N, BLOCK):
        columns = start + tl.arange(0, BLOCK)[None, :]
        inside = (rows < M) & (columns < N)
        values = tl.load(x + rows * N + columns, inside) * scale * tl.load(weight + columns, columns < N)
        tl.store(out + rows * N + columns, values, inside)


def rms_norm(x, weight):
    out = torch.empty_like(x)
    rms_norm_kernel[lambda meta: (triton.cdiv(len(x), meta["ROWS"]),)](x, weight, out, *x.shape)
    return out


def inputs(device, M, N):
    return torch.randn(M, N, device=device).half(), torch.randn(N, device=device).half()


spec = KernelSpec(
    sizes={"M": (1, 16384), "N": (512, 16384)},
    inputs=inputs,
    configs=rms_norm_kernel,
    run=rms_norm,
    reference=lambda x, weight: torch.rms_norm(x.float(), weight.shape, weight.float(), 1e-6),
)
