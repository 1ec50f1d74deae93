"""Open a worker's device, and load its kernel there."""

import os
import tempfile
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from wavescope.files.temporary import process_folder
from wavescope.tuning.errors import TuningError
from wavescope.tuning.inference.mapping import complete
from wavescope.tuning.live import consensus
from wavescope.tuning.live.devices import Device, open_device, require_triton
from wavescope.tuning.live.orders import Target
from wavescope.tuning.shapes.gpus import Gpu
from wavescope.tuning.tunables.tunable import Tunable
from wavescope.tuning.tunables.user_kernel import UserFile, load_spec, tunable_of

if TYPE_CHECKING:
    from wavescope.kernels.gpu.absent import AbsentGpu

TENSOR_DEVICES = {"cpu": "cpu", "interpreter": "cpu", "cuda": "cuda", "absent": "meta"}


def load(target: Target) -> tuple[Device, Tunable]:
    backend = _backend(target)
    if backend == "cpu" and target.file and find_spec("triton"):
        backend = "interpreter"  # unless its spec says that it is a CPU kernel
    os.environ["TRITON_INTERPRET"] = str(int(backend == "interpreter"))  # read when a kernel is defined
    require_triton(backend)
    device = Device.absent(target.gpu) if target.gpu else open_device(backend, target.threads, target.index)
    with triton_context(device):
        return _users(target, target.file, device) if target.file else (device, _built_in(target, device))


def triton_context(device: Device) -> AbstractContextManager[None]:
    """What Triton needs around a kernel's import and its launches, where there is no GPU."""
    if device.backend in ("cpu", "cuda"):
        return nullcontext()
    from wavescope.kernels.gpu.absent import compiling_for, interpreting

    return compiling_for(driver_for(device.gpu)) if device.gpu else interpreting()


def driver_for(gpu: Gpu) -> "AbsentGpu":
    from wavescope.kernels.gpu.absent import AbsentGpu

    return AbsentGpu(gpu.arch, gpu.name, gpu.sm_count, gpu.shared_bytes_per_block)


def _backend(target: Target) -> str:
    if target.gpu:
        return "absent"
    if target.device != "cpu" and os.environ.get("TRITON_INTERPRET") == "1":
        return "interpreter"
    if target.device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return target.device


def _users(target: Target, file: UserFile, device: Device) -> tuple[Device, Tunable]:
    spec = load_spec(file, Path(tempfile.mkdtemp(dir=target.scratch or process_folder().path)))
    if spec.runs_on == "cpu":
        if target.gpu or target.device == "cuda":
            raise TuningError(f"{file.name}:{file.variable} says that it runs on the CPU.")
        device = open_device("cpu", target.threads)
    elif device.backend == "cpu":
        require_triton("interpreter")
    kernel = tunable_of(spec, file)
    if spec.reference is None and not target.gpu:
        kernel = replace(kernel, notes=[consensus.NOTE])
    with torch.no_grad():
        space = kernel.space.with_settings(target.settings)
        return device, complete(kernel, spec, space, TENSOR_DEVICES[device.backend])


def _built_in(target: Target, device: Device) -> Tunable:
    if device.backend == "cpu":
        from wavescope.tuning.tunables.cpu_kernels import cpu_kernel

        return cpu_kernel(target.kernel)
    from wavescope.tuning.tunables.triton_kernels import triton_kernel

    amd = device.gpu is not None and device.gpu.arch.startswith("gfx")
    return triton_kernel(target.kernel, "cuda" if device.gpu else "interpreter", target.effort.wide, amd)
