"""The cycles page's flame graph, statistics and source."""

import html
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from wavescope.cycles.run import face
from wavescope.store.runs import Run
from wavescope_app.common import url
from wavescope_app.common.clicks import follow_clicks
from wavescope_app.common.data import cached
from wavescope_app.common.display import answer, chart, table
from wavescope_app.common.glossary import explain, explain_label
from wavescope_app.cycles import answers
from wavescope_app.cycles.figures import flame, shares
from wavescope_app.cycles.report import TABLES

# A program from a front end opens in that front end's names.
STACK_VIEWS = {
    "dahlia": "Dahlia",
    "py": "Python",
    "source": "Front end",
    "calls": "Calyx",
    "mixed": "Calyx and Python",
}
_WEIGHTS = {"scaled": "Shares its cycle", "flat": "Counts in full"}
_TERMS = (
    *("group", "control", "instance", "primitive", "activation", "arm", "critical", "padding", "stalled"),
    *("starved", "blocked", "outstanding", "state-machine update", "par bookkeeping", "control overhead"),
)
_TERMS_OF_TABLE = {
    "groups": ("group", "instance", "activation"),
    "instances": ("instance", "cycle class"),
    "controls": ("control", "control overhead"),
    "arms": ("arm",),
    "cells": ("primitive",),
    "executions": ("execution",),
    "stages": ("blocked", "starved"),
    "buses": ("bus", "stalled"),
    "handshakes": ("channel", "stalled"),
}
_HEADINGS = {
    "fsm_cycles": "state-machine update cycles",
    "par_cycles": "par bookkeeping cycles",
    "fsm_par_cycles": "cycles of both",
    "own_cycles": "control overhead (cycles)",
    "constant": "always as long",
    "control_group": "its signal",
    "stall_cycles": "stalled cycles",
    "critical": "times critical",
}
_LINES_CHARTED = 6
_MAX_LINES = 3000  # each is a row of HTML; of a longer file, only the active lines are listed
_MAX_ROWS = 100_000  # of a table, all of which go to the browser
_LISTING_STYLE = """<style>
.listing {font: 13px/1.5 ui-monospace, monospace; border-collapse: collapse; width: 100%}
.listing td, .listing th {padding: 0 10px; text-align: right; white-space: pre}
.listing td:last-child, .listing th:last-child {text-align: left; width: 100%; white-space: pre-wrap}
.listing td:nth-child(3) {opacity: 0.55}
</style>"""


def flame_view(profile: face.StoredProfile) -> None:
    stacks, generic = profile.stacks, profile.mode == "generic"
    if stacks.empty:
        answer("No signal changes from one cycle to the next.", "Try another clock, under “Clock and buses”.")
        return
    views = [view for view in STACK_VIEWS if (stacks["view"] == view).any()]
    top = st.container(gap="xsmall")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        hint = explain("flat")
        weight = url.choice(
            "Parallel work", list(_WEIGHTS), "weight", show=_WEIGHTS.__getitem__, style="buttons", help=hint
        )
        view = views[0]
        if len(views) > 1:
            view = url.choice("Names from", views, "names", show=STACK_VIEWS.__getitem__, style="buttons")
        search = url.text("Filter", "filter", placeholder="instance, group or signal").strip()
    stacks = stacks[(stacks["view"] == view) & stacks["stack"].str.contains(search, case=False, regex=False)]
    how = f"{flame.HOW_TO_READ[weight]} {flame.LEGEND}"
    if generic:
        how = "The wider a box, the more cycles in which that module's signals change."
    with top:
        terms = ["flame graph", *(() if generic else ("instance", "group", "control", "primitive"))]
        answer(*answers.heaviest(profile, view, weight), terms=terms)
        if stacks.empty:
            st.info("No stack matches the filter.")
            return
        _flame_chart(partial(flame.flame_figure, stacks, weight, modules=generic), how)
    rows = stacks[["stack", "scaled", "flat"]].sort_values(weight, ascending=False)
    headings = {"scaled": "cycles, shared", "flat": "cycles, in full"}
    wide = {"stack": st.column_config.TextColumn(width=850, help=explain("stack"))}
    table(rows, "stacks", headings=headings, column_config=wide)


