"""Published facts about GPUs, for when the device is not here to ask."""

import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from wavescope.resources import DATA
from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes.gpu_names import OTHER_PARTS, name_words, names_agree

_DRIVER_NAMES = {
    "A100": "NVIDIA A100-SXM4-80GB",
    "A100 PCIe": "NVIDIA A100 80GB PCIe",
    "H100": "NVIDIA H100 80GB HBM3",
    "GH200": "NVIDIA GH200 480GB",
    "RTX 5090": "NVIDIA GeForce RTX 5090",
    "RTX 4090": "NVIDIA GeForce RTX 4090",
    "RTX 3090": "NVIDIA GeForce RTX 3090",
    "RTX 2080 Ti": "NVIDIA GeForce RTX 2080 Ti",
    "T4": "Tesla T4",
    "V100": "Tesla V100-SXM2-32GB",
    "MI300X": "AMD Instinct MI300X",
    "MI355X": "AMD Instinct MI355X",
}


@dataclass(frozen=True, slots=True)
class Gpu:
    name: str
    arch: str
    sm_count: int
    shared_bytes_per_sm: int
    shared_bytes_per_block: int
    warps_per_sm: int
    warp_size: int = 32
    registers_per_sm: int = 65536
    reserved_shared_bytes: int = 1024
    """Shared memory that the driver takes from each block."""
    blocks_per_sm: int = 32


@cache
def known_gpus() -> tuple[Gpu, ...]:
    return tuple(Gpu(**facts) for facts in tomllib.loads((DATA / "gpus.toml").read_text("utf-8"))["gpu"])


def match_gpu(name: str) -> Gpu | None:
    """The GPU that a user or a driver means by `name`: "h100", "NVIDIA H100 PCIe", "rtx4090"."""
    words = name_words(name)
    matches = [gpu for gpu in known_gpus() if name_words(gpu.name) <= words]
    best = max(matches, key=lambda gpu: len(name_words(gpu.name)), default=None)
    return None if best and (words - name_words(best.name)) & OTHER_PARTS else best


def find_gpu(name: str) -> Gpu:
    if gpu := match_gpu(name):
        return gpu
    known = ", ".join(gpu.name for gpu in known_gpus())
    raise TuningError(f"No facts for a GPU named {name!r}. Known GPUs: {known}.")


def same_gpu(one: str, other: str) -> bool:
    """By their facts where both are known, and else if one name just describes the other more fully."""
    if (first := match_gpu(one)) and (second := match_gpu(other)):
        return first == second
    return names_agree(one, other)


def driver_name(name: str) -> str:
    """What the driver calls the GPU that a user typed as `name`. Any other name is left as it is."""
    gpu = match_gpu(name)
    short = gpu and name_words(gpu.name) == name_words(name)
    return _DRIVER_NAMES.get(gpu.name, f"NVIDIA {gpu.name}") if gpu and short else name


def installed_gpus(root: Path = Path("/")) -> list[str]:
    """The names that Linux's NVIDIA and AMD drivers publish, which need no CUDA context."""
    names = []
    with suppress(OSError):
        for path in root.glob("proc/driver/nvidia/gpus/*/information"):
            names += re.findall(r"^Model:\s*(.+)$", path.read_text(errors="replace"), re.MULTILINE)
        for path in root.glob("sys/class/drm/card*/device/product_name"):
            names.append(path.read_text(errors="replace"))
    return sorted({name.strip() for name in names} - {"", "Unknown"})
