"""The import task: read timing files, settle the device, fit."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from wavescope.errors import reading_input
from wavescope.jobs.checking import QUICK_BYTES
from wavescope.jobs.job import Job, Outcome
from wavescope.tuning.analysis.baselines import caveats, is_triton_moe, score_baselines, summarise
from wavescope.tuning.analysis.sm_count import infer_sm_count
from wavescope.tuning.importers.files import read_timings
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.importers.timings import Timings
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.run import runs
from wavescope.tuning.shapes.gpus import match_gpu
from wavescope.tuning.trials import UNNAMED_GPU, Setup


def import_timings(job: Job) -> Outcome:
    options = ImportOptions.from_params(job.params)
    job.progress(0, 2, "Reading the timings")
    with reading_input():
        timings = read_timings(job.inputs().values(), options)
    setup, notes = _setup(timings, options)
    runs.begin(job, setup)
    job.replace(tuning_trials=timings.trials, tuning_baselines=timings.baselines)
    outcome = runs.finish(job)
    summary = {**outcome.summary, "rows": len(timings.rows), "notes": notes}
    if timings.baselines.empty:
        return replace(outcome, summary=summary)
    if (model := runs.find_model(job.store, job.run.id)) and is_triton_moe(model):
        summary["baselines"] = summarise(score_baselines(model, timings.baselines))
        notes += [note for row in summary["baselines"] for note in caveats(row["name"], row["not_timed"])]
        return replace(outcome, summary=summary)
    notes.append(
        "To score these configs, import them with a Triton grouped GEMM's timings, or compare the runs."
    )
    headline = outcome.headline if len(timings.rows) else f"{len(timings.baselines)} configs to score against"
    return Outcome(headline, summary)


def check(params: Mapping[str, Any], inputs: Mapping[str, Path]) -> None:
    if sum(path.stat().st_size for path in inputs.values()) <= QUICK_BYTES:
        read_timings(inputs.values(), ImportOptions.from_params(params))


def _setup(timings: Timings, options: ImportOptions) -> tuple[Setup, list[str]]:
    device = options.gpu or timings.device
    notes = list(timings.notes)
    gpu = match_gpu(device)
    sm_count = options.sms or timings.sm_count or (gpu.sm_count if gpu else 0)
    if not sm_count and len(timings.rows):
        sm_count = infer_sm_count(Observations.of(timings.trials, timings.mapping))
        unknown = f"There are no facts on {device!r}" if device else "The files do not name their GPU"
        assumed = f"{sm_count} SMs, which fit the timings best, are assumed"
        notes.append(
            f"{unknown}, so {assumed if sm_count else 'waves are not known'}. --gpu or --sms sets the count."
        )
    name = gpu.name if gpu and gpu.name.lower() == device.lower() else device or UNNAMED_GPU
    return Setup(timings.mapping, name, sm_count, "imported"), notes
