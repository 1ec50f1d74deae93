"""Tune Liger's fused SwiGLU projection, as installed: `wavescope tune examples/liger_swiglu.py`.

Needs `pip install liger-kernel`. The kernel takes TMA descriptors, which each config's `pre_hook` sizes.
"""

import torch
from liger_kernel.ops import mlp
from torch.nn.functional import silu

from wavescope import KernelSpec


def inputs(device, tokens, width, hidden, dtype):
    x = torch.randn(1, tokens, width, device=device)
    gate, up = torch.randn(2, hidden, width, device=device) / width**0.5
    return [tensor.to(getattr(torch, dtype)) for tensor in (x, gate, up)]


spec = KernelSpec(
    sizes={"tokens": (1, 8192), "width": (64, 8192), "hidden": (128, 16384)},
    variants={"dtype": ["float16"]},
    inputs=inputs,
    configs=mlp._swiglu_kernel_forward_inference,
    run=lambda x, gate, up: mlp.gemm_swiglu(x, gate, up, 1.0, store_preact=False)[0],
    reference=lambda x, gate, up: silu(x.float() @ gate.float().T) * (x.float() @ up.float().T),
)
