"""The order of each table's rows, the most telling first. A command reads these with no table library."""

from collections.abc import Sequence
from typing import Any

from wavescope.store.store import Store

ORDER = {
    "frames": "frame",
    "lanes": "lane",
    "stacks": "view, stack",
    "timing": "start_cycle",
    "executions": "start_cycle",
    "groups": "total_cycles DESC, instance, name",
    "instances": "total_cycles DESC, instance",
    "controls": "own_cycles DESC, total_cycles DESC, instance, line",
    "arms": "rowid",
    "cells": "total_cycles DESC, cell",
    "area": "rowid",
    "lines": "rowid",
    "modules": "active_cycles DESC, changes DESC, module",
    "signals": "changes DESC, signal",
    "states": "rowid",
    "handshakes": "stall_cycles DESC, transfers DESC, channel",
    "buses": "stall_cycles DESC, transfers DESC, name",
    "latencies": "rowid",
    "transactions": "latency DESC, start_cycle, rowid",
    "violations": "cycle, rowid",
    "histograms": "rowid",
    "series": "rowid",
    "stages": "busy DESC, instance",
    "phases": "start_cycle",
    "waits": "rowid",
    "transitions": "rowid",
}


def first_rows(
    store: Store, run_id: str, name: str, columns: Sequence[str], most: int
) -> tuple[list[tuple[Any, ...]], int]:
    """Of `cycle_<name>`, with the number of all its rows."""
    sql = f"SELECT {', '.join(columns)}, count(*) OVER () FROM cycle_{name} WHERE run_id = ?"
    with store.read() as db:
        rows = db.execute(f"{sql} ORDER BY {ORDER[name]} LIMIT {most}", run_id)
    return [row[:-1] for row in rows], rows[0][-1] if rows else 0
