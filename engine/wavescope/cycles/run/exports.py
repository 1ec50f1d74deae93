"""A stored profile as folded stacks, CSV, a Perfetto trace or a VCD."""

from collections.abc import Mapping
from pathlib import Path

from wavescope.cycles.exporters.perfetto import packets
from wavescope.cycles.exporters.vcd import wires_of, write_vcd
from wavescope.cycles.petal.call_tree import folded_text
from wavescope.cycles.run import queries
from wavescope.exporting import export_tables
from wavescope.files.paths import replacing
from wavescope.store.runs import Run
from wavescope.store.store import RunError, Store


def export_folded(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    """`view=dahlia`, `py`, `mixed` or `source` gives the stacks in the terms of the generating source."""
    _write_folded(store, run, path, options.get("view", "calls"), "flat")


def export_folded_scaled(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    _write_folded(store, run, path, options.get("view", "calls"), "scaled")


def export_csv(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    """`table=NAME`, by default the groups or signals; a `.zip` gets every table."""
    usual = "groups" if "groups" in queries.filled_tables(store, run.id) else "signals"
    name = options.get("table") or usual
    export_tables(store, run, path, {"table": name if "_" in name else f"cycle_{name}"})


def export_perfetto(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    """`detail=no` leaves out primitives, register writes and single signals."""
    lanes = queries.table(store, run.id, "lanes")
    if options.get("detail") == "no":
        lanes = lanes[~lanes["detail"]]
    frames = queries.whole_frames(store, run.id)
    frames = frames[frames["lane"].isin(lanes["lane"])]
    spans = queries.track_spans(store, run.id, frames["track"].unique().tolist())
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines(packets(frames, lanes, spans))


def export_vcd(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    wires = wires_of(queries.whole_frames(store, run.id))
    spans = queries.track_spans(store, run.id, sorted(set().union(*wires.values())))
    restarts = queries.table(store, run.id, "executions")["start_cycle"].to_numpy()
    timescale = str(run.summary.get("timescale") or "")
    with replacing(path) as temporary:
        write_vcd(temporary, wires, spans, queries.timing(store, run.id), restarts, timescale)


def _write_folded(store: Store, run: Run, path: Path, view: str, weight: str) -> None:
    queries.whole_frames(store, run.id)
    stacks = queries.table(store, run.id, "stacks")
    views = dict.fromkeys(["calls", *stacks["view"]])
    if view not in views:
        raise RunError(f"Run {run.id} has no view {view!r}. It has: {', '.join(views)}.")
    stacks = stacks[stacks["view"] == view]
    text = folded_text(list(zip(stacks["stack"], stacks[weight], strict=True)), scaled=weight == "scaled")
    path.write_text(text, encoding="utf-8", newline="")
