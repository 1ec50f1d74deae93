"""What a report is made of.

Each `reports/<kind>.py` has `run_sections(store, run)` and `comparison_sections(store, baseline, candidate)`.
The latter gives figures only: the engine's metrics and tables are added here.
"""

import importlib
from dataclasses import dataclass

import pandas as pd
import plotly.graph_objects as go

from wavescope.comparison import compare_results, compare_settings, settings_of
from wavescope.store.runs import Run
from wavescope.store.store import Store


@dataclass(frozen=True, slots=True)
class Section:
    """`content` is a figure, a table or preformatted text. `title` and `how_to_read` are plain text."""

    title: str
    content: go.Figure | pd.DataFrame | str
    how_to_read: str = ""


def run_report(store: Store, run: Run) -> list[Section]:
    settings = pd.DataFrame(settings_of(store, run).items(), columns=["setting", "value"])
    return [
        *importlib.import_module(f"wavescope_app.reports.{run.kind}").run_sections(store, run),
        Section("Settings and environment", settings),
    ]


def comparison_report(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    results = compare_results(store, baseline, candidate)
    settings = compare_settings(store, baseline, candidate)
    verdicts = "A change no larger than the noise of the two runs is marked “within noise”."
    kind = importlib.import_module(f"wavescope_app.reports.{baseline.kind}")
    return [
        Section("Settings that differ", settings if len(settings) else "None."),
        *([Section("Results", results.metric_table(), verdicts)] if results.metrics else []),
        *([Section("Notes", "\n".join(results.notes))] if results.notes else []),
        *kind.comparison_sections(store, baseline, candidate),
        *(Section(title, table if len(table) else "None.") for title, table in results.tables.items()),
    ]
