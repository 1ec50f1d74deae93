"""Charts, tables and figures of merit, shown the same way on every page."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from wavescope.exporting import export_run
from wavescope.store.runs import Run
from wavescope.tables import to_csv
from wavescope_app.reports.sections import Section
from wavescope_app.widgets.data import store
from wavescope_app.widgets.text import plain

Source = Literal["measured", "imported", "predicted"]
_SOURCE_COLOURS = {"measured": "green", "imported": "blue", "predicted": "orange"}
_ROUNDED = st.column_config.NumberColumn(format="localized")
_SECTION_ROWS = 6


def source_badges(sources: Sequence[Source]) -> str:
    return " ".join(f":{_SOURCE_COLOURS[source]}-badge[{source}]" for source in sources)


def chart(
    figure: go.Figure, how_to_read: str, *, key: str, sources: Sequence[Source] = (), **options: Any
) -> Any:
    """A chart with its line of explanation. `options`, such as `on_select`, go to `st.plotly_chart`."""
    config = {"displaylogo": False} | options.pop("config", {})
    event = st.plotly_chart(figure, key=key, config=config, **options)
    st.caption(f"{source_badges(sources)} {plain(how_to_read)}")
    return event


def table(frame: pd.DataFrame, name: str, **options: Any) -> Any:
    """A sortable table with a download. `name` is its file name and key; `options` go to `st.dataframe`."""
    event = st.dataframe(frame, key=options.pop("key", f"table_{name}"), hide_index=True, **options)
    st.download_button(
        "CSV",
        lambda: to_csv(frame),
        file_name(name, ".csv"),
        "text/csv",
        key=f"download_{name}",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )
    return event


def metrics(values: Mapping[str, str]) -> None:
    """A row of headline figures."""
    with st.container(horizontal=True, gap="large"):
        for name, value in values.items():
            st.metric(plain(name), plain(value), width="content")


def export_button(run: Run, label: str, format: str, suffix: str, **options: str) -> None:
    """Download what `wavescope export` writes. The file is made on the click."""
    here = store()

    def content() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"export{suffix}"
            export_run(here, run, format, path, options)
            return path.read_bytes()

    name = file_name(f"{run.name}-{run.id}", suffix)
    key = f"export_{label}_{run.id}"
    st.download_button(label, content, name, key=key, on_click="ignore", icon=":material/download:")


def sections(report: Sequence[Section]) -> None:
    for place, section in enumerate(report):
        content = section.content
        st.markdown(f"##### {plain(section.title)}")
        if isinstance(content, go.Figure):
            chart(content, section.how_to_read, key=f"section_{place}")
            continue
        with st.container(gap=None):
            if isinstance(content, str):
                st.text(content)
            else:
                decimals = dict.fromkeys(content.select_dtypes("float"), _ROUNDED)
                height = "content" if len(content) <= _SECTION_ROWS else 230
                table(content, f"{place}-{section.title}", column_config=decimals, height=height)
            if section.how_to_read:
                st.caption(plain(section.how_to_read))


def file_name(stem: str, suffix: str) -> str:
    return re.sub(r"[^\w.-]+", "-", stem).strip("-.")[-100:].lower() + suffix
