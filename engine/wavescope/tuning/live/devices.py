"""What a worker measures on."""

import math
from dataclasses import dataclass
from importlib.util import find_spec

import psutil

from wavescope.environment import cpu_name, version_of
from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes.gpus import Gpu, match_gpu

INTERPRETER = "Triton interpreter (no GPU timings)"


@dataclass(frozen=True, slots=True)
class Device:
    """Equal for two workers only where their timings may share a table."""

    backend: str
    """cpu, cuda (ROCm too, as in PyTorch), interpreter, or absent: a GPU that is only compiled for."""
    name: str
    sm_count: int
    memory_gib: int
    versions: dict[str, str]
    gpu: Gpu | None = None

    @property
    def interleaves(self) -> bool:
        """Whether a shape's configs are timed in turns. A GPU's go one by one: each may compile, or hang."""
        return self.backend == "cpu"

    @classmethod
    def absent(cls, gpu: Gpu) -> "Device":
        return cls("absent", gpu.name, gpu.sm_count, 0, _versions("triton"), gpu)


def open_device(backend: str, threads: int | None, index: int | None = None) -> Device:
    import torch

    if backend == "cuda" and not torch.cuda.is_available():
        raise TuningError(
            "PyTorch sees no GPU here. Use --device cpu for the CPU kernels, `wavescope occupancy` to "
            "compile for a GPU that is elsewhere, or --ray ADDRESS to reach one."
        )
    require_triton(backend)
    if backend == "cuda":
        if index is not None:
            if index >= (count := torch.cuda.device_count()):
                raise TuningError(f"There is no cuda:{index}. PyTorch sees cuda:0 to cuda:{count - 1}.")
            torch.cuda.set_device(index)  # "cuda" tensors, Triton's launches and its timers all follow this
        return _live_gpu()
    # Nodes of one type report slightly different totals.
    memory_gib = 2 ** round(math.log2(max(psutil.virtual_memory().total / 2**30, 1)))
    if backend == "interpreter":
        return Device(backend, INTERPRETER, 1, memory_gib, _versions("torch", "triton"))
    from wavescope.kernels.cpu.codegen.jit import host

    if threads:
        torch.set_num_threads(threads)
    name = f"{cpu_name()} ({host().name})"
    return Device(backend, name, torch.get_num_threads(), memory_gib, _versions("torch", "llvmlite"))


def require_triton(backend: str) -> None:
    if backend != "cpu" and find_spec("triton") is None:
        raise TuningError(
            "This needs Triton, which is published for Linux only. --device cpu works everywhere."
        )


def _live_gpu() -> Device:
    import torch

    facts = torch.cuda.get_device_properties(torch.cuda.current_device())
    amd = torch.version.hip is not None
    published = match_gpu(facts.name)
    gpu = Gpu(
        name=facts.name,
        arch=facts.gcnArchName.partition(":")[0] if amd else f"sm_{facts.major}{facts.minor}",
        sm_count=facts.multi_processor_count,
        shared_bytes_per_sm=facts.shared_memory_per_block if amd else facts.shared_memory_per_multiprocessor,
        shared_bytes_per_block=facts.shared_memory_per_block if amd else facts.shared_memory_per_block_optin,
        warps_per_sm=facts.max_threads_per_multi_processor // facts.warp_size,
        warp_size=facts.warp_size,
        registers_per_sm=131072 if amd else facts.regs_per_multiprocessor,
        reserved_shared_bytes=0 if amd or facts.major < 8 else 1024,
        blocks_per_sm=published.blocks_per_sm if published else 32,
    )
    runtime = {"rocm": str(torch.version.hip)} if amd else {"cuda": str(torch.version.cuda)}
    memory_gib = round(facts.total_memory / 2**30)
    return Device("cuda", gpu.name, gpu.sm_count, memory_gib, _versions("torch", "triton") | runtime, gpu)


def _versions(*packages: str) -> dict[str, str]:
    return {name: version for name in packages if (version := version_of(name))}
