"""Signal values in one cycle. No table holds them, so they are read from the run's kept trace."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from wavescope.cycles.errors import TraceError
from wavescope.cycles.inputs import Inputs, unpacked
from wavescope.cycles.run import queries
from wavescope.cycles.waveforms.formats import open_waveform
from wavescope.cycles.waveforms.values import values_before
from wavescope.files.temporary import temporary_folder
from wavescope.store.store import Store

MAX_SIGNALS = 500


@dataclass(frozen=True, slots=True)
class Moment:
    """Found with the database held. Reading the trace takes too long for that, and comes after."""

    trace: Path
    size_bytes: int
    time: int


def moment(store: Store, run_id: str, cycle: int) -> Moment:
    traces = [file for file in store.files(run_id) if file.role == "input"]
    if not traces or not (path := store.content.path(traces[0].sha256)).exists():
        raise TraceError("This run was exported without its trace, so it has no signal values.")
    return Moment(path, traces[0].size_bytes, int(queries.timing(store, run_id).ends(np.array([cycle]))[0]))


def signal_values(at: Moment, search: str) -> tuple[pd.DataFrame, int]:
    """The outermost of the signals whose path holds `search`, and how many those are in all."""
    with temporary_folder() as folder:
        waveform = open_waveform(unpacked(Inputs(at.trace, ()), folder / "zip").trace, folder)
        found = [variable for variable in waveform.variables if search.lower() in variable.path.lower()]
        shown = sorted(found, key=lambda variable: len(variable.scope))[:MAX_SIGNALS]
        values = values_before(waveform, shown, at.time) if shown else []
    rows = [(each.path, value, each.width_bits) for each, value in zip(shown, values, strict=True)]
    return pd.DataFrame(rows, columns=["signal", "value", "width_bits"]), len(found)
