"""The run of a search of one module, at examples of its calls."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from wavescope.jobs.job import Job, Outcome
from wavescope.variants.capture.samples import Captured
from wavescope.variants.plan import PLAN_FILE
from wavescope.variants.run.model_front import plan_file
from wavescope.variants.run.outcome import Speeds, outcome
from wavescope.variants.run.recording import COMPARING, COMPILING, Recorder
from wavescope.variants.search.planning import Result
from wavescope.variants.search.timing import compare_calls
from wavescope.variants.settings import Settings

_SECONDS_A_SHAPE = 0.4  # to compare whole models; slow ones take their fewest rounds anyway

Systems = dict[str, Callable[..., Any]]


def search_module(
    recorder: Recorder, captured: Captured, settings: Settings, names: Sequence[str] = ()
) -> tuple[Outcome, Result]:
    """`names` are the user's for the examples, such as 1x64 for 1x3x64x64."""
    job = recorder.job
    labels = dict(zip(map(captured.label, captured.examples), names, strict=False))
    result = recorder.search(captured, settings, labels)
    [part] = recorder.parts
    plan = result.module._dispatcher.saved()
    recorder.keep_plan(PLAN_FILE, plan.to_json())
    for number, point in enumerate(result.points):
        recorder.keep_plan(plan_file(number), replace(point.plan, program=plan.program).to_json())
    latencies = [dict(zip(part.shapes, point.latency_us, strict=True)) for point in result.points]
    recorder.store_points(part, latencies)
    systems: Systems = {"wavescope": result.module, "eager": captured.model}
    if job.params.get("inductor"):
        recorder.notes += _add_inductor(job, captured, result, systems)
    recorder.notes += result.warnings(labels)
    speeds = _time_whole(job, captured, result, systems, part.shapes)
    return outcome(recorder, speeds, result.module.weight_bytes), result


def _add_inductor(job: Job, captured: Captured, result: Result, systems: Systems) -> list[str]:
    job.progress(COMPILING, 1, "Compiling with Inductor, to compare")
    compiled = torch.compile(captured.model, dynamic=True)
    try:
        with torch.no_grad():
            for args, kwargs in (captured.convention.call(sample.tensors) for sample in result.samples):
                compiled(*args, **kwargs)
    except Exception as error:  # most often, a missing C++ compiler; the search's own result stands
        return [f"Inductor could not compile the model: {str(error).strip().splitlines()[0]}"]
    systems["inductor"] = compiled
    return []


def _time_whole(job: Job, captured: Captured, result: Result, systems: Systems, shapes: list[str]) -> Speeds:
    speeds = {}
    for index, (sample, shape) in enumerate(zip(result.samples, shapes, strict=True)):
        share = COMPARING + (1 - COMPARING) * index / len(shapes)
        job.progress(share, 1, f"Timing the whole model at {shape}")
        args, kwargs = captured.convention.call(sample.tensors)
        calls = [partial(system, *args, **kwargs) for system in systems.values()]
        timings = compare_calls(calls, captured.device, _SECONDS_A_SHAPE, job.seed)
        speeds[shape] = dict(zip(systems, timings, strict=True))
    return speeds
