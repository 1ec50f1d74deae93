"""The `tune` and `occupancy` jobs."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from wavescope.executor import Executor, Lost, Worker
from wavescope.files.tables import read_text
from wavescope.files.temporary import temporary_folder
from wavescope.jobs.executors.choose import open_executor
from wavescope.jobs.job import Job, Outcome
from wavescope.store.runs import RunRequest
from wavescope.tuning.errors import TuningError
from wavescope.tuning.live.calibration import calibrate
from wavescope.tuning.live.dispatcher import Dispatcher
from wavescope.tuning.live.effort import Effort, effort_named
from wavescope.tuning.live.estimate import Estimate, estimate
from wavescope.tuning.live.failures import failure_notes, require_a_result
from wavescope.tuning.live.gain import Gain, baseline, measure_gain
from wavescope.tuning.live.orders import Inspection, LoadedKernel, Target
from wavescope.tuning.live.recorded import Recorded, launching, read_recorded, recorded_plans
from wavescope.tuning.live.sampling import SamplingPlan, effort_on, sampling_plans
from wavescope.tuning.run import runs
from wavescope.tuning.run.live_requests import DEFAULT_TIMEOUT_S
from wavescope.tuning.run.workload_sources import recorded_from
from wavescope.tuning.shapes.geometry import Launch
from wavescope.tuning.shapes.gpus import find_gpu
from wavescope.tuning.shapes.mapping import Shape, key
from wavescope.tuning.shapes.occupancy import Resources
from wavescope.tuning.shapes.random_shapes import typical_shape
from wavescope.tuning.trials import LOST, Setup, Source, Trial, trials_table
from wavescope.tuning.tunables.catalog import DEVICES, KERNELS
from wavescope.tuning.tunables.user_kernel import UserFile


def tune(job: Job) -> Outcome:
    target = _job_target(job)
    with _executor(target, job.params, str(job.scratch)) as executor:
        kernel = LoadedKernel.of(executor.facts)
        begin_live(job, kernel, "measured")
        recorded = launching(_recorded(kernel, job.params, job.input, job.seed), kernel, executor)
        effort, plans = _plans(kernel, recorded, target.effort, job.seed)
        job.progress(0, 0, "Estimating the time, from a few pilot timings")
        expected = estimate(kernel, plans, effort, executor)
        notes = [*kernel.notes, *(recorded.notes if recorded else ())]
        print(*notes, expected.describe(), sep="\n")
        timings, in_all = expected.timings, f"; {expected.duration} in all"
        if kernel.device.gpu:
            _inspect(job, kernel, executor, [plan.screening[0] for plan in plans], in_all)
        dispatcher = Dispatcher(
            executor,
            interleave=kernel.device.interleaves,
            known=known_trials(job),
            save=lambda trials: job.append(tuning_trials=trials_table(trials)),
            report=lambda done, stage: job.progress(done, max(timings, done), stage, expected.seconds),
        )
        trials = []
        for number, plan in enumerate(plans):
            trials += calibrate(
                kernel, plan, effort, dispatcher.measure, np.random.default_rng([job.seed, number])
            )
        require_a_result(trials)
        notes += failure_notes(trials)
        today = recorded and baseline(kernel, recorded, target.effort, dispatcher.measure)
        job.progress(timings, timings, "Fitting")
        outcome = runs.finish(job)
        summary = {**outcome.summary, "estimate": asdict(expected), **_understood(kernel, notes)}
        if recorded and today and (model := runs.find_model(job.store, job.run.id)):
            job.progress(timings, timings, "Timing the picks beside today's configs")
            return _with_gain(
                outcome, summary, measure_gain(model, recorded, today, executor, dispatcher.crashed)
            )
    return replace(outcome, summary=summary)


def _with_gain(outcome: Outcome, summary: dict[str, Any], gain: Gain | None) -> Outcome:
    if gain is None:
        note = "No gain was measured: today's config ran correctly on none of the shapes."
        return replace(outcome, summary=summary | {"gain": None, "notes": [*summary["notes"], note]})
    summary |= {"gain": json.loads(key(asdict(gain))), "notes": [*summary["notes"], gain.describe()]}
    return replace(outcome, headline=gain.headline, summary=summary)


def _understood(kernel: LoadedKernel, notes: Sequence[str]) -> dict[str, Any]:
    return {"grid": kernel.mapping.grid, "loops": kernel.mapping.loops, "notes": list(notes)}


def _recorded(
    kernel: LoadedKernel, params: Mapping[str, Any], source: Callable[[str], Path], seed: int
) -> Recorded | None:
    if not (name := params.get("shapes")):
        return None
    if params.get("shapes_from"):
        return recorded_from(source(name), kernel, params, seed)
    return read_recorded(read_text(source(name)), name, kernel, params.get("current"), seed)


def _plans(
    kernel: LoadedKernel, recorded: Recorded | None, effort: Effort, seed: int
) -> tuple[Effort, list[SamplingPlan]]:
    if recorded is None:
        return sampling_plans(kernel, effort, seed)
    effort = effort_on(kernel.device, effort)
    return effort, recorded_plans(kernel, recorded, effort)


def occupancy(job: Job) -> Outcome:
    target = replace(_job_target(job), gpu=find_gpu(job.params["gpu"]))
    with _executor(target, job.params, str(job.scratch)) as executor:
        kernel = LoadedKernel.of(executor.facts)
        begin_live(job, kernel, "predicted")
        shape = typical_shape(kernel.mapping, kernel.space)
        _inspect(job, kernel, executor, [shape])
    stored = _stored_resources(job)
    specialization = key(kernel.mapping.specialization(shape))
    rows = [
        _occupancy_row(kernel, shape, config, stored[specialization, key(config)])
        for config in kernel.configs
    ]
    fitting = sum(row["fits"] for row in rows)
    summary = {**runs.finish(job).summary, "gpu": kernel.device.name, "shape": shape, "occupancy": rows}
    summary |= _understood(kernel, kernel.notes)
    return Outcome(f"{fitting} of {len(rows)} configs fit on {kernel.device.name}", summary)


def estimate_request(request: RunRequest) -> Estimate:
    """What `tune` would take. Starts a worker for a few pilot timings, and stores nothing."""
    target = _target(request.params, request.inputs.__getitem__)
    with temporary_folder() as scratch, _executor(target, request.params, str(scratch)) as executor:
        kernel = LoadedKernel.of(executor.facts)
        recorded = _recorded(kernel, request.params, request.inputs.__getitem__, request.seed)
        recorded = launching(recorded, kernel, executor)
        effort, plans = _plans(kernel, recorded, target.effort, request.seed)
        notes = [*kernel.notes, *(recorded.notes if recorded else ())]
        return replace(estimate(kernel, plans, effort, executor), notes=notes)


def _job_target(job: Job) -> Target:
    def permitted(name: str) -> Path:
        job.permit("python")
        return job.input(name)

    job.progress(0, 0, "Loading the kernel")
    return _target(job.params, permitted)


def _target(params: Mapping[str, Any], source: Callable[[str], Path]) -> Target:
    kernel, device, file = params["kernel"], params.get("device", "auto"), None
    if device not in DEVICES:
        raise TuningError(f"This version has no device {device!r}.")
    if kernel not in KERNELS:
        name, _, variable = kernel.rpartition(":")
        file = UserFile(name, source(name).read_bytes(), variable, params.get("folder", ""))
    return Target(
        kernel,
        device,
        effort_named(params["effort"]),
        params["settings"],
        file,
        params.get("threads"),
        index=params.get("gpu_index"),
    )


def _executor(
    target: Target, params: Mapping[str, Any], scratch: str
) -> AbstractContextManager[Executor[Any, Any]]:
    ray, timeout_s = params.get("ray"), params.get("timeout_s", DEFAULT_TIMEOUT_S)
    target = replace(target, scratch=None if ray else scratch)
    return open_executor(partial(_worker, target), timeout_s=timeout_s, ray=ray, gpu=target.device == "cuda")


def _worker(target: Target) -> Worker[Any, Any]:
    from wavescope.tuning.live.worker import KernelWorker  # only the worker's process imports PyTorch

    return KernelWorker(target)


def begin_live(job: Job, kernel: LoadedKernel, source: Source) -> None:
    device = kernel.device
    stamp = {"device": device.name, "sm_count": device.sm_count, "kernel_hash": kernel.kernel_hash}
    stamp |= {"versions": key(device.versions), "grid": kernel.mapping.grid}
    earlier = job.store.query("SELECT * FROM tuning_setups WHERE run_id = ?", job.run.id)
    for row in earlier.to_dict("records"):
        row |= {"versions": key(json.loads(row["versions"])), "grid": json.loads(row["mapping"])["grid"]}
        if changes := [
            f"{name} was {row[name]} and is now {now}" for name, now in stamp.items() if row[name] != now
        ]:
            raise TuningError(
                f"This run cannot go on, because unlike timings would mix: {'; '.join(changes)}. "
                f"Use `wavescope rerun {job.run.id}`."
            )
    runs.begin(
        job,
        Setup(kernel.mapping, device.name, device.sm_count, source, device.versions, kernel.kernel_hash),
    )
    gpu = {"gpu": asdict(device.gpu)} if device.gpu else {}
    job.describe(
        backend=device.backend, kernel_code=kernel.kernel_code, kernel_arguments=kernel.arguments, **gpu
    )


def _inspect(
    job: Job, kernel: LoadedKernel, executor: Executor[Any, Any], shapes: Sequence[Shape], note: str = ""
) -> None:
    """Compile what is not stored yet. On a live GPU this also fills Triton's cache for the timings."""
    stored = _stored_resources(job)
    orders = [
        Inspection(shape, config)
        for shape in shapes
        for config in kernel.configs
        if (key(kernel.mapping.specialization(shape)), key(config)) not in stored
    ]
    rows, stage = [], f"Compiling for {kernel.device.name}{note}"
    job.progress(0, len(orders), stage)
    for done, (order, answer) in enumerate(executor.map(orders), start=1):
        resources = Resources(reason=LOST + answer.reason) if isinstance(answer, Lost) else answer
        names = {"variant": key(kernel.mapping.specialization(order.shape)), "config": key(order.config)}
        rows.append(names | asdict(resources))
        job.progress(done, len(orders), stage)
        if len(rows) == 8 or done == len(orders):
            job.append(tuning_resources=pa.Table.from_pylist(rows))
            rows = []


