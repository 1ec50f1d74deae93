import copy
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

from wavescope.kernels.cpu import gemm_code, threads
from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.gemm import Tile, gemm, grouped_gemm, pack, panel_width
from wavescope.kernels.operands import OperandError

ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected.float(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("vectors", [jit.Vectors(8, 16), jit.Vectors(16, 32), jit.Vectors(4, 32)], ids=str)
def test_random_shapes_tiles_and_epilogues_match_torch(vectors):
    rng = random.Random(1)
    for _ in range(200):
        groups, m = rng.choice([1, 1, 3]), rng.choice([1, 2, 3, rng.randint(1, 40)])
        n, k = rng.randint(1, 300), rng.randint(1, 70)
        x, weight, bias = torch.randn(groups, m, k), torch.randn(groups, n, k), torch.randn(groups, n)
        residual = rng.choice([None, torch.randn(groups, m, n)])
        blocks = rng.randint(1, 30), vectors.panel * rng.randint(1, 6), rng.randint(1, 80)
        tile = rng.choice([None, Tile(*blocks, rng.randint(0, 1), rng.randint(0, 1))])
        name = rng.choice(list(ACTIVATIONS))
        expected = x.double() @ weight.double().mT + bias[:, None] + (0 if residual is None else residual)
        assert_close(gemm(x, pack(weight, bias, vectors), tile, name, residual), ACTIVATIONS[name](expected))


@pytest.mark.parametrize("name", ["relu", "gelu", "gelu_tanh", "silu"])
def test_activations_are_accurate_and_keep_nan(name):
    x = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([-1e4, -200, 200, 1e4, torch.nan])])[:, None]
    actual = gemm(x, pack(torch.ones(1, 1)), activation=name)
    torch.testing.assert_close(
        actual, ACTIVATIONS[name](x.double()).float(), rtol=1e-6, atol=1e-6, equal_nan=True
    )


def test_grouped_gemm_handles_uneven_and_empty_experts():
    rng = random.Random(2)
    for _ in range(50):
        counts = [rng.choice([0, 0, 1, rng.randint(2, 40)]) for _ in range(rng.randint(1, 9))]
        x, weight = torch.randn(sum(counts), 33), torch.randn(len(counts), 70, 33)
        tile = rng.choice([None, Tile(rng.randint(1, 20), panel_width(), 16, copy_x=1)])
        expected = torch.cat([rows @ w.T for rows, w in zip(x.split(counts), weight, strict=True)])
        assert_close(grouped_gemm(x, pack(weight), counts, tile), expected)


def test_nothing_is_written_past_a_ragged_edge():
    memory = torch.full((7 * 19 + 64,), 5.0)
    gemm(torch.randn(7, 9), pack(torch.randn(19, 9)), activation="gelu", out=memory[:133].view(7, 19))
    assert (memory[133:] == 5).all()


def test_strided_empty_and_copied_operands():
    x, weight = torch.randn(24, 5, 2).permute(2, 1, 0), torch.randn(24, 40).T
    packed = copy.deepcopy(pack(weight))
    assert_close(gemm(x, packed, residual=torch.ones(40)), x @ weight.T + 1)
    assert gemm(torch.empty(0, 24), packed).shape == (0, 40)


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("openmp", [True, False])
def test_threads_give_the_same_bits_from_several_callers(openmp, monkeypatch):
    if not openmp:
        monkeypatch.setattr(threads, "openmp", lambda: None)
    weight, inputs = torch.randn(256, 128), [torch.randn(50, 128) for _ in range(6)]
    packed, tile = pack(weight), Tile(12, panel_width(), 64, copy_x=1)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda x: gemm(x, packed, tile), inputs))
    torch.set_num_threads(1)
    for x, result in zip(inputs, results, strict=True):
        assert torch.equal(result, gemm(x, packed, tile))
        assert_close(result, x @ weight.T)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: gemm(torch.ones(2, 9), w), "the weight has k=8"),
        (lambda w: gemm(torch.ones(2, 8).double(), w), "take fp32"),
        (lambda w: gemm(torch.ones(2, 8), w, Tile(6, 7, 8)), "block_n a multiple"),
        (lambda w: gemm(torch.ones(2, 8), w, Tile(0, 64, 8)), "must be positive"),
        (lambda w: gemm(torch.ones(2, 8), w, activation="swish"), "Unknown activation"),
        (lambda w: gemm(torch.ones(2, 8), w, out=torch.ones(2, 3)), "out must be"),
        (lambda w: grouped_gemm(torch.ones(2, 8), w, [3]), "sum to 3"),
        (lambda w: pack(torch.ones(4)), "The weight must be"),
    ],
)
def test_unsuitable_operands_are_refused(call, message):
    with pytest.raises(OperandError, match=message):
        call(pack(torch.ones(4, 8)))


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [
        (jit.Cpu("x86_64-unknown-linux-gnu", "haswell", "+avx"), r"vfmadd\w+ps.*ymm"),
        (jit.Cpu("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"), r"vfmadd\w+ps.*zmm"),
        (jit.Cpu("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), r"fmla\s+v\d+\.4s"),
    ],
    ids=["avx2", "avx512", "neon"],
)
def test_the_register_tile_is_fused_vector_code_on_each_architecture(cpu, instruction):
    body = jit.assembly(gemm_code.generate, cpu).split("strip_6x1:")[1].split(".Lfunc_end")[0]
    assert len(re.findall(instruction, body)) >= 4 * 6 * cpu.vectors.per_panel


def test_compiled_code_is_reused_and_a_damaged_copy_is_replaced(tmp_path, monkeypatch):
    from wavescope.kernels.cpu.codegen.ir import POINTER, Function

    compilations = []

    def generate(module, vectors):
        compilations.append(vectors)
        with Function(module, "worker", [POINTER], vectors.lanes) as code:
            code.arguments[0].integer(1).to_pointer().store(code.value(7.0))

    def run():
        result = torch.zeros(1)
        threads.launch(jit.load.__wrapped__(generate, jit.host().vectors), (result.data_ptr(),), 1)
        return result.item(), len(compilations)

    monkeypatch.setattr(jit.platformdirs, "user_cache_path", lambda name: tmp_path)
    assert [run(), run()] == [(7, 1), (7, 1)]
    (cached,) = (tmp_path / "kernels").iterdir()
    cached.write_bytes(cached.read_bytes()[:200])
    assert run() == (7, 2)
