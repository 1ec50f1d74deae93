"""Requests for imports and reruns. The command line and the dashboard both build them here."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from wavescope.jobs.rerun import same_request
from wavescope.store.runs import Run, RunRequest
from wavescope.store.store import Store
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.importers.sources import timing_files
from wavescope.tuning.run.live_requests import tune_request
from wavescope.tuning.run.runs import find_setup
from wavescope.tuning.run.trace_runs import is_trace_run, trace_again


def import_request(
    paths: Sequence[Path], options: ImportOptions, *, name: str | None = None, seed: int = 0
) -> RunRequest:
    inputs: dict[str, Path] = {}
    for file in (file for path in paths for file in timing_files(path)):
        # Importers read the name (a Triton kernel's, a vLLM file's sizes), so a twin goes in a folder.
        inputs[f"{len(inputs)}/{file.name}" if file.name in inputs else file.name] = file
    title = paths[0].resolve().name + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
    command = ["import", *map(str, paths), *options.arguments(), *(["--seed", str(seed)] if seed else [])]
    return RunRequest("tuning", "import", name or title, asdict(options), seed, inputs, command)


def again(store: Store, run: Run) -> RunRequest:
    """An import is read again. Shipped tables have no timings to read, so their kernel is measured here."""
    if is_trace_run(run):
        return trace_again(store, run)
    setup = find_setup(store, run.id)
    if run.task == "import" and setup and setup.source == "predicted":
        return replace(tune_request(setup.mapping.name, "auto", "quick"), parent_id=run.id)
    return same_request(store, run)