def _occupancy_row(
    kernel: LoadedKernel, shape: Shape, config: Mapping[str, Any], resources: Resources
) -> dict[str, Any]:
    """Here a wave is every block that the GPU holds at once, so it counts blocks per SM."""
    fits = resources.blocks_per_sm > 0
    launch = Launch.of(
        kernel.mapping, shape, config, kernel.device.sm_count * max(resources.blocks_per_sm, 1)
    )
    waves = {
        "waves": launch.waves if fits else None,
        "last_wave_fill": launch.last_wave_fill if fits else None,
    }
    return {"config": config, "fits": fits, **asdict(resources), "grid": launch.grid, **waves}


def _stored_resources(job: Job) -> dict[tuple[str, str], Resources]:
    rows = _records(
        job.store.query("SELECT * EXCLUDE (run_id) FROM tuning_resources WHERE run_id = ?", job.run.id)
    )
    return {(row.pop("variant"), row.pop("config")): Resources(**row) for row in rows}


def known_trials(job: Job) -> list[Trial]:
    rows = _records(
        job.store.query("SELECT * EXCLUDE (run_id) FROM tuning_trials WHERE run_id = ?", job.run.id)
    )
    return [Trial(**row | {name: json.loads(row[name]) for name in ("shape", "config")}) for row in rows]


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows with None, not NaN, for NULL."""
    return list(pa.Table.from_pandas(table, preserve_index=False).to_pylist())
