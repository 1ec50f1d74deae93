"""One launch on one GPU: its resident blocks and waves, and what holds it back."""

import math
from dataclasses import dataclass
from functools import lru_cache

from wavescope.tuning.shapes.geometry import Launch, wave_count
from wavescope.tuning.shapes.gpus import Gpu
from wavescope.tuning.shapes.occupancy import resources_on
from wavescope.tuning.traces import names
from wavescope.tuning.traces.device import Device
from wavescope.tuning.traces.operators import Gemm, are_sizes, parsed
from wavescope.tuning.traces.recording import WorkLabel
from wavescope.tuning.traces.summary import (
    ARITHMETIC,
    COMMUNICATION,
    COMPUTE,
    COPY,
    FEW_BLOCKS,
    MEMORY,
    TINY,
    UNKNOWN,
)

TINY_US = 10  # a few microseconds of any kernel go on starting and draining it
# Operations for each element moved, below which a product waits on memory: half of where an A100 turns.
TENSOR_CORE_INTENSITY, PLAIN_INTENSITY = 150, 20


@dataclass(frozen=True, slots=True)
class Kernel:
    """None is what the trace does not tell."""

    category: str
    name: str
    grid: tuple[int, ...] = ()
    blocks: int | None = None
    threads: int | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    blocks_per_sm: int | None = None
    waves: int | None = None
    last_wave_fill: float | None = None
    idle_share: float | None = None
    occupancy_percent: float | None = None
    recorded_occupancy_percent: float | None = None


def kernel_of(label: WorkLabel, device: Device) -> Kernel:
    kind = COMMUNICATION if names.is_communication(label.name) else COMPUTE
    category, grid, block = kind if label.is_kernel else COPY, _sizes(label.grid), _sizes(label.block)
    if not grid:
        return Kernel(category, label.name)
    blocks, threads, resident, occupancy = math.prod(grid), math.prod(block) if block else None, None, None
    if (gpu := device.limits) and threads and label.registers is not None and label.shared_bytes is not None:
        resident = _resident(gpu, threads, label.registers, label.shared_bytes) or None
        if resident and device.sm_count:
            active_threads = min(resident, blocks / device.sm_count) * threads
            occupancy = 100 * active_threads / (gpu.warps_per_sm * gpu.warp_size)
    facts = category, label.name, grid, blocks, threads, label.registers, label.shared_bytes, resident
    if category != COMPUTE or not device.sm_count:
        return Kernel(*facts, None, None, None, occupancy, label.occupancy_percent)
    launch = Launch(blocks, 0, device.sm_count * (resident or 1))
    waves = launch.waves, launch.last_wave_fill, idle_share(blocks, device.sm_count)
    return Kernel(*facts, *waves, occupancy, label.occupancy_percent)


def idle_share(blocks: int, sm_count: int) -> float:
    """Of SM time, if blocks take equally long: some SMs get one block fewer than the rest, and wait.

    Resident blocks do not enter. They share their SM's speed, so an SM that holds fewer is not idle.
    """
    return float(1 - blocks / (wave_count(blocks, sm_count) * sm_count))


def bound_by(kernel: Kernel, gemm: Gemm | None, dtype: str, mean_us: float, sm_count: int) -> str:
    """A trace has no hardware counters, so this is judged from time, grid, sizes and name."""
    if mean_us < TINY_US:
        return TINY
    if kernel.blocks and 2 * kernel.blocks < sm_count:  # too few to draw the full bandwidth
        return FEW_BLOCKS
    if not names.multiplies_matrices(kernel.name):
        return MEMORY if names.streams_memory(kernel.name) else UNKNOWN
    if not gemm:
        return ARITHMETIC
    intensity = 2 * gemm.m * gemm.n * gemm.k / (gemm.m * gemm.k + gemm.k * gemm.n + gemm.m * gemm.n)
    plain = dtype in ("float32", "float64") and not names.uses_tensor_cores(kernel.name)
    return MEMORY if intensity < (PLAIN_INTENSITY if plain else TENSOR_CORE_INTENSITY) else ARITHMETIC


@lru_cache(maxsize=4096)
def _sizes(text: bytes) -> tuple[int, ...]:
    sizes = parsed(text)
    return tuple(sizes) if len(sizes) == 3 and are_sizes(sizes) and math.prod(sizes) < 2**53 else ()


@lru_cache(maxsize=4096)
def _resident(gpu: Gpu, threads: int, registers: int, shared_bytes: int) -> int:
    warps = math.ceil(threads / gpu.warp_size)
    held = resources_on(gpu, warps=warps, shared_bytes=shared_bytes, registers=registers, spill_bytes=0)
    return held.blocks_per_sm
