"""Write a run in a named format: its engine's own, or one that every run has."""

import pkgutil
import zipfile
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path

from wavescope.engines import engine_of
from wavescope.files.tables import to_csv
from wavescope.store.bundles import export_bundle
from wavescope.store.runs import Run
from wavescope.store.store import RunError, Store

_FOR_EVERY_RUN = {
    "bundle": "wavescope.exporting:_bundle",
    "csv": "wavescope.exporting:export_tables",
    "html": "wavescope.exporting:_html",
}


def export_run(store: Store, run: Run, format: str, path: Path, options: Mapping[str, str]) -> None:
    exporters = {**_FOR_EVERY_RUN, **engine_of(run.kind).exporters}
    if format not in exporters:
        raise RunError(
            f"A {run.kind} run has no format {format!r}. Use one of: {', '.join(sorted(exporters))}."
        )
    _make_room(store, path)
    pkgutil.resolve_name(exporters[format])(store, run, path, options)


def export_tables(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    """Stored tables as CSV: all of them in a `.zip`, or else `table=NAME`, by default the longest."""
    with store.read() as db:
        tables = {name: db.rows(run.id, name) for name in db.tables() if name != "run_files"}
    tables = {name: rows for name, rows in tables.items() if len(rows)}
    if not tables:
        raise RunError(f"Run {run.id} has stored no rows.")
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, rows in tables.items():
                archive.writestr(f"{name}.csv", to_csv(rows.to_pandas()))
        return
    name = options.get("table") or max(tables, key=lambda name: len(tables[name]))
    if name not in tables:
        raise RunError(f"Run {run.id} has no table {name!r}. It has: {', '.join(tables)}.")
    path.write_text(to_csv(tables[name].to_pandas()), encoding="utf-8", newline="")


def export_html(store: Store, runs: list[Run], path: Path) -> None:
    """One run, or a baseline and a candidate. The dashboard package draws it."""
    _make_room(store, path)
    entry_points(group="wavescope.reports")["html"].load()(store, runs, path)


def _make_room(store: Store, path: Path) -> None:
    if path.resolve() == store.path or path.resolve().is_relative_to(store.folder):
        raise RunError(f"{path} is part of the database. Choose another file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)


def _html(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    export_html(store, [run], path)


def _bundle(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    # A slip here would send someone's private source along, so nothing is guessed.
    settings = {f"{name}={value}".casefold() for name, value in options.items()}
    if unknown := settings - {"inputs=yes", "inputs=no"}:
        raise RunError(f"A bundle takes inputs=yes or inputs=no, not {min(unknown)}.")
    export_bundle(store, run, path, inputs="inputs=no" not in settings)
