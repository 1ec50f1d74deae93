"""The optimised module against Inductor, eager PyTorch and ONNX Runtime, at shapes that the search never saw.

    python benchmarks/variants_speed.py                 # every model; mostly Inductor's compile time
    python benchmarks/variants_speed.py minilm --stage time

Each stage runs in its own process, so that seconds start from a cold cache and peak memory is its own.
"""

import argparse
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import timeit
import types
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch.utils import _pytree as pytree

import wavescope
from wavescope.variants import checking, models
from wavescope.variants.naming import Shape, shape_text

TEXT = [(1, 8), (1, 32), (1, 128), (8, 128)]
IMAGES = [(1, 56), (1, 112), (1, 224), (4, 224)]
MODELS: dict[str, tuple[str, list[Shape]]] = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", TEXT),
    "distilgpt2": ("distilbert/distilgpt2", TEXT),
    "t5": ("google-t5/t5-small", [(1, 128, 1), (1, 128, 8), (1, 128, 32), (1, 128, 128)]),
    "resnet": ("microsoft/resnet-50", IMAGES),
    "dinov2": ("facebook/dinov2-small", IMAGES),
}
# Name: (dynamic, freezing).
INDUCTOR = {
    "dynamic": (True, False),
    "frozen": (True, True),
    "static": (False, False),
    "static frozen": (False, True),
}
THREADS = 2
Figures = dict[str, Any]


