"""Run by test_triton.py in a process of its own: Triton chooses its interpreter when a kernel is defined."""

import random
from functools import partial

import torch
import torch.nn.functional as F

from wavescope.kernels.gpu.attention import flash_attention
from wavescope.kernels.gpu.gemm import gemm, linear
from wavescope.kernels.gpu.grouped_gemm import grouped_gemm
from wavescope.tuning.live.checking import call_poisoned

rng = random.Random(0)
torch.manual_seed(0)


def blocks(*names):
    return {name: rng.choice([16, 32]) for name in names}


def assert_close(actual, expected):
    tolerance = 1e-4 if actual.dtype == torch.float32 else 2e-2
    torch.testing.assert_close(actual.double(), expected.double(), rtol=tolerance, atol=tolerance)


def check_gemm(dtype):
    batch, m, n, k = rng.randint(1, 2), rng.randint(1, 70), rng.randint(1, 50), rng.randint(1, 90)
    a = rng.choice([torch.randn(batch, m, k), torch.randn(batch, k, m).mT]).to(dtype)
    b = rng.choice([torch.randn(batch, k, n), torch.randn(batch, n, k).mT]).to(dtype)
    config = blocks("block_m", "block_n", "block_k") | {
        "split_k": rng.choice([1, 3]),
        "group_m": rng.choice([1, 2]),
    }
    assert_close(gemm(a, b, **config), a.double() @ b.double())


def check_linear(dtype):
    x, weight, bias = (torch.randn(size).to(dtype) for size in [(2, 5, 24), (19, 24), 19])
    plain = F.linear(x.double(), weight.double(), bias.double())
    expected = {"relu": plain.relu(), "gelu": F.gelu(plain), "silu": F.silu(plain), None: plain}
    for name, values in (expected | {"gelu_tanh": F.gelu(plain, approximate="tanh")}).items():
        assert_close(linear(x, weight, bias, name), values)


def check_grouped_gemm(dtype):
    counts = [rng.choice([0, 1, 16, rng.randint(2, 40)]) for _ in range(rng.randint(0, 4))] + [1, 0]
    n, k = rng.randint(1, 40), rng.randint(1, 50)
    x, weight = torch.randn(sum(counts), k).to(dtype), torch.randn(len(counts), n, k).to(dtype)
    config = blocks("block_m", "block_n", "block_k") | {"group_m": rng.choice([1, 2])}
    expected = torch.cat(
        [rows.double() @ w.double().T for rows, w in zip(x.split(counts), weight, strict=True)]
    )
    assert_close(grouped_gemm(x, weight, torch.tensor(counts), **config), expected)


def check_attention(dtype):
    batch, kv_heads, group, dim = (
        rng.randint(1, 2),
        rng.randint(1, 2),
        rng.randint(1, 2),
        rng.choice([16, 24]),
    )
    seq_q, seq_kv, causal = rng.choice([1, rng.randint(2, 50)]), rng.randint(1, 70), rng.random() < 0.6
    q = torch.randn(batch, kv_heads * group, seq_q, dim).to(dtype)
    k, v = torch.randn(2, batch, kv_heads, seq_kv, dim).to(dtype)
    seen = torch.ones(seq_q, seq_kv, dtype=torch.bool).tril(seq_kv - seq_q) if causal else None
    expected = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), seen, enable_gqa=True)
    assert_close(flash_attention(q, k, v, causal, **blocks("block_m", "block_n")), expected)


for check, cases in [(check_gemm, 3), (check_linear, 1), (check_grouped_gemm, 3), (check_attention, 4)]:
    for dtype in [torch.float32, torch.float16] * cases:
        call_poisoned(partial(check, dtype))
    print(check.__name__)
