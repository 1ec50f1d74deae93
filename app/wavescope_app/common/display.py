"""Answers, charts, tables and figures of merit, shown the same way on every page."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from wavescope.exporting import export_run
from wavescope.files.tables import to_csv
from wavescope.files.temporary import temporary_folder
from wavescope.store.runs import Run
from wavescope_app.common.columns import heading
from wavescope_app.common.data import store
from wavescope_app.common.glossary import explain, explain_label
from wavescope_app.common.plain_figure import PlainFigure
from wavescope_app.common.sections import Section, Source
from wavescope_app.common.text import on_page, plain

_SOURCE_COLOURS = {"measured": "green", "imported": "blue", "predicted": "orange"}
_ROW_PX = 28
_ROWS = 14  # about as tall as a chart
_BRIEF_ROWS = 5  # two such tables leave room for a chart below
_MAX_STEM = 100  # file systems take names of 255 bytes


def answer(sentence: str, detail: str = "", *, terms: Sequence[str] = (), key: str = "view") -> None:
    """The plain sentence on which a page or a view opens, and under it any reasons. Both are shown as text.

    `terms` are words of the glossary, explained beside it. A second answer on one screen needs its own `key`.
    """
    with st.container(gap="xxsmall"):
        st.container(key=f"answer_{key}").text(on_page(sentence), help=explain(*terms), width="stretch")
        if detail:
            st.text(on_page(detail), width="stretch")


def chart(
    figure: go.Figure,
    how_to_read: str,
    *,
    key: str,
    sources: Sequence[Source] = (),
    terms: Sequence[str] = (),
    **options: Any,
) -> Any:
    """A chart with its line of explanation. `options`, such as `on_select`, go to `st.plotly_chart`."""
    config = {"displaylogo": False} | options.pop("config", {})
    event = st.plotly_chart(PlainFigure(figure), key=key, theme=None, config=config, **options)
    if how_to_read or sources:
        caption(how_to_read, sources, terms)
    return event


def caption(text: str, sources: Sequence[Source] = (), terms: Sequence[str] = ()) -> None:
    badges = " ".join(f":{_SOURCE_COLOURS[source]}-badge[{source}]" for source in sources)
    st.caption(f"{badges} {plain(on_page(text))}", help=explain(*terms))


def table(
    frame: pd.DataFrame,
    name: str,
    *,
    title: str = "",
    terms: Sequence[str] = (),
    headings: Mapping[str, str] | None = None,
    **options: Any,
) -> Any:
    """A sortable table with a download. `name` is its file name and key; `options` go to `st.dataframe`.

    A heading that uses one of the glossary's `terms` explains it. `headings` stand for columns' names.
    """
    labels = {column: (headings or {}).get(str(column)) or heading(column) for column in frame.columns}
    columns = {column: _column(frame[column], label, terms) for column, label in labels.items()}
    columns |= options.pop("column_config", {})
    options.setdefault("key", f"table_{name}")
    options.setdefault("row_height", _ROW_PX)
    if title:
        with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
            st.markdown(f"**{plain(title)}**", help=explain(*terms), width="content")
            _csv_button(frame, name)
    event = st.dataframe(frame, hide_index=True, column_config=columns, placeholder="", **options)
    if not title:
        _csv_button(frame, name)
    return event


def _csv_button(frame: pd.DataFrame, name: str) -> None:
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


def _column(values: "pd.Series[Any]", label: str, terms: Sequence[str]) -> Any:
    meaning = explain_label(label, terms)
    if not pd.api.types.is_any_real_numeric_dtype(values):
        return st.column_config.Column(label, help=meaning)
    sizes = np.abs(values.to_numpy(float, na_value=np.nan))
    sizes = sizes[np.isfinite(sizes)]
    if (sizes % 1 == 0).all():
        digits = "%,.0f"
    elif np.quantile(sizes, 0.25) >= 10 or label.endswith("(%)"):
        digits = "%,.1f"
    else:
        digits = "%,.3f" if sizes.max() >= 0.01 else "%.1e"
    return st.column_config.NumberColumn(label, help=meaning, format=digits)


def metrics(values: Mapping[str, str], terms: Sequence[str] = ()) -> None:
    """A row of headline figures. A name that uses one of the glossary's `terms` explains it."""
    with st.container(horizontal=True, gap="large"):
        for name, value in values.items():
            st.metric(plain(name), plain(value), help=explain_label(name, terms), width="content")


def export_button(run: Run, label: str, format: str, suffix: str, name: str = "", **options: str) -> None:
    """Download what `wavescope export` writes. The file is made on the click."""
    here = store()

    def content() -> bytes:
        with temporary_folder() as folder:
            path = folder / f"export{suffix}"
            export_run(here, run, format, path, options)
            return path.read_bytes()

    name = name or file_name(f"{run.name}-{run.id}", suffix)
    key = f"export_{label}_{run.id}"
    st.download_button(label, content, name, key=key, on_click="ignore", icon=":material/download:")


def sections(report: Sequence[Section], key: str, *, abreast: int = 1, brief: bool = False) -> None:
    """`brief` tables scroll after a few rows, to leave room for what is below."""
    for first in range(0, len(report), abreast):
        row = report[first : first + abreast]
        columns = st.columns(len(row)) if len(row) > 1 else [st.container()]
        for place, (column, section) in enumerate(zip(columns, row, strict=True), first):
            with column, st.container(gap="xsmall"):
                _section(section, f"{key}_{place}", brief)


def _section(section: Section, key: str, brief: bool) -> None:
    content = section.content
    if section.answer:
        answer(section.answer, terms=section.terms, key=key)
    if isinstance(content, pd.DataFrame):
        rows = _BRIEF_ROWS if brief else _ROWS
        height = "content" if len(content) <= rows else (rows + 1) * _ROW_PX + _ROW_PX // 2
        table(content, section.title, title=section.title, terms=section.terms, key=key, height=height)
    else:
        if not section.answer:
            st.markdown(f"**{plain(section.title)}**")
        if not isinstance(content, str):
            chart(content, section.how_to_read, key=key, sources=section.sources, terms=section.terms)
            return  # a chart captions itself
        st.text(content)
    if section.how_to_read:
        st.caption(plain(section.how_to_read))


def file_name(stem: str, suffix: str) -> str:
    return re.sub(r"[^\w.-]+", "-", stem).strip("-.")[-_MAX_STEM:].lower() + suffix
