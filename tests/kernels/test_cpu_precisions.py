"""Each pair of element types, on each vector unit, against the slow reference."""

import gc
import random
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
import torch
from llvmlite import ir

from wavescope.kernels.cpu import gemm as gemm_module
from wavescope.kernels.cpu import gemm_code, reference
from wavescope.kernels.cpu.codegen import jit, products
from wavescope.kernels.cpu.elements import FP32, NAMES, Precision, PrecisionError
from wavescope.kernels.cpu.gemm import Tile, gemm, grouped_gemm, pack
from wavescope.kernels.operands import OperandError

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
AVX2 = jit.Cpu(X86, "haswell", "+avx,+avx2")
AVX_VNNI = jit.Cpu(X86, "alderlake", "+avx,+avx2,+avxvnni")
AVX512 = jit.Cpu(X86, "skylake-avx512", "+avx512f,+avx512bw")
VNNI = jit.Cpu(X86, "znver4", "+avx512f,+avx512bw,+avx512vnni,+avx512bf16")
NEON = jit.Cpu(ARM, "generic", "+v8.6a,+neon,+dotprod,+bf16")
# Groups of 64 and 128 differ from those of 32 only in a constant.
DISTINCT = [name for name in NAMES if not re.search("g64|g128", name)] + ["int8g128-int8"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def check_random_problems(precision, vectors, count):
    rng = random.Random(1)
    for turn in range(count):
        groups, m = rng.choice([1, 1, 2]), rng.choice([1, 2, 3, rng.randint(1, 30)])
        n, k = rng.randint(1, 5 * vectors.panel), rng.choice([rng.randint(1, 300), 128])
        if turn % 4 == 3:  # a single row takes several panels at a time
            m, n = 1, n + 3 * vectors.panel
        # Rows and columns of unlike sizes show a scale that is read from the wrong place.
        x = torch.randn(groups, m, k) * torch.rand(groups, m, 1).add(0.1) * torch.rand(k).mul(3).exp()
        weight = torch.randn(groups, n, k) * torch.rand(groups, n, 1).add(0.1) * torch.rand(k).mul(2).exp()
        bias, residual = torch.randn(groups, n), torch.randn(groups, m, n)
        blocks = rng.randint(1, 20), vectors.panel * rng.randint(1, 6), rng.randint(1, 200)
        tile = rng.choice([None, Tile(*blocks, rng.randint(0, 1), rng.randint(0, 1))])
        a, b = reference.operands(x, weight, precision, vectors)
        expected = (a.double() @ b.double().mT + bias[:, None] + residual).relu()
        found = gemm(x, pack(weight, bias, vectors, precision), tile, "relu", residual)
        # The sum of squares behind an int16 scale is rounded, and may tip an element to its neighbour.
        share = 1e-4 if precision.activations == "int16" else 2e-6
        limit = share * a.norm(dim=-1)[..., None] * b.norm(dim=-1)[:, None] + 1e-6
        assert ((found - expected).abs() <= limit).all(), (m, n, k, tile)


@pytest.mark.parametrize("name", DISTINCT)
def test_this_cpu_matches_the_reference(name):
    check_random_problems(Precision.parse(name), jit.host().vectors, 30)


@pytest.mark.skipif(jit.host().vectors.lanes < 16, reason="AVX2 is this CPU's own path, or is absent")
@pytest.mark.parametrize("name", ["int16-int16", "int8g32-int8", "int8-int16"])
def test_a_cpu_with_avx512_runs_the_avx2_path_too(name):
    check_random_problems(Precision.parse(name), AVX2.vectors, 15)


def by_the_manual(name, total, left, right):
    """vpdpbusd, vpdpwssd and vdpbf16ps as Intel's manual defines them, in plain LLVM."""
    code, builder = total.code, total.code.builder
    bits = 8 if "vpdpbusd" in name else 16
    count = code.lanes * 32 // bits
    wide = ir.VectorType(ir.IntType(32), count)
    left, right = (builder.bitcast(side, ir.VectorType(ir.IntType(bits), count)) for side in (left, right))
    if "bf16" in name:
        floats = ir.VectorType(ir.FloatType(), count)
        widened = (builder.shl(builder.zext(side, wide), wide([16] * count)) for side in (left, right))
        terms, add = builder.fmul(*(builder.bitcast(side, floats) for side in widened)), "fadd"
    else:
        first = builder.zext(left, wide) if bits == 8 else builder.sext(left, wide)
        terms, add = builder.mul(first, builder.sext(right, wide)), "add"
    for place in range(32 // bits):
        order = ir.VectorType(ir.IntType(32), code.lanes)(list(range(place, count, 32 // bits)))
        total = code.emit(add, total.raw, builder.shuffle_vector(terms, terms, order))
    return total


@pytest.mark.parametrize("name", ["int8-int8", "int8g32-int8", "int8g32-int16", "bf16-bf16"])
def test_the_vnni_and_bf16_layouts_match_the_reference(name, monkeypatch):
    """On the instructions themselves where the CPU has them, and elsewhere on their definitions."""
    vectors = VNNI.vectors
    if jit.host().vectors != vectors:
        monkeypatch.setattr(products, "instruction", by_the_manual)
        vectors = jit.Vectors(4, 16, ("vpdpbusd", "vdpbf16ps"))
    check_random_problems(Precision.parse(name), vectors, 15)


@pytest.mark.parametrize(
    ("cpu", "name", "instruction"),
    [
        (AVX2, "int16-int16", r"vpmaddwd.*ymm"),
        (AVX2, "int8g32-int8", r"vpmaddubsw.*ymm"),
        (AVX_VNNI, "int8-int8", r"\{vex\}\s+vpdpbusd.*ymm"),
        (AVX512, "int8-int8", r"vpmaddubsw.*zmm"),
        (VNNI, "int8g32-int8", r"vpdpbusd.*zmm"),
        (VNNI, "int16-int16", r"vpdpwssd.*zmm"),
        (VNNI, "bf16-bf16", r"vdpbf16ps.*zmm"),
        (NEON, "int8-int8", r"sdot\s+v\d+\.4s"),
        (NEON, "bf16-bf16", r"bfdot\s+v\d+\.4s"),
    ],
    ids=lambda value: getattr(value, "name", str(value)[:14]),
)
def test_each_cpu_gets_its_own_dot_product_instruction(cpu, name, instruction):
    body = jit.assembly(gemm_code.generate, cpu, Precision.parse(name)).split("strip_5x1:")[1]
    assert len(re.findall(instruction, body.split(".Lfunc_end")[0])) >= 4 * 5 * cpu.vectors.per_panel


@pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-ld")),
    reason="needs qemu-user and binutils-aarch64-linux-gnu",
)
@pytest.mark.parametrize("name", ["int8g32-int8", "int8-int16", "int16-int16", "bf16-bf16"])
def test_neon_matches_the_reference_under_emulation(name, tmp_path, monkeypatch):
    precision = Precision.parse(name)
    driver = Path(__file__).with_name("neon_driver.s").read_text()
    (tmp_path / "all.s").write_text(driver + jit.assembly(gemm_code.generate, NEON, precision))
    build = (
        "aarch64-linux-gnu-as -march=armv8.6-a all.s -o all.o && aarch64-linux-gnu-ld -Tbss=0x10000000 all.o"
    )
    subprocess.run(build, shell=True, cwd=tmp_path, check=True)

    def emulated(x, weight, out, m, tile, activation, residual, ends):
        """The arguments, then each tensor, as one image of the emulator's memory."""
        tile = tile or gemm_module.default_tile(m, weight.n, weight.k, 2, 1, NEON.vectors.panel, precision)
        parts = [t.flatten().view(torch.uint8) for t in (x, weight.panels, weight.bias, residual, out)]
        starts = [0x10000000 + 256 + sum(map(len, parts[:index])) for index in range(len(parts))]
        sizes = (weight.groups, m, weight.n, weight.k, weight.k, weight.n)
        block = [0, *starts, ends, *sizes, gemm_module.ACTIVATION_NUMBERS[activation], *tile]
        image = torch.cat([torch.tensor(block + [0] * (32 - len(block))).view(torch.uint8), *parts])
        command = ["qemu-aarch64", "-cpu", "max", tmp_path / "a.out"]
        after = subprocess.run(command, input=image.numpy().tobytes(), capture_output=True, check=True).stdout
        out.view(-1).copy_(torch.frombuffer(bytearray(after[-out.nbytes :]), dtype=torch.float32))

    monkeypatch.setattr(gemm_module, "_run", emulated)
    check_random_problems(precision, NEON.vectors, 12)


@pytest.mark.parametrize(
    ("name", "limit"),
    [("int16-int16", 4e-4), ("bf16-fp32", 2e-3), ("int8g32-int16", 6e-3), ("int8-int8", 1.5e-2)],
)
@pytest.mark.parametrize("size", [1e-20, 1.0, 1e20])
def test_rounding_costs_what_its_bits_promise_at_any_size(name, limit, size):
    x, weight = torch.randn(9, 512) * size, torch.randn(64, 512)
    expected = x.double() @ weight.double().T
    found = gemm(x, pack(weight, precision=Precision.parse(name)))
    # Squares of such sizes overflow, so the scale of int16 rests on the largest element alone.
    slack = 1 if size == 1 else 3
    assert (found - expected).norm() / expected.norm() < limit * slack


@pytest.mark.parametrize("name", ["int16-int16", "int8-int16", "int8-int8", "int8g32-int8"])
@pytest.mark.parametrize("k", [2, 1 << 16])
def test_the_largest_sums_neither_overflow_nor_saturate(name, k):
    x, weight = torch.tensor([[3.0], [-3.0]]).repeat(1, k), torch.tensor([[2.0], [-2.0]]).repeat(1, k)
    found = gemm(x, pack(weight, precision=Precision.parse(name)))
    torch.testing.assert_close(found, x @ weight.T, rtol=0.02, atol=0)


@pytest.mark.parametrize("name", ["int16-int16", "bf16-bf16", "int8g32-int8"])
def test_zeros_stay_zero_and_nan_reaches_only_its_own_results(name):
    x, weight = torch.randn(4, 70), torch.randn(5, 70)
    x[0], weight[0], x[1, 40], x[2, 3], weight[1, 69] = 0, 0, torch.nan, torch.inf, torch.nan
    found, expected = gemm(x, pack(weight, precision=Precision.parse(name))), x @ weight.T
    assert torch.equal(found.isfinite(), expected.isfinite())
    assert (found[expected == 0] == 0).all()


def test_experts_and_bf16_weights_take_any_precision():
    precision, counts = Precision.parse("int8g32-int16"), [3, 0, 14, 1]
    x, weight = torch.randn(18, 40), torch.randn(4, 50, 40).bfloat16()
    a, b = reference.operands(x, weight, precision)
    expected = torch.cat([rows @ own.T for rows, own in zip(a.split(counts), b, strict=True)])
    found = grouped_gemm(x, pack(weight, precision=precision), counts, Tile(4, 64, 32))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_int8_takes_about_a_quarter_and_serves_any_activations():
    weight, x = torch.randn(512, 1024), torch.randn(3, 1024)
    packed, other = pack(weight, precision=Precision.parse("int8g64-int8")), Precision.parse("int8g64-int16")
    assert 0.25 < packed.nbytes / weight.nbytes < 0.26
    assert packed.panels.nbytes == 512 * other.column_bytes(1024)
    assert torch.equal(gemm(x, packed.read_as(other)), gemm(x, pack(weight, precision=other)))
    with pytest.raises(OperandError, match="packed as int8g64 cannot be read as fp32-fp32"):
        packed.read_as(FP32)


def test_a_dropped_weight_gives_its_memory_back_and_spares_its_neighbours():
    weight, x = torch.randn(2048, 1024), torch.randn(2, 1024)
    packed = [pack(weight) for _ in range(7)]
    gc.collect()
    before = psutil.Process().memory_info().rss
    del packed[1:-1]
    assert before - psutil.Process().memory_info().rss > 4 * weight.nbytes
    for kept in packed:
        torch.testing.assert_close(gemm(x, kept), x @ weight.T, rtol=1e-3, atol=1e-3)


def test_unknown_precisions_and_sums_that_could_overflow_are_refused():
    with pytest.raises(PrecisionError, match="Unknown precision 'int4'; choose from fp32-fp32, bf16-fp32"):
        Precision.parse("int4")
    with pytest.raises(OperandError, match="k up to 65,536, not 65,537"):
        pack(torch.ones(1, 65537), precision=Precision.parse("int8"))
