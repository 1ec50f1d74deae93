import math
import random

import pytest
import torch
from torch.nn import functional

from wavescope.kernels.cpu.attention import attention
from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.launching import recording
from wavescope.kernels.operands import OperandError
from wavescope.tuning.tunables.cpu_kernels import cpu_kernel
from wavescope.variants.runtime.lowering import FUNCTIONS


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def close(found, expected, tolerance=2e-5):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


def slow_attention(q, k, v, causal, diagonal, scale):
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1).double() for x in (k, v))
    scores = q.double() @ k.mT * scale
    if causal:
        scores = scores.masked_fill(
            ~torch.ones(scores.shape[-2:], dtype=torch.bool).tril(diagonal), -math.inf
        )
    return (scores.softmax(-1).nan_to_num() @ v).float().transpose(1, 2).flatten(2)


@pytest.mark.parametrize("vectors", [jit.Vectors(8, 16), jit.Vectors(16, 32)], ids=str)
def test_random_shapes_diagonals_and_tiles_match_the_definition(vectors, monkeypatch):
    monkeypatch.setattr(jit.Cpu, "vectors", vectors)
    rng = random.Random(0)
    for _ in range(150):
        batch, kv_heads, group = rng.randint(1, 2), rng.randint(1, 2), rng.randint(1, 3)
        seq_q, seq_kv, dim = rng.choice([1, rng.randint(1, 150)]), rng.randint(1, 150), rng.randint(1, 40)
        q = torch.randn(batch, seq_q, kv_heads * group, dim).transpose(1, 2)
        k, v = torch.randn(2, batch, kv_heads, seq_kv, dim)
        causal, diagonal = rng.random() < 0.6, rng.choice([0, seq_kv - seq_q])
        scale = rng.choice([0.1, 2.0])
        block_m = rng.choice([None, 6 * rng.randint(1, 12)])
        found = attention(q, k, v, None, kv_heads * group, kv_heads, scale, causal, diagonal, block_m)
        close(found, slow_attention(q, k, v, causal, diagonal, scale), 1e-4)


def test_attention_matches_on_random_shapes_masks_and_layouts():
    rng = random.Random(0)
    for _ in range(120):
        batch, kv_heads, group = (rng.randint(1, 3) for _ in range(3))
        queries, keys, width, value_width = (rng.choice([1, 2, 5, 8, 16, 17, 33, 70]) for _ in range(4))
        heads, causal = kv_heads * group, rng.random() < 0.3
        q, k = (
            torch.randn(batch, heads, queries, width),
            torch.randn(batch, keys, kv_heads, width).transpose(1, 2),
        )
        v, mask = torch.randn(batch, kv_heads, keys, value_width), None
        if not causal and rng.random() < 0.7:
            mask = torch.randn([rng.choice([1, size]) for size in (batch, heads, queries, keys)])
            mask[mask < -0.5] = -math.inf
        expected = functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal, scale=0.3, enable_gqa=True
        )
        found = attention(q, k.transpose(1, 2).flatten(2), v, mask, heads, kv_heads, 0.3, causal)
        close(found, expected.transpose(1, 2).flatten(2))


def test_a_row_hidden_by_the_lowest_float_is_an_even_mix_as_in_pytorch():
    q, k, v = torch.randn(3, 1, 1, 5, 8)
    mask = torch.full((1, 1, 5, 5), torch.finfo(torch.float32).min)
    close(attention(q, k, v, mask, 1, 1, 1.0, False), v.mean(2).expand(1, 5, 8))


def test_a_nan_query_spoils_its_own_row_only():
    q, k, v = torch.randn(3, 1, 1, 20, 8)
    q[0, 0, 3, 0] = torch.nan
    assert attention(q, k, v, None, 1, 1, 1.0, False)[0].isnan().any(1).nonzero().tolist() == [[3]]


def test_the_tuner_times_the_machine_code_that_an_optimised_module_runs():
    q, k, v = torch.randn(3, 1, 2, 30, 16)
    with recording(1 << 20) as made:
        cpu_kernel("attention").run(q, k, v, True, None, block_m=12)
        FUNCTIONS["attention.own"](q, k, v, None, 2, 2, 0.25, True)
    tuned, served = (worker for worker, _, _ in made.launches)
    assert tuned == served


def test_unsuitable_operands_are_refused():
    q, k = torch.ones(1, 3, 4, 8), torch.ones(1, 2, 4, 8)
    with pytest.raises(OperandError, match="disagree"):
        attention(q, k, k, None, 3, 2, 1.0, False)
    with pytest.raises(OperandError, match="disagree"):
        attention(q, q, q[:, :, 1:], None, 3, 3, 1.0, False)
    with pytest.raises(OperandError, match="positive multiple of 6, not 7"):
        attention(q, q, q, None, 3, 3, 1.0, False, block_m=7)
    with pytest.raises(OperandError, match="take fp32"):
        attention(q, q, q.half(), None, 3, 3, 1.0, False)
