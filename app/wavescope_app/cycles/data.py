"""What the cycles page reads of a run whatever its view, loaded once for each revision of it."""

from dataclasses import dataclass

import pandas as pd

from wavescope.cycles.run import queries
from wavescope.cycles.waveforms.clocks import Timing
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope_app.common.data import cached


@dataclass(frozen=True, slots=True)
class Stored:
    cycles: int
    filled: list[str]
    stacks: pd.DataFrame
    timing: Timing


def stored(run: Run) -> Stored:
    return cached(_stored, run)


def _stored(store: Store, run_id: str) -> Stored:
    return Stored(
        queries.total_cycles(store, run_id),
        queries.filled_tables(store, run_id),
        queries.table(store, run_id, "stacks"),
        queries.timing(store, run_id),
    )
