"""The run of a search of the calls that a workload makes, such as a model's `generate`."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from wavescope.jobs.job import Outcome
from wavescope.kernels.timing import rounds
from wavescope.variants import plan
from wavescope.variants.models.generating import Prompt, token_times_us
from wavescope.variants.run.model_front import plan_file
from wavescope.variants.run.outcome import Speeds, outcome
from wavescope.variants.run.recording import COMPILING, Recorder
from wavescope.variants.search import timing
from wavescope.variants.serving.handle import Handle
from wavescope.variants.serving.loading import load_calls
from wavescope.variants.serving.original import originals
from wavescope.variants.serving.searching import search_calls
from wavescope.variants.settings import Settings

_FEWEST_ROUNDS, _MOST_ROUNDS, _SECONDS = 3, 50, 2.0

Measure = Callable[[], dict[str, float]]
"""Runs the work once, and gives microseconds by shape."""


def search_workload(
    recorder: Recorder,
    target: Any,
    workload: Callable[[], Any],
    settings: Settings,
    prompts: Mapping[str, Prompt] | None = None,
    strict: bool = False,
) -> tuple[Outcome, Handle]:
    """What is timed is `generate` on the `prompts`, by their shapes, or else the workload itself."""
    handle, searches = search_calls(target, workload, settings, recorder.search, strict, recorder.begin)
    recorder.notes += [warning for searched in searches for warning in searched.warnings()]
    saved = handle._saved()
    recorder.keep_plan(plan.PLAN_FILE, saved)
    measure: Measure = partial(_tokens_us, target, prompts or {})
    if not prompts:
        measure = partial(_workload_us, workload, searches[0].captured.device)
    recorder.progress(COMPILING, "Timing it against eager PyTorch")
    speeds = _speeds(measure, ("wavescope", "eager"), settings.seed)
    recorder.notes += [f"Calls that ran the original: {reason}." for reason in handle.report().reasons]
    weight_bytes = recorder.original_bytes + sum(part.extra_bytes for part in recorder.parts)
    if any(part.result.points for part in recorder.parts):
        _store_front(recorder, target, saved, measure, speeds, [searched.label for searched in searches])
        handle = load_calls(
            target,
            recorder.job.scratch / plan.PLAN_FILE,
            None,
            Settings(free_weights=settings.free_weights),
            strict,
        )
    generation = {
        shape: {
            system: {"first_token_ms": first_us / 1e3, "tokens_per_s": 1e6 / speeds[_next(shape)][system][0]}
            for system, (first_us, _) in speeds[_first(shape)].items()
        }
        for shape in prompts or ()
    }
    return outcome(recorder, speeds, weight_bytes, generation), handle


def _first(shape: str) -> str:
    return f"{shape}, first token"


def _next(shape: str) -> str:
    return f"{shape}, next token"


def _tokens_us(model: Any, prompts: Mapping[str, Prompt]) -> dict[str, float]:
    times = {}
    for shape, prompt in prompts.items():
        times[_first(shape)], times[_next(shape)] = token_times_us(model, prompt)
    return times


def _workload_us(workload: Callable[[], Any], device: torch.device) -> dict[str, float]:
    return {"the workload": timing.lap(device, workload)[0]()}


@torch.no_grad()
def _speeds(measure: Measure, systems: tuple[str, ...], seed: int) -> Speeds:
    def turn(system: str) -> dict[str, float]:
        with originals() if system == "eager" else contextlib.nullcontext():
            return measure()

    shapes = measure()  # warms up; eager has run the workload already
    taken = list(rounds(systems, turn, _FEWEST_ROUNDS, _MOST_ROUNDS, _SECONDS, seed))
    times = {
        shape: [[turn[shape] for turn in turns] for turns in zip(*taken, strict=True)] for shape in shapes
    }
    return {shape: dict(zip(systems, timing.summarise(times[shape]), strict=True)) for shape in shapes}


def _store_front(
    recorder: Recorder,
    target: Any,
    saved: dict[str, Any],
    measure: Measure,
    speeds: Speeds,
    labels: list[str],
) -> None:
    """Each point is loaded as a user would load it, and timed as the run's own plan was."""
    place, part = next((place, part) for place, part in enumerate(recorder.parts) if part.result.points)
    if others := ", ".join(labels[:place] + labels[place + 1 :]):
        recorder.notes.append(f"The front varies {labels[place]}. All its plans share one for {others}.")
    latencies = []
    for number, point in enumerate(part.result.points):
        share = COMPILING + (1 - COMPILING) * (number + 1) / (len(part.result.points) + 1)
        recorder.progress(share, f"Timing plan {number} of the front")
        calls = [dict(call) for call in saved["calls"]]
        calls[place]["plan"] = replace(point.plan, program=calls[place]["plan"]["program"]).to_json()
        path = recorder.keep_plan(plan_file(number), saved | {"calls": calls})
        timed = speeds
        if not point.chosen:
            load_calls(target, path, None, Settings(free_weights=point.plan.free_weights), strict=False)
            timed = _speeds(measure, ("wavescope",), recorder.job.seed)
        latencies.append({shape: systems["wavescope"][0] for shape, systems in timed.items()})
    recorder.store_points(part, latencies)
