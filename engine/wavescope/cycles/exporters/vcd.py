"""Activity as a small VCD, on the original trace's time axis, to open beside it in GTKWave or Surfer."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from vcd.writer import VCDWriter

from wavescope.cycles.run import queries
from wavescope.cycles.spans import Spans, any_of
from wavescope.cycles.waveforms.clocks import split_timescale
from wavescope.files.paths import replacing
from wavescope.store.runs import Run
from wavescope.store.store import Store

_LEFT_OUT = ("primitive", "signal", "register", "block", "statement")


def export_vcd(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    """A wire for each instance, control group, group and cycle class, or module, state and handshake."""
    wires = _wires(queries.whole_frames(store, run.id))
    spans = queries.track_spans(store, run.id, sorted(set().union(*wires.values())))
    timing, restarts = (
        queries.timing(store, run.id),
        queries.table(store, run.id, "executions")["start_cycle"],
    )
    factor, unit = split_timescale(str(run.summary.get("timescale") or "")) or (1, "ns")
    changes = []
    for wire, tracks in enumerate(wires.values()):
        active = Spans.from_bits(any_of(spans[track].bits() for track in tracks)).split(restarts.to_numpy())
        for level, times in ((0, timing.ends(active.ends - 1)), (1, timing.starts(active.starts))):
            changes.append(np.column_stack([times, np.full(len(times), level), np.full(len(times), wire)]))
    rows = np.concatenate(changes)
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8") as file,
        VCDWriter(file, timescale=f"1 {unit}", date="", version="Wavescope") as writer,
    ):
        variables = [writer.register_var(scope, name, "wire", 1, init=0) for scope, name in wires]
        for part in np.array_split(rows[np.lexsort((rows[:, 1], rows[:, 0]))], len(rows) // 100_000 + 1):
            for time, level, wire in part.tolist():
                writer.change(variables[wire], time * factor, level)


def _wires(frames: pd.DataFrame) -> dict[tuple[tuple[str, ...], str], set[int]]:
    wires = defaultdict(set)
    shown = frames.loc[
        ~frames["kind"].isin(_LEFT_OUT), ["view", "kind", "label", "name", "instance", "track"]
    ]
    for view, kind, label, name, instance, track in shown.to_numpy(object):
        if view in ("states", "handshakes"):
            name = f"{name.removeprefix(instance + '.')}:{label}"
        elif kind in ("instance", "module"):
            name = "is_active"
        scope = ["cycle_class"] if view == "classes" else instance.split(".")
        wires[tuple(map(_identifier, scope)), _identifier(label if kind == "group" else name)].add(track)
    return wires


def _identifier(name: str) -> str:
    """VCD names are one word of printable ASCII, and readers take brackets for bit ranges."""
    spelled = name.encode("ascii", "backslashreplace").decode()
    return re.sub(r"[^\w:+-]+", "_", spelled) or "_"
