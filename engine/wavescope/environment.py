"""Facts about this machine that a run records. No host or user names, since runs are passed around."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

MAX_THREADS = 1024  # above any machine's cores; a larger count is a slip
_PACKAGES = ("wavescope", "torch", "triton", "llvmlite", "numpy", "pywellen")


def version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"^model name\s*:\s*(.+)$", cpuinfo.read_text(), re.MULTILINE)
    return named[1].strip() if named else platform.processor() or platform.machine()


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_machine() -> dict[str, object]:
    import psutil  # not needed by `--help`, which imports this module

    return {
        "machine": f"{cpu_name()}, {core_count()} cores",
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version()} | {name: version_of(name) for name in _PACKAGES},
    }
