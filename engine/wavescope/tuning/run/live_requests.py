"""Requests for live runs, which the commands and the page share. Importing this is cheap."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from wavescope.environment import MAX_THREADS
from wavescope.errors import LimitError
from wavescope.store.runs import Code, RunRequest
from wavescope.tuning.errors import TuningError
from wavescope.tuning.live.effort import effort_named
from wavescope.tuning.shapes.gpus import find_gpu
from wavescope.tuning.traces.files import choose_rank, is_zip, traces_in
from wavescope.tuning.tunables.catalog import DEVICES, KERNELS, default_space
from wavescope.tuning.workloads.choices import SourceChoices
from wavescope.tuning.workloads.layers import config_file, is_model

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
    shapes: Path | str | None = None,
    current: str | None = None,
    choices: SourceChoices | None = None,
) -> RunRequest:
    """`kernel` is a built-in's name or "file.py:spec". `settings` look like {"m": "1:4096", "n": "4096"}.

    `shapes` is a table of the calls to tune for, a profiler trace or `hf:NAME`. `current` is the config
    that they run today.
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
    choices = choices or SourceChoices()
    if shapes or current or choices.arguments():
        table, origin = _shapes_file(shapes, choices)
        params |= {"shapes": table.name, "current": current} | origin
        inputs = inputs | {table.name: table}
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
    command = ["tune", *words, *flags, *choices.arguments("--trace-device")]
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


def _shapes_file(shapes: Path | str | None, choices: SourceChoices) -> tuple[Path, dict[str, Any]]:
    """The file to keep with the run and, unless it is a table, the parameters that say how to read it."""
    if shapes is None:
        first = next(iter(choices.arguments("--trace-device")), None)
        what = (
            f"{first} goes with" if first else "--current is what the shapes of --shapes run today, so give"
        )
        raise TuningError(f"{what} --shapes{'' if first else ' too'}.")
    path, chosen = Path(shapes).expanduser(), asdict(choices)
    if is_model(str(shapes)):
        choices.allow("tokens", "tp")
        return config_file(str(shapes)), {"shapes_from": chosen | {"kind": "model"}}
    if traces := traces_in([path]):
        choices.allow("rank", "device")
        trace = path if traces == [path] and is_zip(path) else choose_rank(traces, choices.rank)
        return trace, {"shapes_from": chosen | {"kind": "trace"}}
    if not path.is_file():
        raise TuningError(f"There is no file {shapes}.")
    choices.allow()
    return path, {}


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
