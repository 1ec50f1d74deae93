"""Tune a kernel of flash-linear-attention, as installed: `wavescope tune examples/fla_cumsum.py`.

Needs `pip install fla-core`. Its configs hold only `num_warps`, and its autotune key leaves out the length.
"""

import torch
from fla.ops.utils.cumsum import chunk_local_cumsum_scalar, chunk_local_cumsum_scalar_kernel

from wavescope import KernelSpec

spec = KernelSpec(
    sizes={"batch": (1, 16), "tokens": (1, 16384), "heads": [4, 16, 32]},
    inputs=lambda device, batch, tokens, heads: torch.randn(batch, tokens, heads, device=device),
    configs=chunk_local_cumsum_scalar_kernel,
    run=lambda gates: chunk_local_cumsum_scalar(gates, chunk_size=64),
)
