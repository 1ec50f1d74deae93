"""The shapes that the built-in kernels are tuned over, unless settings say otherwise."""

from typing import Any

from wavescope.kernels.cpu.elements import NAMES
from wavescope.tuning.shapes.space import Size, Space

KERNELS = ("gemm", "grouped_gemm", "attention")
DEVICES = ("auto", "cpu", "cuda", "interpreter")

_SIZES: dict[tuple[str, str], dict[str, Size]] = {
    ("gemm", "cpu"): {"m": (1, 1024), "n": (64, 3072), "k": (64, 3072), "batch": 1},
    ("gemm", "cuda"): {"m": (1, 16384), "n": (256, 16384), "k": (256, 16384), "batch": 1},
    ("gemm", "interpreter"): {"m": (1, 64), "n": (16, 64), "k": (16, 64), "batch": 1},
    ("grouped_gemm", "cpu"): {
        "m": (1, 512),
        "n": (64, 1024),
        "k": (64, 1024),
        "experts": [4, 8, 16],
        "topk": [1, 2, 4],
    },
    ("grouped_gemm", "cuda"): {
        "m": (1, 8192),
        "n": (256, 8192),
        "k": (256, 8192),
        "experts": [8, 16, 64, 128],
        "topk": [2, 4, 8],
    },
    ("grouped_gemm", "interpreter"): {
        "m": (1, 24),
        "n": (16, 32),
        "k": (16, 64),
        "experts": [2, 3],
        "topk": [1, 2],
    },
    ("attention", "cpu"): {
        "seq_q": (8, 1024),
        "seq_kv": (32, 1024),
        "batch": [1, 2],
        "heads": [1, 2, 4, 8],
        "kv_heads": [1, 2, 4, 8],
    },
    ("attention", "cuda"): {
        "seq_q": (1, 8192),
        "seq_kv": (128, 8192),
        "batch": (1, 16),
        "heads": [8, 16, 32, 64],
        "kv_heads": [1, 4, 8, 32],
    },
    ("attention", "interpreter"): {
        "seq_q": (1, 48),
        "seq_kv": (16, 48),
        "batch": 1,
        "heads": [1, 2],
        "kv_heads": [1, 2],
    },
}
# The interpreter computes nonsense in bfloat16.
_DTYPES = {
    "cpu": ["float32"],
    "cuda": ["float16", "bfloat16", "float32"],
    "interpreter": ["float16", "float32"],
}
_HEAD_DIMS = {"cpu": 64, "cuda": 128, "interpreter": 16}


def default_space(kernel: str, backend: str) -> Space:
    """`backend` is "cpu", "cuda" or "interpreter"."""
    allowed: dict[str, list[Any]] = {"dtype": _DTYPES[backend]}
    specializations: dict[str, list[Any]] = {"dtype": _DTYPES[backend][:1]}
    if kernel == "gemm" and backend != "cpu":  # the CPU kernel packs its weight, whatever the layout was
        allowed["layout"], specializations["layout"] = ["nn", "nt", "tn", "tt"], ["nt"]
    if kernel != "attention" and backend == "cpu":
        allowed["dtype"] = [precision.dtype for precision in NAMES.values()]
    if kernel == "attention":
        allowed |= {"causal": [0, 1], "head_dim": [16, 32, 40, 48, 64, 72, 80, 96, 112, 128, 160, 192, 256]}
        specializations |= {"head_dim": [_HEAD_DIMS[backend]], "causal": [1, 0]}
    return Space(_SIZES[kernel, backend], specializations, allowed)
