import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

pytest.importorskip("triton", reason="Triton is published for Linux only")

import triton

from wavescope.kernels.gpu.attention import flash_attention
from wavescope.kernels.gpu.compilation import compile_launches, usage_of
from wavescope.kernels.gpu.gemm import gemm
from wavescope.kernels.gpu.grouped_gemm import grouped_gemm
from wavescope.kernels.operands import OperandError


def half(*size):
    return torch.empty(size, dtype=torch.float16, device="meta")


LAUNCHES = {
    "gemm": lambda: gemm(half(100, 512), half(512, 256)),
    "grouped_gemm": lambda: grouped_gemm(half(100, 512), half(8, 256, 512), half(8).int()),
    "attention": lambda: flash_attention(half(1, 4, 99, 64), half(1, 2, 99, 64), half(1, 2, 99, 64), True),
}


def test_the_arithmetic_matches_pytorch_under_the_interpreter():
    script = Path(__file__).with_name("interpreted_checks.py")
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    result = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert result.stdout.split() == ["check_gemm", "check_linear", "check_grouped_gemm", "check_attention"], (
        result.stderr
    )


@pytest.mark.parametrize("name", LAUNCHES)
@pytest.mark.parametrize(
    ("arch", "listing", "instructions"),
    [
        ("sm_80", "ptx", ["mma.sync", "cp.async"]),
        ("sm_90", "ptx", ["wgmma.mma_async", "cp.async"]),
        ("gfx942", "amdgcn", ["v_mfma", "load_dwordx4"]),
    ],
)
def test_each_kernel_compiles_to_matrix_instructions_and_wide_loads(name, arch, listing, instructions):
    (kernel,) = compile_launches(LAUNCHES[name], arch)
    assert [found for found in instructions if found in kernel.asm[listing]] == instructions
    usage = usage_of(kernel)
    assert (usage.warps, usage.spill_bytes) == (4, 0)
    assert 32 <= usage.registers <= 256
    assert usage.shared_bytes >= 4096


@pytest.mark.parametrize(
    ("name", "arch", "listing", "instruction"),
    [
        *((name, "sm_90", "ptx", r"wgmma\.mma_async.*\.tf32") for name in LAUNCHES),
        ("gemm", "gfx942", "amdgcn", r"v_mfma_f32_\w+_f32"),
    ],
)
def test_fp32_runs_on_the_matrix_units(name, arch, listing, instruction, monkeypatch):
    monkeypatch.setitem(globals(), "half", lambda *size: torch.empty(size, device="meta"))
    (kernel,) = compile_launches(LAUNCHES[name], arch)
    assert re.search(instruction, kernel.asm[listing])
    assert ("inputPrecision = tf32x3" in kernel.asm["ttir"]) == (arch == "sm_90")
    assert usage_of(kernel).spill_bytes == 0


@pytest.mark.parametrize("name", LAUNCHES)
def test_each_kernel_launches_with_its_operands_gpu_current(name, monkeypatch):
    @contextmanager
    def device_of(tensor):
        events.append(tensor.device.type)
        yield
        events.append("left")

    events = []
    monkeypatch.setattr(torch.cuda, "device_of", device_of)
    monkeypatch.setattr(triton.JITFunction, "run", lambda *_, **__: events.append("launch"))
    LAUNCHES[name]()
    assert events == ["meta", "launch", "left"]


def test_one_binary_serves_every_number_of_rows():
    kernels = compile_launches(lambda: [gemm(half(m, 24), half(24, 32)) for m in (1, 2, 3, 16)], "sm_90")
    assert len({kernel.hash for kernel in kernels}) == 1


def test_shared_memory_holds_one_pair_of_tiles_per_stage():
    config = {"block_m": 128, "block_n": 128, "block_k": 64, "num_warps": 4, "num_stages": 3}
    (kernel,) = compile_launches(lambda: gemm(half(512, 512), half(512, 512), **config), "sm_90")
    assert usage_of(kernel).shared_bytes == 3 * 2 * 128 * 64 * 2


def test_too_few_registers_show_as_spills():
    (kernel,) = compile_launches(lambda: gemm(half(512, 512), half(512, 512), maxnreg=32), "sm_80")
    usage = usage_of(kernel)
    assert usage.registers == 32
    assert usage.spill_bytes > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gemm(half(2, 3), half(4, 5)), "Cannot multiply"),
        (lambda: gemm(half(2, 3), half(3, 5).float()), "share a dtype"),
        (lambda: gemm(half(2, 3), half(3, 5), half(4)), "must have 5 values"),
        (lambda: gemm(half(2, 3), half(3, 5), half(5), split_k=2), "takes no bias"),
        (lambda: grouped_gemm(half(2, 3), half(4, 5, 3), half(3)), r"counts \[experts\]"),
    ],
)
def test_unsuitable_operands_are_refused(call, message):
    with pytest.raises(OperandError, match=message):
        call()
