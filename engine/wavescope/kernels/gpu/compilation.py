"""Compile Triton kernels for any GPU, present or not, and read what they take from an SM."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import triton

from wavescope.files.temporary import temporary_folder
from wavescope.kernels.gpu.absent import AbsentGpu, as_triton_driver
from wavescope.kernels.gpu.launches import KernelCall, intercepted
from wavescope.processes import run_child


@dataclass(frozen=True, slots=True)
class Usage:
    """What one block of a compiled kernel needs."""

    warps: int
    shared_bytes: int
    registers: int  # per thread
    spill_bytes: int  # per thread
    tensor_memory_columns: int = 0  # Blackwell's accumulator memory


def compile_launches(
    call: Callable[[], object], gpu: AbsentGpu | str, wanted: Callable[[KernelCall], bool] = lambda _: True
) -> list[Any]:
    """Run `call` with each `wanted` launch compiled for `gpu` (or "sm_90", "gfx942"), and none started.

    Going through the real launch code keeps its alignment hints; without them the inner loop is not
    pipelined, and the figures mislead. Tensors may be on the "meta" device. Not thread-safe.
    """
    compiled = []

    def compile_only(launch: KernelCall) -> Any:
        if not wanted(launch):
            return None
        compiled.append(launch.start(warmup=True))
        return compiled[-1]

    with as_triton_driver(AbsentGpu(gpu) if isinstance(gpu, str) else gpu), intercepted(compile_only):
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
        with temporary_folder() as folder:
            binary = folder / "kernel.cubin"
            binary.write_bytes(kernel.asm["cubin"])
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", binary]
            dumped = run_child(command)
        dumped.check_returncode()
        report = dumped.stdout
        registers, spilled = _number("REG:", report), _number("STACK:", report) + _number("LOCAL:", report)
    metadata = kernel.metadata
    return Usage(
        metadata.num_warps, metadata.shared, registers, spilled, getattr(metadata, "tmem_size", 0) or 0
    )


def _number(label: str, report: str) -> int:
    return max(int(digits) for digits in re.findall(rf"{label}\s*(\d+)", report))
