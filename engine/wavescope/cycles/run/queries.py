"""Read a stored profile. Each function takes the store and a run's id."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from wavescope.cycles.run.ranking import ORDER
from wavescope.cycles.spans import NEVER, Spans
from wavescope.cycles.waveforms.clocks import Timing
from wavescope.store.store import RunError, Store


def table(store: Store, run_id: str, name: str) -> pd.DataFrame:
    """The run's rows of `cycle_<name>`, the most telling first."""
    return store.query(
        f"SELECT * EXCLUDE (run_id) FROM cycle_{name} WHERE run_id = ? ORDER BY {ORDER[name]}", run_id
    )


def distribution(store: Store, run_id: str, name: str, subject: str) -> pd.DataFrame:
    """The `histograms` or the `series` of one bus or FIFO."""
    sql = f"SELECT * EXCLUDE (run_id) FROM cycle_{name} WHERE run_id = ? AND subject = ? ORDER BY rowid"
    return store.query(sql, run_id, subject)


def fifos(store: Store, run_id: str) -> pd.DataFrame:
    sql = """
        SELECT subject AS fifo, sum(value * count) / sum(count) AS mean_items, max(value) AS most_items,
               100 * arg_max(count, value) / sum(count) AS at_most_percent,
               100 * sum(count * (value = 0)::INTEGER) / sum(count) AS empty_percent
        FROM cycle_histograms WHERE run_id = ? AND measure = 'occupancy' GROUP BY subject ORDER BY subject
    """
    return store.query(sql, run_id)


def filled_tables(store: Store, run_id: str) -> list[str]:
    tests = " UNION ALL ".join(
        f"(SELECT '{name}' FROM cycle_{name} WHERE run_id = $1 LIMIT 1)" for name in ORDER
    )
    with store.read() as db:
        return [name for (name,) in db.execute(tests, run_id)]


def whole_frames(store: Store, run_id: str) -> pd.DataFrame:
    frames = table(store, run_id, "frames")
    if frames.empty:
        raise RunError(f"Run {run_id} has stored no profile. `wavescope log {run_id}` may say why.")
    return frames


def total_cycles(store: Store, run_id: str) -> int:
    """0 until the profile is whole."""
    cycles = store.run(run_id).summary.get("cycles")
    with store.read() as db:
        whole = db.execute("SELECT true FROM cycle_frames WHERE run_id = ? LIMIT 1", run_id)
    return cycles if isinstance(cycles, int) and whole else 0


def track_spans(store: Store, run_id: str, tracks: Sequence[int]) -> dict[int, Spans]:
    sql = """
        SELECT track, start_cycle, end_cycle FROM cycle_spans
        WHERE run_id = ? AND track IN (SELECT unnest(?)) ORDER BY ALL
    """
    with store.read() as db:
        rows = db.arrow(sql, run_id, [int(track) for track in tracks])
    present, firsts = np.unique(rows["track"].to_numpy(), return_index=True)
    edges = np.column_stack([rows["start_cycle"].to_numpy(), rows["end_cycle"].to_numpy()]).ravel()
    found = zip(present.tolist(), map(Spans, np.split(edges, 2 * firsts[1:])), strict=False)
    return dict.fromkeys(tracks, NEVER) | dict(found)


def timing(store: Store, run_id: str) -> Timing:
    rows = table(store, run_id, "timing")
    return Timing(rows["start_cycle"].to_numpy(), rows["start_time"].to_numpy(), rows["period"].to_numpy())


def frames_at(store: Store, run_id: str, cycle: int) -> pd.DataFrame:
    """Every frame that is active in one cycle, parents first."""
    sql = """
        SELECT * EXCLUDE (run_id) FROM cycle_frames JOIN (
            SELECT track, start_cycle, end_cycle FROM cycle_spans
            WHERE run_id = $1 AND start_cycle <= $2 AND end_cycle > $2
        ) USING (track) WHERE run_id = $1 ORDER BY frame
    """
    return store.query(sql, run_id, cycle)


def cell_area(store: Store, run_id: str, resource: str) -> pd.DataFrame:
    """The cells that the profile and the utilisation report both know."""
    sql = """
        SELECT cell, type, total_cycles, amount, total_cycles / nullif(amount, 0) AS cycles_per_unit, track
        FROM cycle_cells JOIN cycle_area USING (run_id, cell)
        WHERE run_id = ? AND resource = ? ORDER BY cycles_per_unit NULLS LAST, cell
    """
    return store.query(sql, run_id, resource)
