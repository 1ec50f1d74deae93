"""Activity as a small VCD, on the original trace's time axis, to open beside it in GTKWave or Surfer."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from vcd.writer import VCDWriter

from wavescope.cycles.spans import Ints, Spans, any_of
from wavescope.cycles.waveforms.clocks import Timing, split_timescale

Wires = dict[tuple[tuple[str, ...], str], set[int]]  # the tracks behind each scope and name
_LEFT_OUT = ("primitive", "signal", "register", "block", "statement")
_BATCH_ROWS = 100_000  # as Python lists, rows take many times the memory


def write_vcd(
    path: Path, wires: Wires, spans: Mapping[int, Spans], timing: Timing, restarts: Ints, timescale: str
) -> None:
    """`restarts` are the cycles at which an execution of the design starts."""
    factor, unit = split_timescale(timescale) or (1, "ns")
    changes = []
    for wire, tracks in enumerate(wires.values()):
        active = Spans.from_bits(any_of(spans[track].bits() for track in tracks)).split(restarts)
        for level, times in ((0, timing.ends(active.ends - 1)), (1, timing.starts(active.starts))):
            changes.append(np.column_stack([times, np.full(len(times), level), np.full(len(times), wire)]))
    rows = np.concatenate(changes)
    with (
        path.open("w", encoding="utf-8") as file,
        VCDWriter(file, timescale=(factor, unit), date="", version="Wavescope") as writer,
    ):
        variables = [writer.register_var(scope, name, "wire", 1, init=0) for scope, name in wires]
        for part in np.array_split(rows[np.lexsort((rows[:, 1], rows[:, 0]))], len(rows) // _BATCH_ROWS + 1):
            for time, level, wire in part.tolist():
                writer.change(variables[wire], time, level)


def wires_of(frames: pd.DataFrame) -> Wires:
    """A wire for each instance, control group, group and cycle class, or module, state and handshake."""
    wires = defaultdict(set)
    shown = frames[~frames["kind"].isin(_LEFT_OUT)][["view", "kind", "label", "name", "instance", "track"]]
    for view, kind, label, name, instance, track in shown.to_numpy(object):
        if view in ("states", "handshakes"):
            name = f"{name.removeprefix(instance + '.')}:{label}"
        elif kind == "reset":
            name = f"{name}:active"
        elif kind in ("instance", "module"):
            name = "is_active"
        scope = ["cycle_class"] if view == "classes" else instance.split(".")
        wires[tuple(map(_identifier, scope)), _identifier(label if kind == "group" else name)].add(track)
    return wires


def _identifier(name: str) -> str:
    """VCD names are one word of printable ASCII, and readers take brackets for bit ranges."""
    spelled = name.encode("ascii", "backslashreplace").decode()
    return re.sub(r"[^\w:+-]+", "_", spelled) or "_"
