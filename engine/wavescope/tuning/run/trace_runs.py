"""A profiler trace as a run: its request, its task, and the query that reads it back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from wavescope.errors import reading_input
from wavescope.files.archives import unzip
from wavescope.files.temporary import temporary_folder
from wavescope.jobs.checking import QUICK_BYTES
from wavescope.jobs.job import Job, Outcome
from wavescope.jobs.rerun import same_request
from wavescope.store.runs import Run, RunRequest
from wavescope.store.store import RunError, Store
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.run.runs import TRACE, stored_rows
from wavescope.tuning.traces.files import choose_rank, is_zip, traces_in
from wavescope.tuning.traces.summary import Profile, SeveralDevicesError, Totals, TraceOptions

ADVICE_IN_SUMMARY = 10
_TABLES = {each.name: f"tuning_trace_{each.name}" for each in fields(Profile) if each.name != "totals"}


def is_trace_run(run: Run) -> bool:
    return (run.kind, run.task) == ("tuning", TRACE)


def trace_request(
    paths: Sequence[Path],
    options: ImportOptions,
    rank: int | None,
    device: str | None,
    name: str | None = None,
) -> RunRequest | None:
    """None if the files are not traces. Of several ranks, only the chosen one is kept."""
    if not (traces := traces_in(paths)):
        if rank is not None or device is not None:
            raise TuningError(
                "--rank and --device choose within torch.profiler traces, and these files are none."
            )
        return None
    if other := next((path for path in paths if not traces_in([path])), None):
        problem = "is not one. Import them apart" if other.exists() else "does not exist"
        raise TuningError(f"{traces[0].name} is a torch.profiler trace, and {other} {problem}.")
    if unused := list(replace(options, gpu=None, sms=None).arguments()):
        raise TuningError(f"{unused[0]} is for tables of timings, and {traces[0].name} is a profiler trace.")
    chosen = TraceOptions(rank, device, options.gpu, options.sms)
    path = traces[0] if len(traces) == 1 and is_zip(traces[0]) else choose_rank(traces, rank)
    command = ["import", str(path), *chosen.arguments()]
    return RunRequest("tuning", TRACE, name or path.name, asdict(chosen), 0, {path.name: path}, command)


def trace_again(store: Store, run: Run, device: str | None = None) -> RunRequest:
    """The same file once more, or another of its GPUs."""
    request = same_request(store, run)
    if not request.inputs:
        raise RunError(f"Run {run.id} holds a trace's totals, but not the trace. Import one of your own.")
    if device is None:
        return request
    options = replace(_options(run.params), device=device)
    command = [*request.command[:2], *options.arguments()]
    return replace(request, params=asdict(options), command=command, parent_id=None)


def _options(params: Mapping[str, Any]) -> TraceOptions:
    return TraceOptions(*(params.get(each.name) for each in fields(TraceOptions)))


def import_trace(job: Job) -> Outcome:
    [path] = job.inputs().values()
    try:
        profile = _read(path, job.params, lambda share: job.progress(share, 1, "Reading the trace"))
    except SeveralDevicesError as error:
        job.describe(devices=error.devices)  # for the page to offer
        raise
    return store_profile(job, profile)


def check(params: Mapping[str, Any], inputs: Mapping[str, Path]) -> None:
    [path] = inputs.values()
    if path.stat().st_size <= QUICK_BYTES:
        _read(path, params, lambda _share: None)


def _read(path: Path, params: Mapping[str, Any], progress: Callable[[float], None]) -> Profile:
    from wavescope.tuning.traces.profile import read_profile

    options = _options(params)
    with reading_input(), temporary_folder() as folder:
        chosen = choose_rank(traces_in(unzip(path, folder)), options.rank) if is_zip(path) else path
        return read_profile(chosen, options, progress)


def store_profile(job: Job, profile: Profile) -> Outcome:
    totals = profile.totals
    job.replace(**{table: getattr(profile, name) for name, table in _TABLES.items()})
    # The times are those of the trace's GPU, whatever read them.
    job.describe(machine=None, device=totals.device, sm_count=totals.sm_count, devices=totals.devices)
    advice = profile.advice.head(ADVICE_IN_SUMMARY).to_dict("records")
    return Outcome(totals.headline, asdict(totals) | {"source": "imported", "advice": advice})


def devices_of(run: Run) -> list[str]:
    """The GPUs that a trace holds, which are known even if it failed for want of a choice."""
    return [str(device) for device in run.environment.get("devices") or ()]


def stored_profile(store: Store, run_id: str) -> Profile:
    run = store.run(run_id)
    if not is_trace_run(run):
        raise TuningError(f"Run {run.id} is not a profiler trace.")
    if run.status != "done":
        raise TuningError(f"Run {run.id} is {run.status}, so it holds no trace.")
    tables = {name: stored_rows(store, run.id, table) for name, table in _TABLES.items()}
    return Profile(Totals.from_summary(run.summary), **tables)
