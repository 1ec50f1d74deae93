"""The steps of the GPU check that need Wavescope and PyTorch. `__main__.py` starts each in a process."""

import json
import multiprocessing
import os
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from typing import Any

NEEDED = {"torch": "torch", "triton": "triton", "pytest": "pytest", "duckdb": "duckdb", "moocore": "moocore"}
NEEDED |= {"platformdirs": "platformdirs", "bs4": "beautifulsoup4"}
HELD_OUT_SHAPES = {"cuda": 16, "interpreter": 3}
# Sizes of today's LLMs, in the dtype that they are served in and that `grouped_mm` is fast in.
GPU_SETTINGS = {
    "gemm": "m=1:8192 n=512:14336 k=512:14336 dtype=bfloat16",
    "grouped_gemm": "m=1:4096 n=512:4096 k=512:4096 experts=8,64 topk=2,8 dtype=bfloat16",
    "attention": "seq_q=1:4096 seq_kv=128:8192 batch=1:8 heads=16,32 kv_heads=4,8 causal=1 dtype=bfloat16",
}


def device() -> None:
    if missing := [package for module, package in NEEDED.items() if not find_spec(module)]:
        sys.exit(f"This Python lacks {', '.join(missing)}. Run `make gpu-wheels` where there is a network.")
    from wavescope.tuning.live.devices import open_device

    print(json.dumps(asdict(open_device(backend(), None))))


def backend() -> str:
    import torch

    return (
        "cuda" if torch.cuda.is_available() and os.environ.get("TRITON_INTERPRET") != "1" else "interpreter"
    )


def settings_of(kernel: str, backend: str) -> dict[str, str]:
    text = GPU_SETTINGS[kernel] if backend == "cuda" else "causal=1" * (kernel == "attention")
    return dict(word.split("=") for word in text.split())


def compile_all(*kernels: str) -> None:
    """Fill Triton's cache on every core. The tuner compiles on one, which would take most of the time."""
    from wavescope.environment import core_count
    from wavescope.tuning.live.devices import open_device
    from wavescope.tuning.tunables.triton_kernels import triton_kernel

    gpu = open_device("cuda", None).gpu
    assert gpu
    amd = gpu.arch.startswith("gfx")
    work = [(name, c) for name in kernels for c in [{}, *triton_kernel(name, "cuda", False, amd).configs]]
    with ProcessPoolExecutor(max(core_count() - 2, 1), multiprocessing.get_context("spawn")) as pool:
        print(sum(pool.map(partial(compile_one, gpu.arch), *zip(*work, strict=True))), "configs compiled")


def compile_one(arch: str, name: str, config: Mapping[str, Any]) -> int:
    """These kernels have one binary for all sizes that are multiples of 16."""
    from wavescope.kernels.gpu.compilation import compile_launches
    from wavescope.tuning.shapes.random_shapes import typical_shape
    from wavescope.tuning.tunables.triton_kernels import triton_kernel

    kernel = triton_kernel(name, "cuda", False, arch.startswith("gfx"))
    shape = typical_shape(kernel.mapping, kernel.space.with_settings(settings_of(name, "cuda")))
    return len(compile_launches(kernel.bind(config, kernel.inputs_for("meta", shape)), arch))


def measure(name: str, deadline: str, out: str, result: str) -> None:
    """Tune, write the bundle, then time every config on shapes that the run has not seen."""
    from wavescope.files.paths import replacing
    from wavescope.jobs.execution import execute_here
    from wavescope.store.store import Store
    from wavescope.tuning.run.live_requests import tune_request

    store, on = Store(), backend()
    # In this process, so that nothing is left on the GPU if the step is killed.
    run = execute_here(store, tune_request(name, on, settings=settings_of(name, on), name=f"{on}-{name}"))
    write_bundle(out)
    print(run.headline or run.error, flush=True)
    if run.status != "done":
        sys.exit(1)
    rows = []
    for row in held_out(store, run, on):
        rows.append(row)
        with replacing(Path(result)) as draft:
            draft.write_text(json.dumps({"headline": run.headline, "scores": scores(rows), "held_out": rows}))
        if time.time() + row["seconds"] > float(deadline):
            break
    faults = {t["reason"] for row in rows for t in row["trials"] if t["status"] == "wrong" or t["crashed"]}
    if faults or len(rows) != scores(rows).get("shapes"):
        sys.exit("\n".join(faults) or "A pick did not run.")


