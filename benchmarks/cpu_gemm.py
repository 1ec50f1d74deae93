"""Our CPU GEMM beside `torch.mm`, and our attention beside PyTorch's, as ratios of paired timings.

    python benchmarks/cpu_gemm.py

A ratio above 1 means that ours is faster. Tiles are the untuned defaults. `torch.mm` gets whichever layout
of the weight suits it better at each shape. Our weight is packed beforehand, as a model's would be.
Cold weights rotate through 100 MB of copies, like the layers of a model; warm ones stay in cache.
"""

import itertools
from functools import partial

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

from wavescope.environment import describe_machine
from wavescope.kernels.cpu.attention import attention
from wavescope.kernels.cpu.gemm import gemm, pack
from wavescope.tuning.live.timing import time_on_cpu

WEIGHTS = [(768, 768), (3072, 768), (768, 3072), (2048, 2048)]
ROWS = [1, 4, 16, 64, 256, 1024, 2048]
ATTENTION = [(1, 12, 128, 64), (2, 8, 512, 64), (1, 8, 1024, 128)]
COLD_BYTES = 100_000_000
BUDGET_MS = 60


def speed_up(ours, *theirs):
    own, *others = np.array(time_on_cpu([ours, *theirs], BUDGET_MS))
    return min(np.median(other / own) for other in others)


def gemm_row(n, k, copies):
    weight = torch.rand(n, k)
    packed = itertools.cycle([pack(weight) for _ in range(copies)])
    by_rows = itertools.cycle([weight.T.contiguous() for _ in range(copies)])
    by_columns = itertools.cycle([weight.clone().T for _ in range(copies)])
    for m in ROWS:
        x = torch.rand(m, k)
        torch.testing.assert_close(gemm(x, next(packed)), x @ weight.T, rtol=1e-4, atol=0)
        yield speed_up(
            lambda x=x: gemm(x, next(packed)),
            lambda x=x: torch.mm(x, next(by_rows)),
            lambda x=x: torch.mm(x, next(by_columns)),
        )


def attention_row(size):
    q, k, v = torch.randn(3, *size)
    _, heads, _, head_size = size
    for causal in (False, True):
        ours = partial(attention, q, k, v, None, heads, heads, head_size**-0.5, causal)
        ours()
        yield speed_up(ours, partial(scaled_dot_product_attention, q, k, v, is_causal=causal))


def print_row(*cells):
    print("| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |")


if __name__ == "__main__":
    print(f"{describe_machine()['machine']}; torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print_row("N × K", "Weights", *(f"M = {m}" for m in ROWS))
    for n, k in WEIGHTS:
        print_row(f"{n} × {k}", "cold", *gemm_row(n, k, COLD_BYTES // (4 * n * k) + 1))
        print_row(f"{n} × {k}", "warm", *gemm_row(n, k, 1))
    print()
    print_row("Batch, heads, length, head size", "Full", "Causal")
    for size in ATTENTION:
        print_row(", ".join(map(str, size)), *attention_row(size))
