"""The kernels of a generation step against their definitions, and tapes on a cache that grows."""

import math
import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional

from wavescope.kernels.cpu import tape
from wavescope.kernels.cpu.attention import attention
from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.elements import NAMES
from wavescope.kernels.cpu.gemm import gemm, pack
from wavescope.kernels.cpu.operators.decoding import append
from wavescope.kernels.cpu.operators.elementwise import elementwise
from wavescope.kernels.cpu.operators.embedding import gather
from wavescope.kernels.cpu.packing import rounded
from wavescope.kernels.operands import OperandError
from wavescope.variants.runtime.operators.pointwise import ACTIVATIONS

pytestmark = pytest.mark.usefixtures("two_threads_and_a_seed")


def by_definition(q, k, v, mask, scale):
    found = functional.scaled_dot_product_attention(
        q.double(),
        k.double(),
        v.double(),
        None if mask is None else mask.double(),
        scale=scale,
        enable_gqa=True,
    )
    return found.float().transpose(1, 2).flatten(2)


@pytest.mark.parametrize("vectors", [jit.Vectors(4, 32), jit.Vectors(8, 16), jit.Vectors(16, 32)], ids=str)
def test_one_query_matches_the_definition_with_any_mask_and_team(vectors, monkeypatch):
    monkeypatch.setattr(jit.Cpu, "vectors", vectors)
    rng = random.Random(0)
    for _ in range(100):
        torch.set_num_threads(rng.randint(1, 3))
        batch, kv_heads, group = (rng.randint(1, 3) for _ in range(3))
        keys, (width, value_width) = rng.choice([1, 2, 16, 17, 300]), rng.choice([(64, 64), (5, 21)])
        q = torch.randn(batch, kv_heads * group, 1, width)
        k = torch.randn(batch, kv_heads, keys + 3, width)[:, :, 3:]
        v = torch.randn(batch, keys, kv_heads, value_width).transpose(1, 2)
        mask = torch.randn(rng.choice([(batch, 1, 1, keys), (1, q.shape[1], 1, keys), (1, keys), (1, 1)]))
        mask = rng.choice([None, mask.masked_fill(mask < rng.choice([0, 9]), -math.inf)])
        found = attention(q, k, v, mask, q.shape[1], kv_heads, 0.3, False)
        torch.testing.assert_close(found, by_definition(q, k, v, mask, 0.3), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("diagonal", [-40, -3, 0, 17, 90])
def test_keys_that_a_mask_hides_at_the_end_change_nothing(diagonal):
    q, (k, v) = torch.randn(2, 2, 50, 8), torch.randn(2, 2, 2, 83, 8)
    mask = torch.full((50, 83), -math.inf).triu(diagonal)
    torch.testing.assert_close(attention(q, k, v, mask, 2, 2, 0.3, False), by_definition(q, k, v, mask, 0.3))


def test_append_writes_the_last_tokens_and_nothing_else():
    memory, new = torch.zeros(2, 3, 60, 20), torch.randn(2, 33, 60)
    expected = memory.clone()
    expected[:, :, 7:40] = new.unflatten(2, (3, 20)).transpose(1, 2)
    room = memory[:, :, 2:40]
    assert append(room, new, 3) is room
    assert torch.equal(memory, expected)
    with pytest.raises(OperandError, match=r"A cache of \[2, 3, 32, 20\] has no room for \[2, 33, 60\]"):
        append(memory[:, :, :32], new, 3)


@pytest.mark.parametrize("shape", [(1,), (3, 1), (2, 5, 33), (2, 300, 64)])
def test_elementwise_kernels_match_pytorch_in_any_layout(shape):
    wide = torch.randn(*shape[:-1], 2 * shape[-1])
    for x in (torch.randn(shape), wide[..., : shape[-1]], wide[..., ::2]):
        for y in (wide[..., shape[-1] :], torch.randn(shape[-1])):
            assert torch.equal(elementwise(x, y, kind="add"), x + y)
            assert torch.equal(elementwise(x, y, kind="mul"), x * y)
        assert torch.equal(elementwise(x, kind="scale", by=0.3), x * 0.3)
        for kind, function in ACTIVATIONS.items():
            torch.testing.assert_close(elementwise(x, kind=kind), function(x))


@pytest.mark.parametrize("precision", {str(x.stored): x.stored for x in NAMES.values()}.values(), ids=str)
def test_an_embedding_reads_the_rounded_rows_of_a_packed_weight(precision):
    table, ids = torch.randn(150, 77), torch.randint(150, (3, 20))
    values, scales = rounded(table, precision)
    expected = (values.float() * (1 if scales is None else scales[..., None].float())).flatten(1)[:, :77]
    packed = pack(table, None, None, precision)
    assert torch.equal(gather(ids, packed), expected[ids])
    for wrong in (-1, 150):
        with pytest.raises(IndexError, match="out of range"):
            gather(torch.tensor([0, wrong]), packed)


def chain():
    weights = [pack(torch.randn(256, 256) / 16) for _ in range(8)]

    def run(x):
        for weight in weights:
            x = elementwise(gemm(x, weight), x, kind="add")
        return x

    return run


def test_threads_share_a_tape_even_with_more_of_them_than_cores():
    run, inputs = chain(), torch.randn(200, 3, 256)
    taped = tape.Taped(run)

    def agrees(x):
        torch.set_num_threads(3)
        return torch.allclose(taped(x), run(x), atol=1e-4)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, inputs))


def test_layers_on_one_shelf_replay_the_first_ones_tape_with_their_own_weights():
    shelf, x, recorded = tape.Shelf(), torch.randn(5, 8), []
    for layer in range(3):
        gain, weight = torch.randn(8), pack(torch.randn(70, 8), torch.randn(70))

        def run(x, gain=gain, weight=weight):
            return gemm(elementwise(x, gain, kind="mul"), weight)

        counted = lambda x, layer=layer, run=run: recorded.append(layer) or run(x)  # noqa: E731
        assert torch.equal(tape.Taped(counted, [gain, weight.panels, weight.bias], shelf)(x), run(x))
    assert recorded == [0]


def test_a_function_keeps_only_its_newest_tapes(monkeypatch):
    monkeypatch.setattr(tape, "_MAX_TAPES", 3)
    seen = []
    taped = tape.Taped(lambda x: seen.append(len(x)) or elementwise(x, kind="relu"))
    for rows in (1, 2, 3, 4, 4, 3, 2, 1):
        taped(torch.ones(rows, 2))
    assert seen == [1, 2, 3, 4, 1]


def test_a_forked_worker_runs_kernels_on_threads_of_its_own():
    taped, x = tape.Taped(chain()), torch.randn(64, 256)
    expected = taped(x)

    def work():
        assert torch.equal(taped(x), expected)

    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0
