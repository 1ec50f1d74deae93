"""Warnings for a picker that is used on another device, library version or kernel than was timed."""

import inspect
import os
import re
import sys
import warnings
from contextlib import suppress
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from typing import Any

from wavescope.tuning.shapes.gpu_names import names_agree
from wavescope.tuning.tunables.kernel_code import function_digests


def check_stamp(stamp: Any, sm_count: int, kernel_hash: str | None, device: str | None) -> list[str]:
    """The GPU is asked only if PyTorch is already using it."""
    found = []
    for name in ("torch", "triton", "llvmlite"):
        with suppress(metadata.PackageNotFoundError, KeyError):
            here, there = (v.split("+")[0] for v in (metadata.version(name), stamp["versions"][name]))
            found += [f"{name} {there}, and {here} is installed"] * (here != there)
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if stamp.get("backend") == "interpreter":
        found.append("Triton's interpreter, whose timings say nothing of a GPU")
    elif stamp.get("backend") == "cpu":
        found += _cpu_differences(stamp["device"], sm_count)
    elif device is None and cuda and cuda.is_initialized():
        gpu = cuda.get_device_properties(cuda.current_device())
        if gpu.multi_processor_count != sm_count:
            found.append(f"{sm_count} SMs, and this GPU has {gpu.multi_processor_count}")
        device = gpu.name
    if device and stamp["device"] != "Unnamed GPU" and not names_agree(stamp["device"], device):
        found.append(f"{stamp['device']}, and this is {device}")
    hashes = (kernel_hash, sha256(kernel_hash.encode()).hexdigest()) if kernel_hash else ()
    if hashes and not any(text.startswith(stamp["kernel_hash"]) for text in hashes):
        found.append("another version of this kernel")
    return _warn(found)


def check_kernel(stamp: Any, function: Any) -> list[str]:
    timed = stamp.get("kernel_code")
    try:
        now = function_digests("".join(inspect.findsource(function)[0])) if timed else {}
    except (OSError, TypeError, SyntaxError):
        return []
    if now and function.__name__ not in timed:
        return _warn([f"the kernel {stamp['kernel']}, and this is {function.__name__}"])
    return _warn([f"another version of {name}" for name in now if timed.get(name, now[name]) != now[name]])


def _cpu_differences(device: str, timed_threads: int) -> list[str]:
    torch = sys.modules.get("torch")
    threads = torch.get_num_threads() if torch else min(os.cpu_count() or timed_threads, timed_threads)
    found = [f"{timed_threads} threads, and {threads} are in use"] * (threads != timed_threads)
    with suppress(OSError):
        name = re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        if name and not device.startswith(name[1].strip()):
            found.append(f"{device}, and this is {name[1].strip()}")
    return found


def _warn(differences: list[str]) -> list[str]:
    for difference in differences:
        warnings.warn(f"These tables were fitted for {difference}.", stacklevel=4)
    return differences