def write_bundle(out: str) -> None:
    """Of the latest run. One that was killed keeps the timings that it had stored."""
    from wavescope.jobs.execution import current_runs
    from wavescope.store.bundles import SUFFIX, export_bundle
    from wavescope.store.store import Store

    store = Store()
    if runs := current_runs(store):
        run = max(runs, key=lambda run: run.created_at)
        export_bundle(store, run, Path(out, run.name + SUFFIX), log=False)


def held_out(store: Any, run: Any, on: str) -> Any:
    """For each shape: the exported picker's pick, and a timing of every config and library call."""
    import numpy as np

    from wavescope.jobs.executors.choose import open_executor
    from wavescope.tuning.exporters.picker.source import picker_source
    from wavescope.tuning.live.dispatcher import Dispatcher
    from wavescope.tuning.live.effort import EFFORTS
    from wavescope.tuning.live.orders import LoadedKernel, Target, TimingOrder
    from wavescope.tuning.live.sampling import fit_in_memory
    from wavescope.tuning.live.worker import KernelWorker
    from wavescope.tuning.run.runs import load_model, load_setup, stored_trials
    from wavescope.tuning.run.stamps import stamp
    from wavescope.tuning.shapes.random_shapes import draw_shapes

    picker: dict[str, Any] = {}
    exec(picker_source(load_model(store, run.id), stamp(load_setup(store, run.id), run)), picker)
    target = Target(run.params["kernel"], on, EFFORTS["quick"], run.params["settings"])
    with open_executor(partial(KernelWorker, target), timeout_s=60) as executor:
        kernel, dispatcher = LoadedKernel.of(executor.facts), Dispatcher(executor, interleave=False)
        dims = kernel.mapping.dims
        seen = {tuple(map(json.loads(text).get, dims)) for text in stored_trials(store, run.id)["shape"]}
        drawn = draw_shapes(
            kernel.mapping, kernel.space, kernel.specializations[0], 300, np.random.default_rng(1)
        )
        fits = fit_in_memory(kernel, drawn)
        new = [s for s, fit in zip(drawn, fits, strict=True) if fit and tuple(map(s.get, dims)) not in seen]
        for shape in new[: HELD_OUT_SHAPES[on]]:
            started = time.monotonic()
            trials = dispatcher.measure("", [TimingOrder(shape, [{}, *kernel.configs, *kernel.vendors])])
            yield {
                "shape": shape,
                "pick": picker["pick"](**shape),
                "trials": [{k: v for k, v in asdict(trial).items() if k != "shape"} for trial in trials],
                "seconds": time.monotonic() - started,
            }


def scores(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Geometric means over the shapes, of a rival's latency over the pick's. `{}` is the default config."""
    from wavescope.tuning.shapes.mapping import VENDOR, key

    ratios = []
    for row in rows:
        timed = {key(t["config"]): t["latency_us"] for t in row["trials"] if t["latency_us"]}
        if pick_us := timed.get(key(row["pick"])):
            ratios.append({config: latency_us / pick_us for config, latency_us in timed.items()})
    if not ratios:
        return {}

    def best_of(configs: Any) -> float | None:
        best = [min((own[config] for config in configs if config in own), default=0) for own in ratios]
        return geometric_mean(best) if all(best) else None

    every = {config for own in ratios for config in own}
    library = {config for config in every if VENDOR in json.loads(config)}
    return {
        "shapes": len(ratios),
        "share_of_best": best_of(every - library),
        "over_default": best_of(["{}"]),
        "over_best_single": min(filter(None, (best_of([c]) for c in every - library)), default=None),
        "over_library": best_of(library),
    }


if __name__ == "__main__":
    steps = {"device": device, "compile": compile_all, "measure": measure, "bundle": write_bundle}
    steps[sys.argv[1]](*sys.argv[2:])