def difference_view(changes: pd.DataFrame) -> None:
    st.markdown("**Differential flame graph**")
    _flame_chart(partial(flame.difference_figure, changes), flame.HOW_TO_READ_DIFFERENCE)


def _flame_chart(figure: Callable[..., go.Figure], how_to_read: str) -> None:
    """The zoom lives in the URL. That of a comparison holds only for its pair of runs."""
    how = f"{how_to_read} Click a box to zoom in, or one under it to zoom out."
    pair = "-".join(sorted(st.query_params.get(key, "") for key in "ab")).strip("-")
    zoom = st.query_params.get("zoom", "") if st.query_params.get("zoom_of", pair) == pair else ""
    chart(figure(zoom=zoom), how, key="flame", sources=["measured"])
    follow_clicks(["flame"], lambda point: url.update(zoom=point[0], zoom_of=point[0] and pair))


def statistics_view(run: Run, profile: face.StoredProfile) -> None:
    names = [name for name in TABLES if name in profile.tables]
    top, (left, right) = st.container(), st.columns([4, 1])
    with right:
        name = url.choice("Table", names, "table", show=lambda name: TABLES[name][0])
        search = url.text("Filter", "filter", placeholder="part of a name").strip()
    rows = cached(face.table, run, name).drop(columns="track", errors="ignore")
    with top:
        answer(answers.of_table(name, rows, profile.cycles), terms=_TERMS_OF_TABLE.get(name, ()))
    if search:
        texts = rows.select_dtypes(["object", "string"]).astype("string").fillna("")
        rows = rows[texts.apply(lambda text: text.str.contains(search, case=False, regex=False)).any(axis=1)]
    charted = name in shares.HOW_TO_READ and len(rows) > 0
    if charted:
        with left:
            chart(
                shares.shares_figure(name, rows), shares.HOW_TO_READ[name], key="shares", sources=["measured"]
            )
    with st.container() if charted else left:
        if len(rows) > _MAX_ROWS:
            st.caption(
                f"The first {_MAX_ROWS:,} of {len(rows):,} rows. Filter them, or export the run as CSV."
            )
        explained_table(rows.head(_MAX_ROWS), name)
        st.caption(TABLES[name][1])


def explained_table(rows: pd.DataFrame, name: str, **options: Any) -> None:
    """One of a profile's tables, under plain headings."""
    headings = " ".join(_HEADINGS.get(column, column) for column in rows.columns)
    terms = [term for term in _TERMS if explain_label(headings, [term])]
    table(rows, name, terms=terms, headings=_HEADINGS, **options)


def source_view(run: Run, cycles: int) -> None:
    lines = cached(face.table, run, "lines")
    files, top = list(dict.fromkeys(lines["file"])), st.container(gap="xsmall")
    lines = lines[lines["file"] == (url.choice("File", files, "file", width=400) if files[1:] else files[0])]
    shown = lines if len(lines) <= _MAX_LINES else lines.dropna(subset="cycles").head(_MAX_LINES)
    with top:
        answer(*answers.of_source(lines, cycles), terms=["group", "control", "control overhead"])
        how = "The lines with the most cycles of their own. The whole source is below."
        chart(shares.lines_figure(lines, _LINES_CHARTED), how, key="lines", sources=["measured"])
    if len(lines) < lines["line"].max():
        st.caption("Only lines with cycles are listed. Give the source file with the trace to see the rest.")
    columns = ["cycles", "control_cycles", "line", "text"]
    rows = "".join(_listed(cycles, *row) for row in shown[columns].to_numpy(object))
    head = "<tr><th>cycles</th><th>control</th><th>line</th><th>source</th></tr>"
    st.html(f'{_LISTING_STYLE}<table class="listing">{head}{rows}</table>')
    with st.expander("As a table"):
        table(lines, "source")


def _listed(cycles: int, active: float, control: float, line: int, text: str) -> str:
    counts = "".join(f"<td>{'' if pd.isna(count) else f'{count:,.0f}'}</td>" for count in (active, control))
    share = 0 if pd.isna(active) else 100 * active / cycles
    bar = f"background: linear-gradient(to right, rgba(230, 159, 0, 0.35) {share:.1f}%, transparent 0)"
    return f'<tr>{counts}<td>{line}</td><td style="{bar}">{html.escape(text)}</td></tr>'
