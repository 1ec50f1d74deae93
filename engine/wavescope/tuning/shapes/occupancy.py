"""How many blocks of a compiled kernel an SM holds at once, by the vendors' allocation rules."""

from dataclasses import dataclass

from wavescope.tuning.shapes.gpus import Gpu

_SCHEDULERS = 4  # an SM or compute unit has four, each with a quarter of the register file
_REGISTER_GRAIN = 8  # per thread
_MAX_THREADS = 1024  # per block
_TENSOR_MEMORY_COLUMNS = 512


@dataclass(frozen=True, slots=True)
class Resources:
    """A row of `tuning_resources`, less its specialization (`variant`) and config."""

    shared_bytes: int | None = None
    registers: int | None = None
    spill_bytes: int | None = None
    blocks_per_sm: int = 0
    reason: str | None = None


def resources_on(
    gpu: Gpu,
    *,
    warps: int,
    shared_bytes: int,
    registers: int,
    spill_bytes: int,
    tensor_memory_columns: int = 0,
) -> Resources:
    shared_grain = 512 if gpu.arch.startswith("gfx") else 128
    shared = _round_up(shared_bytes + gpu.reserved_shared_bytes, shared_grain)
    warp_registers = _round_up(max(registers, 1), _REGISTER_GRAIN) * gpu.warp_size
    resident_warps = gpu.registers_per_sm // _SCHEDULERS // warp_registers * _SCHEDULERS
    threads = warps * gpu.warp_size
    limits = {
        f"needs {shared_bytes:,} bytes of shared memory; a block may have {gpu.shared_bytes_per_block:,}": (
            gpu.shared_bytes_per_sm // max(shared, 1) if shared_bytes <= gpu.shared_bytes_per_block else 0
        ),
        f"needs {threads:,} threads; a block may have {_MAX_THREADS:,}": (
            gpu.warps_per_sm // warps if threads <= _MAX_THREADS else 0
        ),
        f"needs {warp_registers * warps:,} registers; an SM has {gpu.registers_per_sm:,}": resident_warps
        // warps,
        f"needs {tensor_memory_columns} columns of tensor memory; an SM has {_TENSOR_MEMORY_COLUMNS}": (
            _TENSOR_MEMORY_COLUMNS // max(tensor_memory_columns, 1)
        ),
    }
    reason, blocks = min(limits.items(), key=lambda limit: limit[1])
    return Resources(
        shared_bytes, registers, spill_bytes, min(blocks, gpu.blocks_per_sm), None if blocks else reason
    )


def _round_up(size: int, grain: int) -> int:
    return -(-size // grain) * grain
