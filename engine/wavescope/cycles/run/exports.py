"""Folded stacks and CSV."""

from collections.abc import Mapping
from pathlib import Path

from wavescope.cycles.petal.call_tree import folded_text
from wavescope.cycles.run import queries
from wavescope.exporting import export_tables
from wavescope.store.runs import Run
from wavescope.store.store import RunError, Store


def export_folded(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    """`view=dahlia`, `py` or `mixed` gives the stacks in the terms of the generating source."""
    _write_folded(store, run, path, options.get("view", "calls"), "flat")


def export_folded_scaled(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    _write_folded(store, run, path, options.get("view", "calls"), "scaled")


def export_csv(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    """`table=NAME`, by default the groups or signals; a `.zip` gets every table."""
    name = options.get("table") or (
        "groups" if "groups" in queries.filled_tables(store, run.id) else "signals"
    )
    export_tables(store, run, path, {"table": name if "_" in name else f"cycle_{name}"})


def _write_folded(store: Store, run: Run, path: Path, view: str, weight: str) -> None:
    queries.whole_frames(store, run.id)
    stacks = queries.table(store, run.id, "stacks")
    views = dict.fromkeys(["calls", *stacks["view"]])
    if view not in views:
        raise RunError(f"Run {run.id} has no view {view!r}. It has: {', '.join(views)}.")
    stacks = stacks[stacks["view"] == view]
    text = folded_text(list(zip(stacks["stack"], stacks[weight], strict=True)), scaled=weight == "scaled")
    path.write_text(text, encoding="utf-8", newline="")
