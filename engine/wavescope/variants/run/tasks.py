"""A search as a stored run."""

import filecmp
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from torch import nn

from wavescope.environment import MAX_THREADS
from wavescope.jobs.execution import execute_here
from wavescope.jobs.job import Job, Outcome
from wavescope.store.runs import RunRequest
from wavescope.store.store import Store
from wavescope.variants.capture.samples import Captured, capture, shape_label
from wavescope.variants.errors import SearchError
from wavescope.variants.models import loading
from wavescope.variants.models.specs import check_model, model_file, parse_shapes, shape_text
from wavescope.variants.plan import PLAN_FILE
from wavescope.variants.progress import Show
from wavescope.variants.run.face import Summary
from wavescope.variants.run.face import results as stored_search
from wavescope.variants.run.recording import CAPTURING, COMPARING, COMPILING, Recorder
from wavescope.variants.run.requests import require_named_model
from wavescope.variants.search.planning import Result, find
from wavescope.variants.search.timing import compare_calls
from wavescope.variants.settings import Settings

_SECONDS_A_SHAPE = 0.4  # to compare whole models; slow ones take their fewest rounds anyway


def search(job: Job) -> Outcome:
    require_named_model(job.run)
    params = job.params
    settings = Settings(params["budget_s"], job.seed, params["max_weight_mb"], tuple(params["pin"]))
    if params["device"] != "cpu":
        _make_current(params["device"])
    torch.set_num_threads(min(params["threads"] or torch.get_num_threads(), MAX_THREADS))
    job.progress(0, 1, "Loading the model")
    spec = check_model(params["model"])
    shapes = parse_shapes(params["shapes"])
    names = []
    if found := model_file(spec):
        model, examples = _from_file(job, *found, shapes)
    else:
        loaded = loading.load(spec, job.seed, params["device"])
        shapes = shapes or list(loaded.defaults)
        model = loaded.model
        examples = list(map(loaded.example, shapes))
        names = list(map(shape_text, shapes))
    job.progress(CAPTURING, 1, "Capturing the graph")
    start = time.perf_counter()
    return _search(job, capture(model, examples), settings, names, start)[0]


def _make_current(device: str) -> None:
    """So that a model's own "cuda" means this GPU too, and no other is touched."""
    index = int(device.partition(":")[2] or 0)
    count = torch.cuda.device_count()
    if not torch.cuda.is_available():
        raise SearchError("PyTorch finds no CUDA device on this machine. Use --device cpu.")
    if index >= count:
        raise SearchError(f"There is no {device}: PyTorch finds {count} CUDA device(s), numbered from 0.")
    torch.cuda.set_device(index)


def _from_file(
    job: Job, path: Path, function: str, shapes: Sequence[tuple[int, ...]]
) -> tuple[nn.Module, Any]:
    job.permit("python")
    kept = job.input(path.name)
    # In its own folder the file finds its weights; the kept copy serves once it has moved or changed.
    unchanged = path.is_file() and filecmp.cmp(path, kept, shallow=False)
    return loading.load_file(path if unchanged else kept, path.parent, function, shapes, job.seed)


def search_live(db: Path, captured: Captured, settings: Settings, show: Show) -> Result:
    """Search a model of this process, and store the run."""
    results = []

    def task(job: Job) -> Outcome:
        outcome, result = _search(job, captured, settings, [], time.perf_counter(), show)
        results.append(result)
        return outcome

    params = {key: value for key, value in asdict(settings).items() if key != "seed"}
    execute_here(Store(db), RunRequest("variants", "search", captured.name, params, settings.seed), task)
    if not results:
        raise SearchError("The run was cancelled before it began.")
    return results[0]


def _search(
    job: Job, captured: Captured, settings: Settings, names: list[str], start: float, show: Show | None = None
) -> tuple[Outcome, Result]:
    device = captured.device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    job.describe(device=name, threads=torch.get_num_threads())
    labels = dict(zip(map(shape_label, captured.examples), names, strict=False))
    recorder = Recorder(job, labels, show)
    result = find(captured, settings, recorder)
    search_s = time.perf_counter() - start
    recorder.finish(result)
    result.module.save(job.scratch / PLAN_FILE)
    job.attach(PLAN_FILE, job.scratch / PLAN_FILE)
    peers: dict[str, Callable[..., Any]] = {"wavescope": result.module, "eager": captured.model}
    notes = _add_inductor(job, captured, result, peers) if job.params.get("inductor") else []
    notes += result.warnings(labels)
    speeds = _time_whole(job, captured, result, peers, recorder.shapes)
    headline = ", ".join(claim.headline for claim in stored_search(job.store, job.run.id).claims())
    return Outcome(headline, asdict(_summary(result, speeds, search_s, notes))), result


def _add_inductor(
    job: Job, captured: Captured, result: Result, peers: dict[str, Callable[..., Any]]
) -> list[str]:
    job.progress(COMPILING, 1, "Compiling with Inductor, to compare")
    compiled = torch.compile(captured.model, dynamic=True)
    try:
        with torch.no_grad():
            for args, kwargs in (captured.convention.call(sample.tensors) for sample in result.samples):
                compiled(*args, **kwargs)
    except Exception as error:  # most often, a missing C++ compiler; the search's own result stands
        return [f"Inductor could not compile the model: {str(error).strip().splitlines()[0]}"]
    peers["inductor"] = compiled
    return []


def _time_whole(
    job: Job, captured: Captured, result: Result, peers: Mapping[str, Callable[..., Any]], shapes: list[str]
) -> dict[str, dict[str, float]]:
    """Microseconds by shape and then by system."""
    speeds = {}
    for index, (sample, shape) in enumerate(zip(result.samples, shapes, strict=True)):
        job.progress(
            COMPARING + (1 - COMPARING) * index / len(shapes), 1, f"Timing the whole model at {shape}"
        )
        args, kwargs = captured.convention.call(sample.tensors)
        calls = [partial(peer, *args, **kwargs) for peer in peers.values()]
        timings = dict(
            zip(peers, compare_calls(calls, captured.device, _SECONDS_A_SHAPE, job.seed), strict=True)
        )
        rows = [
            {"sample": index, "shape": shape, "system": system, "latency_us": latency_us, "noise": noise}
            for system, (latency_us, noise) in timings.items()
        ]
        job.append(variant_speeds=pa.Table.from_pylist(rows))
        speeds[shape] = {system: latency_us for system, (latency_us, _) in timings.items()}
    return speeds


def _summary(
    result: Result, speeds: dict[str, dict[str, float]], search_s: float, notes: list[str]
) -> Summary:
    peers = [system for system in next(iter(speeds.values())) if system != "wavescope"]
    speedup = {
        peer: statistics.geometric_mean(at[peer] / at["wavescope"] for at in speeds.values())
        for peer in peers
    }
    verdicts = [verdict for study in result.studies for verdict in study.verdicts.values()]
    if not result.studies:
        notes = [*notes, "No rule applies to this model's operators, so its graph runs as captured."]
    return Summary(
        speedup=speedup,
        latency_us=speeds,
        subgraphs=len(result.studies),
        variants=len(verdicts),
        rejected=sum(bool(verdict.reason) for verdict in verdicts),
        kept=[variant["id"] for variant in result.module.front() if variant["kept"]],
        error=result.error,
        weight_mb=result.module.weight_bytes / 2**20,
        search_s=search_s,
        notes=notes,
    )
