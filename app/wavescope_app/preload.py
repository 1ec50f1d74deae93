"""Draw one of each element out of sight, while the first page is being read.

A browser fetches and compiles an element's script on first use: 8 MB in all, and seconds of work.
"""

from contextlib import suppress
from pathlib import Path

import plotly.graph_objects as go
import streamlit as st

from wavescope.errors import WavescopeError
from wavescope_app.common import display, theme
from wavescope_app.common.data import all_runs
from wavescope_app.common.runs import default_run
from wavescope_app.common.state import scripts
from wavescope_app.landscape.data import fitted
from wavescope_app.landscape.scene import show_scene

_SCRIPT = Path(__file__).with_suffix(".js")
_KEY = "preload"


def preload() -> None:
    if not st.session_state.get("preloaded"):
        with st.container(key="unseen"):
            _stages()


@st.fragment
def _stages() -> None:
    """The browser asks for each stage when it is idle: nothing, the elements, and nothing again."""
    stage = st.session_state.get(_KEY, {}).get("stage") or 0
    with st.container():
        if stage == 1:
            _one_of_each()
    st.session_state["preloaded"] = stage > 1
    scripts.mount(
        _SCRIPT, key=_KEY, data={"next": stage + 1 if stage < 2 else None}, on_stage_change=lambda: None
    )
    if stage == 2:
        _read_ahead()


def _read_ahead() -> None:
    """The model that Landscape will open."""
    with suppress(WavescopeError):  # that page will report it
        runs = [run for run in all_runs() if run.kind == "tuning"]
        if runs and (fit := fitted(default_run(runs))):
            _ = fit.colours


def _one_of_each() -> None:
    line = {"x": [0, 1, 1], "y": [0, 0, 1]}
    flat = [go.Heatmap(z=[[1, 2]]), go.Scatter(line), go.Bar(y=[1], text=["1"])]
    for place, traces in enumerate((flat, go.Icicle(labels=["a", "b"], parents=["", "a"]))):
        display.chart(theme.styled(go.Figure(traces), x="x", y="y"), "unseen", key=f"unseen_{place}")
    st.dataframe({"a": [0]})
    st.code("{}", language="json")
    st.graphviz_chart("digraph {a -> b}")
    st.metric("unseen", 0)
    st.segmented_control("unseen", "a")
    for widget in (st.selectbox, st.multiselect):
        widget("unseen", ["a"])
    for field in (st.button, st.toggle, st.number_input, st.text_input, st.text_area, st.file_uploader):
        field("unseen")
    mesh = go.Mesh3d(line, z=[0, 1, 2], intensity=[0, 1, 2], i=[0], j=[1], k=[2])
    show_scene(go.Figure([mesh, go.Scatter3d(line, z=[0, 1, 2], mode="lines")]), unseen=True)
