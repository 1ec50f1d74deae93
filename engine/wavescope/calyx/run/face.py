"""What pages read of a run that started from Calyx source."""

import pandas as pd

from wavescope.calyx.file_names import input_name
from wavescope.store.store import Store


def advice(store: Store, run_id: str) -> pd.DataFrame:
    columns = "cycles, kind, file, line, message, proven"
    return store.query(
        f"SELECT {columns} FROM calyx_advice WHERE run_id = ? ORDER BY cycles DESC, line", run_id
    )


def changes(store: Store, run_id: str) -> pd.DataFrame:
    columns = "file, line, rule, description, proven"
    return store.query(
        f"SELECT {columns} FROM calyx_changes WHERE run_id = ? ORDER BY file, line, rule", run_id
    )


def trials(store: Store, run_id: str) -> pd.DataFrame:
    return store.query("SELECT * EXCLUDE (run_id) FROM calyx_trials WHERE run_id = ? ORDER BY trial", run_id)


def text(store: Store, run_id: str, name: str) -> str | None:
    """One of the run's files; None if a bundle left it out."""
    if not any(file.name == input_name(name) for file in store.files(run_id)):
        return None
    return store.file(run_id, input_name(name)).read_text(encoding="utf-8-sig", errors="replace")
