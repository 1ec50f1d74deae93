"""Compile Triton kernels for any GPU, present or not, and read what they take from an SM."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction


@dataclass(frozen=True, slots=True)
class Usage:
    """What one block of a compiled kernel needs."""

    warps: int
    shared_bytes: int
    registers: int  # per thread
    spill_bytes: int  # per thread
    tensor_memory_columns: int = 0  # Blackwell's accumulator memory


@dataclass(frozen=True, slots=True)
class _AbsentGpu:
    """As much of a Triton driver as compiling needs."""

    arch: str

    def get_current_target(self) -> Any:
        if self.arch.startswith("gfx"):
            return GPUTarget("hip", self.arch, 64 if self.arch.startswith("gfx9") else 32)
        return GPUTarget("cuda", int(self.arch.removeprefix("sm_")), 32)

    def get_current_device(self) -> str:
        return self.arch  # Triton keeps one cache of binaries per device

    def get_current_stream(self, device: object) -> None:
        return None


def compile_launches(call: Callable[[], object], arch: str) -> list[Any]:
    """Run `call` with every Triton launch in it compiled for `arch` ("sm_90", "gfx942") and not started.

    Going through the real launch code keeps its alignment hints; without them the inner loop is not
    pipelined, and the figures mislead. Tensors may be on the "meta" device. Not thread-safe.
    """
    compiled = []
    launch = JITFunction.run

    def compile_only(kernel: Any, *args: Any, **options: Any) -> Any:
        compiled.append(launch(kernel, *args, **options | {"warmup": True}))
        return compiled[-1]

    with (
        patch.object(triton.runtime.driver, "_active", _AbsentGpu(arch)),
        patch.object(JITFunction, "run", compile_only),
    ):
        call()
    return compiled


def usage_of(kernel: Any) -> Usage:
    """Reads the binary's own accounts: AMD's metadata, or NVIDIA's through the `cuobjdump` in Triton."""
    if "amdgcn" in kernel.asm:
        report = kernel.asm["amdgcn"]
        registers, spilled = (
            _number(r"\.vgpr_count:", report),
            _number(r"\.private_segment_fixed_size:", report),
        )
    else:
        with tempfile.TemporaryDirectory() as folder:
            binary = Path(folder) / "kernel.cubin"
            binary.write_bytes(kernel.asm["cubin"])
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", binary]
            report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        registers, spilled = _number("REG:", report), _number("STACK:", report) + _number("LOCAL:", report)
    metadata = kernel.metadata
    return Usage(
        metadata.num_warps, metadata.shared, registers, spilled, getattr(metadata, "tmem_size", 0) or 0
    )


def _number(label: str, report: str) -> int:
    return max(int(digits) for digits in re.findall(rf"{label}\s*(\d+)", report))
