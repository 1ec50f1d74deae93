"""The optimised module against Inductor, eager PyTorch and ONNX Runtime, at shapes that the search never saw.

    python benchmarks/variants_speed.py                 # every model; mostly Inductor's compile time
    python benchmarks/variants_speed.py minilm --stage time

Each stage runs in its own process, so that seconds start from a cold cache and peak memory is its own.
"""

import argparse
import contextlib
import json
import os
import re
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
from unittest import mock

import numpy as np
import psutil
import torch
from peers import onnx_peers
from torch._inductor.graph import GraphLowering
from torch.utils import _pytree as pytree

import wavescope
from wavescope.variants.models import loading
from wavescope.variants.models.specs import Shape, shape_text
from wavescope.variants.runtime import checking

TEXT: list[Shape] = [(1, 8), (1, 32), (1, 128), (8, 128)]
IMAGES: list[Shape] = [(1, 56), (1, 112), (1, 224), (4, 224)]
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
PACKED_CALL = re.compile(r"= torch\.ops\.(mkl\._mkl_linear|mkldnn\._(linear|convolution)_pointwise)")
Figures = dict[str, Any]


class Case:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        torch.set_num_threads(THREADS)
        torch.set_grad_enabled(False)
        self.loaded = loading.load("hf:" + MODELS[name][0], seed=0)
        self.model, self.folder, self.name = self.loaded.model, options.folder, name
        self.options = options
        assert not set(MODELS[name][1]) & set(self.loaded.defaults), "the search must not sample these shapes"
        self.calls = {shape_text(shape): self.loaded.example(shape) for shape in MODELS[name][1]}
        self.plan = self.folder / f"{name}.plan.json"

    def record(self, stage: str, figures: Figures) -> None:
        (self.folder / f"{self.name}.{stage}.json").write_text(json.dumps(figures))

    def say(self, message: str) -> None:
        print(f"{self.name}: {message}", file=sys.stderr, flush=True)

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
        call = self.loaded.example(self.loaded.defaults[-1])
        path = onnx_peers.export(self.model, call, self.folder / f"{self.name}.onnx")
        return onnx_peers.onnx_runtime(path, THREADS)

    def ours(self) -> dict[str, Callable[..., Any]]:
        return {
            "wavescope": wavescope.load_plan(self.plan, self.model),
            "wavescope fixed": wavescope.load_plan(self.plan, self.model, pin="fixed"),
        }


def eager_stage(case: Case) -> Figures:
    return case.serve(case.model)


def search_stage(case: Case) -> Figures:
    start = time.perf_counter()
    fast = wavescope.optimize(case.model, [case.loaded.example(shape) for shape in case.loaded.defaults])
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
    contestants: dict[str, Callable[..., Any]] = {"eager": case.model}
    packed_calls = {}
    for setup in case.options.setup or INDUCTOR:
        contestants[setup], sources = case.inductor(setup), list[str]()
        with mock.patch.object(GraphLowering, "save_output_code", sources.append):
            for shape in case.calls:
                case.say(f"compiling {setup} at {shape}")
                case.compile(contestants[setup], setup, shape)
        # Freezing that silently fails would flatter us, so the generated code is searched for its effects.
        frozen = ["_frozen_param" in source for source in sources]
        assert frozen and all(frozen) == INDUCTOR[setup][1], f"{setup}: frozen graphs are {frozen}"
        packed_calls[setup] = [len(PACKED_CALL.findall(source)) for source in sources]
    case.say("loading ONNX Runtime and the plan")
    contestants |= {"onnx runtime": case.onnx_runtime(), **case.ours()}
    case.say("timing")
    return {**contest(case, contestants), "packed_calls": packed_calls}


def contest(case: Case, contestants: dict[str, Any], seconds: float = 10.0) -> Figures:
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


def _over(rounds: dict[str, list[float]]) -> dict[str, float]:
    """Our speed-up over each peer: the median of the ratios within a round."""
    over = {peer: float(np.median(np.divide(times, rounds["wavescope"]))) for peer, times in rounds.items()}
    return over | {"best": min(over[setup] for setup in INDUCTOR if setup in over)}


def report_speed(figures: dict[str, Figures]) -> None:
    measured = {name: found["time"]["rounds_ms"] for name, found in figures.items()}
    setups = [s for s in INDUCTOR if all(s in found["time"]["packed_calls"] for found in figures.values())]
    peers = [*setups, "best", "eager", "onnx runtime", "wavescope fixed"]
    _row("Model", "Shape", "Wavescope, ms", *(f"over {peer}" for peer in peers))
    everything = []
    for name, shapes in measured.items():
        rows = [[_over(rounds)[peer] for peer in peers] for rounds in shapes.values()]
        for (shape, rounds), row in zip(shapes.items(), rows, strict=True):
            _row(name, shape, f"{statistics.median(rounds['wavescope']):.1f}", *row)
        _row(name, "geometric mean", "", *map(statistics.geometric_mean, zip(*rows, strict=True)))
        everything += rows
    _row("all", "geometric mean", "", *map(statistics.geometric_mean, zip(*everything, strict=True)))
    print()
    _row("Model", *(f"Packed calls in each graph, {setup}" for setup in setups))
    for name, found in figures.items():
        _row(name, *(found["time"]["packed_calls"][setup] for setup in setups))


def report_cost(figures: dict[str, Figures]) -> None:
    _row("Model", "Search, s", "Inductor, s", "Choosing", "Weights, MB", "Peak / eager's, MB", "Error")
    for name, found in figures.items():
        timed, ours, eager = found["time"], found["search"]["peak_mb"], found["eager"]["peak_mb"]
        smallest_ms = min(statistics.median(rounds["wavescope"]) for rounds in timed["rounds_ms"].values())
        _row(
            name,
            *(
                f"{'over ' * ('unfinished' in found[s])}{found[s]['seconds']:.0f}"
                for s in ("search", "compile")
            ),
            f"{timed['choose_us']:.0f} µs, {timed['choose_us'] / smallest_ms / 1e3:.2%}",
            round(found["search"]["weight_mb"]),
            f"{ours:.0f} / {eager:.0f} = {ours / eager:.2f}",
            f"{max(timed['errors'].values()):.0e}",
        )


def report(names: list[str], folder: Path) -> None:
    figures = {
        n: {stage: json.loads((folder / f"{n}.{stage}.json").read_text()) for stage in STAGES} for n in names
    }
    report_speed(figures)
    print()
    report_cost(figures)


def _in_new_process(name: str, stage: str, options: argparse.Namespace) -> None:
    from huggingface_hub.constants import HF_HOME

    with tempfile.TemporaryDirectory() as cold:
        caches = {"XDG_CACHE_HOME": cold, "TORCHINDUCTOR_CACHE_DIR": cold, "HF_HOME": HF_HOME}
        command = [sys.executable, __file__, name, "--here", f"--stage={stage}", f"--folder={options.folder}"]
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
