import random

import pytest
import torch
import torch.nn.functional as F

from wavescope.kernels.cpu.attention import AttentionTile, flash_attention
from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.operands import OperandError


def slow_attention(q, k, v, causal, scale):
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1).double() for x in (k, v))
    scores = q.double() @ k.mT * scale
    if causal:
        seen = torch.ones(scores.shape[-2:], dtype=torch.bool).tril(k.shape[2] - q.shape[2])
        scores = scores.masked_fill(~seen, -torch.inf)
    return (scores.softmax(-1).nan_to_num() @ v).float()


@pytest.mark.parametrize("vectors", [jit.Vectors(8, 16), jit.Vectors(16, 32)], ids=str)
def test_random_shapes_masks_and_tiles_match_the_definition(vectors):
    rng = random.Random(0)
    torch.manual_seed(0)
    for _ in range(150):
        batch, kv_heads, group = rng.randint(1, 2), rng.randint(1, 2), rng.randint(1, 3)
        seq_q, seq_kv, dim = rng.choice([1, rng.randint(1, 150)]), rng.randint(1, 150), rng.randint(1, 40)
        q = torch.randn(batch, seq_q, kv_heads * group, dim).transpose(1, 2)
        k, v = torch.randn(2, batch, kv_heads, seq_kv, dim)
        causal, scale = rng.random() < 0.5, rng.choice([0.1, 2.0])
        tile = AttentionTile(vectors.panel * rng.randint(1, 3), rng.randint(1, 70), rng.randint(1, 6))
        actual = flash_attention(q, k, v, causal, scale, tile, vectors)
        torch.testing.assert_close(actual, slow_attention(q, k, v, causal, scale), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("causal", [False, True])
def test_defaults_match_pytorch(causal):
    q, k, v = torch.randn(2, 4, 200, 64), torch.randn(2, 2, 200, 64), torch.randn(2, 2, 64, 200).mT
    expected = F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)
    torch.testing.assert_close(flash_attention(q, k, v, causal), expected)


def test_a_nan_query_spoils_its_own_row_only():
    q, k, v = torch.randn(3, 1, 1, 20, 8)
    q[0, 0, 3, 0] = torch.nan
    assert flash_attention(q, k, v)[0, 0].isnan().any(1).nonzero().tolist() == [[3]]


def test_unsuitable_operands_are_refused():
    q, k = torch.ones(1, 3, 4, 8), torch.ones(1, 2, 4, 8)
    with pytest.raises(OperandError, match="a multiple of kv_heads"):
        flash_attention(q, k, k)
    with pytest.raises(OperandError, match="block_m in multiples"):
        flash_attention(q, q, q, tile=AttentionTile(7, 8))
    with pytest.raises(OperandError, match="take fp32"):
        flash_attention(q, q, q.half())
