"""Published facts about GPUs, for when the device is not here to ask."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache

from wavescope.resources import DATA
from wavescope.tuning.errors import TuningError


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
    words = _words(name)
    if words & {"laptop", "mobile", "mig"}:
        return None
    matches = [gpu for gpu in known_gpus() if _words(gpu.name) <= words]
    best = max(matches, key=lambda gpu: len(_words(gpu.name)), default=None)
    # "RTX 4090 D" and "RTX 3090 Ti" have other SM counts than the names they extend.
    return None if best and (words - _words(best.name)) & {"ti", "super", "d", "nvl"} else best


def find_gpu(name: str) -> Gpu:
    if gpu := match_gpu(name):
        return gpu
    known = ", ".join(gpu.name for gpu in known_gpus())
    raise TuningError(f"No facts for a GPU named {name!r}. Known GPUs: {known}.")


def _words(name: str) -> set[str]:
    spaced = re.sub(r"rtx|(?<=\d)(?=ti\b|pcie|sxm|nvl)", " ", name.lower())
    return set(re.findall(r"[a-z0-9]+", spaced))
