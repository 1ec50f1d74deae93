"""Requests for live runs, which the commands and the page share. Importing this is cheap."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wavescope.environment import MAX_THREADS
from wavescope.errors import LimitError
from wavescope.store.runs import Code, RunRequest
from wavescope.tuning.errors import TuningError
from wavescope.tuning.live.effort import effort_named
from wavescope.tuning.shapes.gpus import find_gpu
from wavescope.tuning.tunables.catalog import DEVICES, KERNELS, default_space

DEFAULT_TIMEOUT_S = 120
MAX_TIMEOUT_S = 86_400
MAX_SOURCE_BYTES = 10_000_000
_ALIASES = {
    "matmul": "gemm",
    "grouped": "grouped_gemm",
    "moe": "grouped_gemm",
    "flash_attention": "attention",
}


def tune_request(
    kernel: str,
    device: str = "auto",
    effort: str = "quick",
    settings: Mapping[str, str] | None = None,
    *,
    threads: int | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    ray: str | None = None,
    seed: int = 0,
    name: str | None = None,
    shapes: Path | None = None,
    current: str | None = None,
) -> RunRequest:
    """`kernel` is a built-in's name or "file.py:spec". `settings` look like {"m": "1:4096", "n": "4096"}.

    `shapes` is a table of the calls to tune for, and `current` the config that they run today.
    """
    asked = device.strip().lower()
    device, index = _device(asked, ray)
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise TuningError(f"--threads runs from 1 to {MAX_THREADS}, not {threads}.")
    if not 0 < timeout_s <= MAX_TIMEOUT_S:
        raise TuningError(f"--timeout runs from above 0 to {MAX_TIMEOUT_S:,} seconds, not {timeout_s:g}.")
    params, inputs, words = _kernel(kernel, device, effort, settings or {})
    params |= {"device": device, "threads": threads, "timeout_s": timeout_s, "ray": ray}
    params |= {} if index is None else {"gpu_index": index}
    code: Code | None = "python" if inputs else None
    if shapes or current:
        table = _shapes_file(shapes)
        params, inputs = params | {"shapes": table.name, "current": current}, inputs | {table.name: table}
    timeout = None if timeout_s == DEFAULT_TIMEOUT_S else f"{timeout_s:g}"
    options = {
        "device": asked,
        "shapes": shapes,
        "current": current,
        "effort": params["effort"],
        "threads": threads,
        "timeout": timeout,
        "ray": ray,
        "seed": seed,
    }
    flags = [word for flag, value in options.items() if value for word in (f"--{flag}", str(value))]
    command = ["tune", *words, *flags]
    title = name or params["kernel"] + ("" if device == "auto" else f" on {asked}")
    return RunRequest("tuning", "tune", title, params, seed, inputs, command, code)


def _device(asked: str, ray: str | None) -> tuple[str, int | None]:
    """The kind of device, and which GPU if one was named."""
    if numbered := re.fullmatch(r"cuda:(\d{1,3})", asked):
        if ray:
            raise TuningError("Ray gives each worker its GPU, so say --device cuda, with no number.")
        return "cuda", int(numbered[1])
    if asked not in DEVICES:
        raise TuningError(f"The device is one of {', '.join(DEVICES)}, or cuda:N; not {asked!r}.")
    if ray and asked == "auto":
        raise TuningError(
            "With --ray, say which of the cluster's devices to use: --device cuda or --device cpu."
        )
    return asked, None


def _shapes_file(shapes: Path | None) -> Path:
    if shapes is None:
        raise TuningError("--current is what the shapes of --shapes run today, so give --shapes too.")
    if not shapes.expanduser().is_file():
        raise TuningError(f"There is no file {shapes}.")
    return shapes.expanduser()


def occupancy_request(
    kernel: str,
    gpu: str,
    effort: str = "quick",
    settings: Mapping[str, str] | None = None,
    *,
    name: str | None = None,
) -> RunRequest:
    """Compile every config for a named GPU. `settings` give one shape; the rest of it is filled in."""
    params, inputs, words = _kernel(kernel, "cuda", effort, settings or {})
    params["gpu"] = find_gpu(gpu).name
    for setting, text in params["settings"].items():
        if ":" in text or "," in text:
            raise TuningError(f"{setting}={text}: occupancy is for one shape, so give one value.")
    command = ["occupancy", *words, "--gpu", params["gpu"], "--effort", params["effort"]]
    title = name or f"{params['kernel']} compiled for {params['gpu']}"
    return RunRequest("tuning", "occupancy", title, params, 0, inputs, command, "python" if inputs else None)


def _kernel(
    kernel: str, device: str, effort: str, settings: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, Path], list[str]]:
    """The parameters, input files and command words that name a kernel and its shapes."""
    effort = effort.strip().lower()
    effort_named(effort)
    params: dict[str, Any] = {
        "effort": effort,
        "settings": {name: str(text) for name, text in settings.items()},
    }
    words = [f"{name}={text}" for name, text in settings.items()]
    built_in = kernel.strip().lower().replace("-", "_")
    if (built_in := _ALIASES.get(built_in, built_in)) in KERNELS:
        if device != "auto":  # refuse a slip now, and not after a job has started
            default_space(built_in, device).with_settings(params["settings"])
        return params | {"kernel": built_in}, {}, [built_in, *words]
    file, _, variable = (f"{kernel}:spec" if kernel.endswith(".py") else kernel).rpartition(":")
    if not file.endswith(".py") or not variable.isidentifier():
        raise TuningError(f"No kernel is named {kernel!r}. Choose {', '.join(KERNELS)}, or FILE.py:SPEC.")
    path = Path(file).expanduser()
    if not path.is_file():
        raise TuningError(f"There is no file {file}.")
    if path.stat().st_size > MAX_SOURCE_BYTES:
        raise LimitError(f"{file} is larger than the limit on a kernel's source, {MAX_SOURCE_BYTES:,} bytes.")
    params |= {"kernel": f"{path.name}:{variable}", "folder": str(path.resolve().parent)}
    return params, {path.name: path}, [f"{file}:{variable}", *words]
