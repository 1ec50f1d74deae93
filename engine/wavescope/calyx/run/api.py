"""`wavescope profile` and `wavescope improve` for a Calyx program, as Python functions."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wavescope.calyx.errors import FpgaError
from wavescope.calyx.file_names import DIFF, IMPROVED, design_files
from wavescope.calyx.limits import DEFAULT_MAX_CYCLES
from wavescope.calyx.run import fpga_report, report
from wavescope.calyx.run.requests import improve_request, profile_request
from wavescope.files.temporary import temporary_folder
from wavescope.jobs import control
from wavescope.store.runs import Run, RunRequest
from wavescope.store.store import Store

File = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class CalyxResult:
    """`summary` is what the command prints with --json. `files` are programs and diffs, by name."""

    summary: Mapping[str, Any] = field(repr=False)
    headline: str
    files: Mapping[str, str] = field(repr=False)

    def explain(self) -> list[str]:
        return [self.headline, *report.describe(self.summary)]


def profile_calyx(
    program: File,
    data: File | None = None,
    *,
    fpga: str | None = None,
    simulator: str = "auto",
    max_cycles: int = DEFAULT_MAX_CYCLES,
    db: File | None = None,
) -> CalyxResult:
    """Profile a .futil file, or `sample:NAME`. With `db`, the run is kept there for the dashboard."""
    return _result(_request(program, data, fpga, simulator, max_cycles), db)


def improve_calyx(
    program: File,
    data: File | None = None,
    *,
    fpga: str | None = None,
    min_mhz: float | None = None,
    max_luts: int | None = None,
    without: Sequence[str] = (),
    seed: int = 0,
    simulator: str = "auto",
    max_cycles: int = DEFAULT_MAX_CYCLES,
    db: File | None = None,
) -> CalyxResult:
    """Rewrite it to take fewer cycles or, with `fpga`, less time. Raises if no design keeps the limits."""
    profile = _request(program, data, fpga, simulator, max_cycles)
    found = _result(
        improve_request(profile, seed=seed, min_mhz=min_mhz, max_luts=max_luts, without=without), db
    )
    if missed := fpga_report.limits_missed(found.summary):
        raise FpgaError(missed)
    return found


def _request(program: File, data: File | None, fpga: str | None, simulator: str, limit: int) -> RunRequest:
    file = None if data is None else Path(data)
    return profile_request(Path(program), file, simulator=simulator, max_cycles=limit, fpga=fpga)


def _result(request: RunRequest, db: File | None) -> CalyxResult:
    with _store(db) as store:
        run = control.submit(store, request)
        try:
            run = control.succeeded(control.wait(store, run.id))
        except KeyboardInterrupt:
            control.cancel(store, run.id)
            raise
        files = {name: store.file(run.id, name).read_text(encoding="utf-8") for name in _file_names(run)}
        return CalyxResult(run.summary, run.headline, files)


def _file_names(run: Run) -> list[str]:
    front = [name for each in run.summary.get("front", ()) for name in design_files(each["design"])]
    return [IMPROVED, DIFF, *front] if run.task == "improve" else []


@contextmanager
def _store(db: File | None) -> Iterator[Store]:
    with temporary_folder() as folder:
        yield Store(folder / "runs.duckdb" if db is None else Path(db))
