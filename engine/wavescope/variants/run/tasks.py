"""A search as a stored run: of a model that a command names, or of one in the caller's own process."""

import filecmp
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from wavescope.environment import MAX_THREADS
from wavescope.files.tables import read_text
from wavescope.jobs.execution import execute_here
from wavescope.jobs.job import Job, Outcome
from wavescope.store.runs import RunRequest
from wavescope.store.store import Store
from wavescope.variants.capture.samples import Captured, capture
from wavescope.variants.errors import SearchError
from wavescope.variants.models import generating, loading, prose
from wavescope.variants.models.examples import LoadedModel
from wavescope.variants.models.specs import Shape, check_model, model_file, parse_shapes, shape_text
from wavescope.variants.progress import Show
from wavescope.variants.run.modules import search_module
from wavescope.variants.run.recording import CAPTURING, Recorder
from wavescope.variants.run.requests import require_named_model
from wavescope.variants.run.workloads import search_workload
from wavescope.variants.search.planning import Result
from wavescope.variants.serving.handle import Handle
from wavescope.variants.settings import Settings

_HELD_OUT_CALLS = 8
_PROMPTS = 6  # under an error bound: some choose the precisions, and the others check them

Found = TypeVar("Found")


def search(job: Job) -> Outcome:
    require_named_model(job.run)
    params = job.params
    pins, max_error = tuple(params["pin"]), params.get("max_error")
    settings = Settings(params["budget_s"], job.seed, params["max_weight_mb"], pins, max_error)
    if params["device"] != "cpu":
        _make_current(params["device"])
    torch.set_num_threads(min(params["threads"] or torch.get_num_threads(), MAX_THREADS))
    job.progress(0, 1, "Loading the model")
    spec, shapes = check_model(params["model"]), parse_shapes(params["shapes"])
    if found := model_file(spec):
        model, examples = _from_file(job, *found, shapes)
        if callable(examples):
            return search_workload(Recorder(job), model, examples, settings)[0]
        job.progress(CAPTURING, 1, "Capturing the graph")
        return search_module(Recorder(job), capture(model, examples), settings)[0]
    generate = bool(params.get("generate"))
    loaded, notes = _load(job, spec, generate)
    recorder = Recorder(job, pattern=loaded.pattern, notes=notes)
    named = _search_generation if generate else _search_calls
    return named(recorder, loaded, shapes or list(loaded.defaults), settings)


def _load(job: Job, spec: str, generate: bool) -> tuple[LoadedModel, list[str]]:
    """With a note on the text that its error is measured on."""
    name, bounded = job.params.get("text"), job.params.get("max_error")
    text = read_text(job.input(name)) if name else prose.default_text() if bounded else None
    loaded = loading.load(spec, job.seed, job.params["device"], text, generate)
    if name and not loaded.reads_text:
        raise SearchError("This model reads no text. Leave out --text.")
    note = "The error was measured on passages of Python's manual, since --text was not given."
    return loaded, [note] * (loaded.reads_text and not name)


def _search_calls(
    recorder: Recorder, loaded: LoadedModel, shapes: list[Shape], settings: Settings
) -> Outcome:
    examples = list(map(loaded.example, shapes))
    spare = _cycled(shapes, _HELD_OUT_CALLS) if settings.max_error else []
    recorder.job.progress(CAPTURING, 1, "Capturing the graph")
    captured = capture(loaded.model, examples, held_out=list(map(loaded.example, spare)))
    return search_module(recorder, captured, settings, list(map(shape_text, shapes)))[0]


def _search_generation(
    recorder: Recorder, loaded: LoadedModel, shapes: list[Shape], settings: Settings
) -> Outcome:
    recorded = list(map(loaded.example, _cycled(shapes, _PROMPTS) if settings.max_error else shapes))
    timed = {shape_text(shape): loaded.example(shape) for shape in shapes}
    workload = partial(generating.workload, loaded.model, recorded)
    return search_workload(recorder, loaded.model, workload, settings, timed)[0]


def _cycled(shapes: list[Shape], at_least: int) -> list[Shape]:
    return [shape for shape in shapes for _ in range(-(-at_least // len(shapes)))]


def _make_current(device: str) -> None:
    """So that a model's own "cuda" means this GPU too, and no other is touched."""
    index = int(device.partition(":")[2] or 0)
    count = torch.cuda.device_count()
    if not torch.cuda.is_available():
        raise SearchError("PyTorch finds no CUDA device on this machine. Use --device cpu.")
    if index >= count:
        raise SearchError(f"There is no {device}: PyTorch finds {count} CUDA device(s), numbered from 0.")
    torch.cuda.set_device(index)


def _from_file(job: Job, path: Path, function: str, shapes: Sequence[Shape]) -> tuple[Any, Any]:
    job.permit("python")
    kept = job.input(path.name)
    # In its own folder the file finds its weights; the kept copy serves once it has moved or changed.
    unchanged = path.is_file() and filecmp.cmp(path, kept, shallow=False)
    return loading.load_file(path if unchanged else kept, path.parent, function, shapes, job.seed)


def optimize_live(db: Path, captured: Captured, settings: Settings, show: Show) -> Result:
    """Search a module of this process, and store the run."""
    return _live(
        db, captured.name, settings, lambda job: search_module(Recorder(job, show), captured, settings)
    )


def accelerate_live(
    db: Path, target: Any, workload: Callable[[], Any], settings: Settings, strict: bool, show: Show
) -> tuple[Handle, list[str]]:
    """The same for a workload's calls, with the run's notes."""

    def work(job: Job) -> tuple[Outcome, tuple[Handle, list[str]]]:
        outcome, handle = search_workload(Recorder(job, show), target, workload, settings, strict=strict)
        return outcome, (handle, outcome.summary["notes"])

    return _live(db, type(target).__name__, settings, work)


def _live(db: Path, name: str, settings: Settings, work: Callable[[Job], tuple[Outcome, Found]]) -> Found:
    found = []

    def task(job: Job) -> Outcome:
        outcome, result = work(job)
        found.append(result)
        return outcome

    params = {key: value for key, value in asdict(settings).items() if key != "seed"}
    execute_here(Store(db), RunRequest("variants", "search", name, params, settings.seed), task)
    if not found:
        raise SearchError("The run was cancelled before it began.")
    return found[0]
