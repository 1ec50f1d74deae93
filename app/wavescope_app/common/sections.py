"""What a report is made of.

Each page's `report.py` has `run_sections(store, run)`. Its `comparison.py` has `VIEWS`, its
groups of figures by name; the engine's metrics and tables are added here.
"""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd
import plotly.graph_objects as go

from wavescope.comparison import Comparison, compare_results, compare_settings, settings_table
from wavescope.store.runs import Run
from wavescope.store.store import Store

Source = Literal["measured", "imported", "predicted"]
PAGE_NAMES = {"tuning": "landscape", "variants": "variants", "cycles": "cycles"}  # by kind of run


@dataclass(frozen=True, slots=True)
class Section:
    """`content` is a figure, a table or preformatted text. `title` and `how_to_read` are plain text.

    `terms` are the glossary's words that it uses. `answer` is its result in a sentence, which a page shows in
    place of the title. A report opens on its first section's.
    """

    title: str
    content: go.Figure | pd.DataFrame | str
    how_to_read: str = ""
    sources: Sequence[Source] = ()
    terms: Sequence[str] = ()
    answer: str = ""


ComparisonView = Callable[[Store, Run, Run], list[Section]]


def run_report(store: Store, run: Run) -> list[Section]:
    own = pkgutil.resolve_name(f"wavescope_app.{PAGE_NAMES[run.kind]}.report:run_sections")
    return [*own(store, run), Section("Settings and environment", settings_table(store, run.id))]


def comparison_views(kind: str) -> dict[str, ComparisonView]:
    return dict(pkgutil.resolve_name(f"wavescope_app.{PAGE_NAMES[kind]}.comparison:VIEWS"))


def differing_settings(store: Store, baseline: Run, candidate: Run) -> Section:
    settings = compare_settings(store, baseline, candidate)
    return Section("Settings that differ", settings if len(settings) else "None.")


def result_sections(results: Comparison) -> list[Section]:
    return [Section("Results", results.metric_table(), terms=("noise", "verdict"))] if results.metrics else []


def table_sections(results: Comparison) -> list[Section]:
    return [Section(title, table if len(table) else "None.") for title, table in results.tables.items()]


def comparison_report(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    results = compare_results(store, baseline, candidate)
    views = comparison_views(baseline.kind).values()
    return [
        Section("", results.reasons, answer=results.answer),
        *(section for view in views for section in view(store, baseline, candidate)),
        *result_sections(results),
        differing_settings(store, baseline, candidate),
        *table_sections(results),
    ]
