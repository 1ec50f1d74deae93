"""All that the dashboard knows of cycle profiles: how to ask for one, and how to read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields

import numpy as np
import pandas as pd

from wavescope.cycles.records import CLASS_LABELS, Mode
from wavescope.cycles.rtl.buses.declared import BUS_SETTINGS, protocol_roles
from wavescope.cycles.rtl.options import TraceOptions
from wavescope.cycles.run.compare import bus_changes, path_changes
from wavescope.cycles.run.queries import (
    cell_area,
    distribution,
    fifos,
    filled_tables,
    frames_at,
    table,
    timing,
    total_cycles,
)
from wavescope.cycles.run.requests import changed_request, trace_request, upload_request
from wavescope.cycles.run.timeline import Timeline, Window, area_in_use, timeline
from wavescope.cycles.run.values import Moment, moment, signal_values
from wavescope.cycles.waveforms.clocks import NO_CLOCK, Timing, time_text
from wavescope.store.runs import Run
from wavescope.store.store import Store

__all__ = ["CLASS_LABELS", "NO_CLOCK", "StoredProfile", "Timeline", "Window", "stored_profile"]
__all__ += [
    "TraceOptions",
    "changed_request",
    "protocol_roles",
    "trace_options",
    "trace_request",
    "upload_request",
]
__all__ += ["area_in_use", "cell_area", "frames_at", "path_changes", "table", "timeline", "total_cycles"]
__all__ += ["BUS_SETTINGS", "Moment", "bus_changes", "distribution", "fifos", "moment", "signal_values"]


@dataclass(frozen=True, slots=True)
class StoredProfile:
    """What every view of a run needs. The fields with defaults are those of the run's summary."""

    cycles: int  # 0 until the profile is whole
    tables: Sequence[str]  # those that have rows
    stacks: pd.DataFrame
    timing: Timing
    mode: Mode | None = None
    clock: str | None = None
    clocks: Sequence[str] = ()
    timescale: str = ""
    notes: Sequence[str] = ()
    signals: int = 0
    active_signals: int = 0
    answer: str = ""  # what holds the design back
    bottleneck: str | None = None
    reset: str | None = None
    reset_cycles: int = 0
    classes: Mapping[str, int] = field(default_factory=dict)  # only a Calyx trace has these four
    control_share: float = 0
    finished: bool = True
    executions: int = 0

    def start_time(self, cycle: int) -> str:
        return time_text(int(self.timing.starts(np.array([cycle]))[0]), str(self.timescale))


def trace_options(run: Run) -> TraceOptions:
    return TraceOptions.of(run.params)


def stored_profile(store: Store, run_id: str) -> StoredProfile:
    summary = dict(store.run(run_id).summary)
    summary["cycles"] = total_cycles(store, run_id)
    return StoredProfile(
        tables=filled_tables(store, run_id),
        stacks=table(store, run_id, "stacks"),
        timing=timing(store, run_id),
        **{known.name: summary[known.name] for known in fields(StoredProfile) if known.name in summary},
    )
