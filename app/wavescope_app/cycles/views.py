"""The cycles page's flame graph, statistics and source."""

import html
from collections.abc import Callable
from functools import partial

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from wavescope.cycles.run import face
from wavescope.store.runs import Run
from wavescope_app.common import url
from wavescope_app.common.clicks import follow_clicks
from wavescope_app.common.data import cached
from wavescope_app.common.display import chart, table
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
_MAX_LINES = 3000  # each is a row of HTML; of a longer file, only the active lines are listed
_MAX_ROWS = 100_000  # of a table, all of which go to the browser
_LISTING_STYLE = """<style>
.listing {font: 13px/1.5 ui-monospace, monospace; border-collapse: collapse; width: 100%}
.listing td, .listing th {padding: 0 10px; text-align: right; white-space: pre}
.listing td:last-child, .listing th:last-child {text-align: left; width: 100%; white-space: pre-wrap}
.listing td:nth-child(3) {opacity: 0.55}
</style>"""


def flame_view(profile: face.StoredProfile) -> None:
    stacks = profile.stacks
    if stacks.empty:
        st.info("No signal changes from one cycle to the next. Try another clock.")
        return
    generic = profile.mode == "generic"
    views = [view for view in STACK_VIEWS if (stacks["view"] == view).any()]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        weight = url.choice("Weight", ["scaled", "flat"], "weight", show=str.capitalize, style="buttons")
        view = "calls"
        if len(views) > 1:
            view = url.choice("Names", views, "names", show=STACK_VIEWS.__getitem__, style="buttons")
        search = url.text("Only stacks that hold", "filter", placeholder="instance, group or signal").strip()
    stacks = stacks[(stacks["view"] == view) & stacks["stack"].str.contains(search, case=False, regex=False)]
    if stacks.empty:
        st.info("No stack matches the filter.")
        return
    how = f"{flame.HOW_TO_READ[weight]} {flame.LEGEND}"
    if generic:
        shared = ", each cycle shared among those that change in it" * (weight == "scaled")
        how = f"Width is the cycles in which a module's signals change{shared}."
    _flame_chart(partial(flame.flame_figure, stacks, weight, modules=generic), how)
    rows = stacks[["stack", "scaled", "flat"]].sort_values(weight, ascending=False)
    table(rows, "stacks", column_config={"stack": st.column_config.TextColumn(width=850)})


def difference_view(changes: pd.DataFrame) -> None:
    st.markdown("**Differential flame graph**")
    _flame_chart(partial(flame.difference_figure, changes), flame.HOW_TO_READ_DIFFERENCE)


def _flame_chart(figure: Callable[..., go.Figure], how_to_read: str) -> None:
    """The zoom lives in the URL. That of a comparison holds only for its pair of runs."""
    how = f"{how_to_read} Click a frame to zoom in and see thinner ones, or one under it to zoom out."
    pair = "-".join(sorted(st.query_params.get(key, "") for key in "ab")).strip("-")
    zoom = st.query_params.get("zoom", "") if st.query_params.get("zoom_of", pair) == pair else ""
    chart(figure(zoom=zoom), how, key="flame", sources=["measured"])
    follow_clicks(["flame"], lambda point: url.update(zoom=point[0], zoom_of=point[0] and pair))


def statistics_view(run: Run, profile: face.StoredProfile) -> None:
    names = [name for name in TABLES if name in profile.tables]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = url.choice("Table", names, "table", show=lambda name: TABLES[name][0], style="buttons")
        search = url.text("Filter", "filter", placeholder="part of a name").strip()
    rows = cached(face.table, run, name).drop(columns="track", errors="ignore")
    if search:
        texts = rows.select_dtypes(["object", "string"]).astype("string").fillna("")
        rows = rows[texts.apply(lambda text: text.str.contains(search, case=False, regex=False)).any(axis=1)]
    if name in shares.HOW_TO_READ and len(rows):
        chart(shares.shares_figure(name, rows), shares.HOW_TO_READ[name], key="shares", sources=["measured"])
    if len(rows) > _MAX_ROWS:
        st.caption(f"The first {_MAX_ROWS:,} of {len(rows):,} rows. Filter them, or export the run as CSV.")
    table(rows.head(_MAX_ROWS), name)
    st.caption(TABLES[name][1])


def source_view(run: Run, cycles: int) -> None:
    lines = cached(face.table, run, "lines")
    files = list(dict.fromkeys(lines["file"]))
    lines = lines[lines["file"] == (url.choice("File", files, "file") if files[1:] else files[0])]
    shown = lines if len(lines) <= _MAX_LINES else lines.dropna(subset="cycles").head(_MAX_LINES)
    st.caption(
        "Cycles in which each line is active. Control counts those in which a statement runs no group."
    )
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