class Case:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        torch.set_num_threads(THREADS)
        torch.set_grad_enabled(False)
        self.subject = models.load("hf:" + MODELS[name][0], seed=0)
        self.model, self.folder, self.name = self.subject.model, options.folder, name
        self.options = options
        assert not set(MODELS[name][1]) & set(self.subject.defaults), (
            "the search must not sample these shapes"
        )
        self.calls = {shape_text(shape): self.subject.example(shape) for shape in MODELS[name][1]}
        self.plan = self.folder / f"{name}.plan.json"

    def record(self, stage: str, figures: Figures) -> None:
        (self.folder / f"{self.name}.{stage}.json").write_text(json.dumps(figures))

    def serve(self, model: Callable[..., Any]) -> Figures:
        for call in [*self.calls.values()] * 2:
            model(**call)
        return {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}

    def inductor(self, setup: str) -> Callable[..., Any]:
        dynamic, freezing = INDUCTOR[setup]
        model = self.model

        def forward(**call: Any) -> Any:
            return model(**call)

        # Its own code object gives each set-up its own cache of guards, as if it were alone in the process.
        alone = types.FunctionType(forward.__code__.replace(), globals(), closure=forward.__closure__)
        return torch.compile(alone, dynamic=dynamic, options={"freezing": freezing})

    def compile(self, compiled: Callable[..., Any], setup: str, shape: str) -> None:
        with torch._inductor.config.patch(freezing=INDUCTOR[setup][1]):
            compiled(**self.calls[shape])

    def onnx_runtime(self) -> Callable[..., Any]:
        import onnxruntime

        path = self.folder / f"{self.name}.onnx"
        if not path.exists():
            call = self.subject.example(self.subject.defaults[-1])
            free = {name: dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO) for name, x in call.items()}
            torch.onnx.export(self.model, (), path, kwargs=call, dynamic_shapes=free, verbose=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        options.add_session_config_entry(
            "session.force_spinning_stop", "1"
        )  # leave the cores to the next in turn
        session = onnxruntime.InferenceSession(path, options)
        return lambda **call: [
            torch.from_numpy(x) for x in session.run(None, {k: v.numpy() for k, v in call.items()})
        ]

    def ours(self) -> dict[str, Callable[..., Any]]:
        return {
            "wavescope": wavescope.load_plan(self.plan, self.model),
            "wavescope fixed": wavescope.load_plan(self.plan, self.model, pin="fixed"),
        }


def eager_stage(case: Case) -> Figures:
    return case.serve(case.model)


def search_stage(case: Case) -> Figures:
    start = time.perf_counter()
    fast = wavescope.optimize(case.model, [case.subject.example(shape) for shape in case.subject.defaults])
    for call in case.calls.values():
        assert fast.choices(**call) is not None, "the original model would serve this shape"
    seconds = time.perf_counter() - start
    fast.save(case.plan)
    return {"seconds": seconds, "weight_mb": fast.weight_bytes / 2**20, **case.serve(fast)}


def compile_stage(case: Case) -> Figures:
    """With a limit, the process records that it was still compiling then, and ends."""

    def give_up() -> None:
        case.record("compile", {"seconds": case.options.compile_limit, "unfinished": True})
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        os._exit(0)

    timer = threading.Timer(case.options.compile_limit, give_up)
    timer.daemon = True
    timer.start()
    start, compiled = time.perf_counter(), case.inductor("dynamic")
    for shape in case.calls:
        case.compile(compiled, "dynamic", shape)
    timer.cancel()
    return {"seconds": time.perf_counter() - start}


def time_stage(case: Case) -> Figures:
    contestants = {"eager": case.model, "onnx runtime": case.onnx_runtime(), **case.ours()}
    for setup in case.options.setup or INDUCTOR:
        contestants[setup] = case.inductor(setup)
        for shape in case.calls:
            case.compile(contestants[setup], setup, shape)
    return contest(case, contestants)


def contest(case: Case, contestants: dict[str, Any], seconds: float = 3.0) -> Figures:
    rng, shapes, errors = np.random.default_rng(0), {}, {}
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape, call in case.calls.items():
            expected = pytree.tree_leaves(case.model(**call))
            errors[shape] = checking.model_error(
                pytree.tree_leaves(contestants["wavescope"](**call)), expected
            )[0]
            rounds: dict[str, list[float]] = {name: [] for name in contestants}
            deadline = time.perf_counter() + seconds
            while len(rounds["wavescope"]) < 5 or time.perf_counter() < deadline:
                for name in rng.permutation(list(contestants)):
                    rounds[name].append(_turn_ms(partial(contestants[name], **call)))
            shapes[shape] = rounds
    smallest = ((), next(iter(case.calls.values())))
    choose = partial(contestants["wavescope"]._dispatcher.route, smallest)
    return {
        "rounds_ms": shapes,
        "errors": errors,
        "choose_us": 1e3 * statistics.median(timeit.repeat(choose, number=1000)),
    }


def _turn_ms(call: Callable[[], Any]) -> float:
    """A short call's first run is dropped, since it meets another contestant's cache and threads."""
    first = 1e3 * timeit.timeit(call, number=1)
    return (
        first
        if first > 100
        else 1e3 * statistics.median(timeit.repeat(call, number=1, repeat=3 if first < 15 else 1))
    )


STAGES = {"eager": eager_stage, "search": search_stage, "compile": compile_stage, "time": time_stage}


def _row(*cells: object) -> None:
    print("| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |")


def report(names: list[str], folder: Path) -> None:
    """Speed-ups are medians of the ratios within a round."""
    figures = {
        n: {stage: json.loads((folder / f"{n}.{stage}.json").read_text()) for stage in STAGES} for n in names
    }
    peers = ["dynamic", "best", "eager", "onnx runtime", "wavescope fixed"]
    _row("Model", "Shape", "Wavescope, ms", *(f"over {peer}" for peer in peers))
    everything = []
    for name, found in figures.items():
        rows = []
        for shape, rounds in found["time"]["rounds_ms"].items():
            over = {
                peer: float(np.median(np.divide(times, rounds["wavescope"])))
                for peer, times in rounds.items()
            }
            over["best"] = min(over[setup] for setup in INDUCTOR if setup in over)
            rows.append([over[peer] for peer in peers])
            _row(name, shape, statistics.median(rounds["wavescope"]), *rows[-1])
        _row(name, "geometric mean", "", *map(statistics.geometric_mean, zip(*rows, strict=True)))
        everything += rows
    _row("all", "geometric mean", "", *map(statistics.geometric_mean, zip(*everything, strict=True)))
    print()
    _row(
        "Model",
        "Search, s",
        "Inductor, s",
        "Choosing, µs",
        "of the smallest call",
        "Peak, MB",
        "Eager, MB",
        "Ratio",
        "Error",
    )
    for name, found in figures.items():
        smallest_us = 1e3 * min(
            statistics.median(rounds["wavescope"]) for rounds in found["time"]["rounds_ms"].values()
        )
        choose_us, ours, eager = (
            found["time"]["choose_us"],
            found["search"]["peak_mb"],
            found["eager"]["peak_mb"],
        )
        seconds = [
            f"{'over ' * ('unfinished' in found[s])}{found[s]['seconds']:.0f}" for s in ("search", "compile")
        ]
        error = f"{max(found['time']['errors'].values()):.0e}"
        _row(
            name,
            *seconds,
            f"{choose_us:.1f}",
            f"{choose_us / smallest_us:.2%}",
            round(ours),
            round(eager),
            ours / eager,
            error,
        )


def _in_new_process(name: str, stage: str, options: argparse.Namespace) -> None:
    from huggingface_hub.constants import HF_HOME

    with tempfile.TemporaryDirectory() as cold:
        caches = {"XDG_CACHE_HOME": cold, "TORCHINDUCTOR_CACHE_DIR": cold, "HF_HOME": HF_HOME}
        command = [
            sys.executable,
            __file__,
            name,
            "--stage",
            stage,
            "--folder",
            str(options.folder),
            "--here",
        ]
        command += [
            f"--compile-limit={options.compile_limit}",
            *(f"--setup={s}" for s in options.setup or ()),
        ]
        subprocess.run(command, env=os.environ | (caches if stage != "time" else {}), check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=", ".join(MODELS))
    parser.add_argument("--stage", action="append", choices=[*STAGES, "report"])
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "wavescope-variants")
    parser.add_argument("--setup", action="append", choices=INDUCTOR, help="of Inductor; default: all")
    parser.add_argument("--compile-limit", type=float, default=3600, metavar="SECONDS")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    names, stages = args.models or list(MODELS), args.stage or [*STAGES, "report"]
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        for stage in filter(STAGES.__contains__, stages):
            if args.here:
                case = Case(name, args)
                case.record(stage, STAGES[stage](case))
            else:
                _in_new_process(name, stage, args)
    if "report" in stages:
        report(names, args.folder)


if __name__ == "__main__":
    main()
