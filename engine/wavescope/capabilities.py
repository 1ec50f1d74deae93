"""What this machine can do, and how to get the rest. It imports none of what it looks for."""

import os
import shutil
import subprocess
import sysconfig
from collections import Counter
from pathlib import Path

from wavescope.calyx.fpga import tools as fpga
from wavescope.calyx.toolchain.install import Tool, survey
from wavescope.environment import core_count, cpu_name, version_of
from wavescope.processes import run_child

CAPABILITY_COLUMNS = ("part", "state", "detail")
_NO_COMPILER = (
    "On a GPU, Triton builds its launcher with gcc, clang or $CC, against Python.h. "
    "On Debian: apt install gcc python3-dev. Nothing else needs it."
)
_GPU_LISTERS = (
    ("nvidia-smi", "--query-gpu=name", "--format=csv,noheader"),
    ("rocm_agent_enumerator", "-t", "GPU"),
)


def capabilities() -> list[Tool]:
    no_gpu = "Tune on a GPU machine, and bring the run here as a bundle. Everything else works without one."
    return [
        Tool("CPU", f"{cpu_name()}, {core_count()} cores", ""),
        Tool("GPU", _gpus(), no_gpu),
        Tool("PyTorch", version_of("torch"), "Install Wavescope again; it depends on torch."),
        Tool("Triton", version_of("triton"), "Only for Linux. GPU kernels need it; CPU kernels do not."),
        Tool("C compiler", _c_compiler(), _NO_COMPILER),
        Tool("transformers", version_of("transformers"), _extra("transformers", "`hf:` models")),
        Tool("Ray", version_of("ray"), _extra("ray", "--ray")),
        *survey(),
        *fpga.survey(),
    ]


def capability_row(tool: Tool) -> tuple[str, str, str]:
    """Under `CAPABILITY_COLUMNS`."""
    return tool.name, "ok" if tool.found else "missing", tool.found or tool.remedy


def _extra(name: str, purpose: str) -> str:
    return f"For {purpose}, run `pip install '.[{name}]'` in the checkout."


def _c_compiler() -> str | None:
    """As Triton looks for it. It is of no use without Python's headers."""
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    found = next(filter(None, map(shutil.which, names)), None)
    return found if Path(sysconfig.get_path("include"), "Python.h").is_file() else None


def _gpus() -> str | None:
    names: Counter[str] = Counter()
    for command in _GPU_LISTERS:
        if shutil.which(command[0]):
            try:
                listed = run_child(command, timeout_s=20)
                listed.check_returncode()
            except subprocess.SubprocessError:
                continue  # installed, but with no working driver
            names.update(listed.stdout.splitlines())
    return ", ".join(f"{count} × {name}" for name, count in names.items()) or None
