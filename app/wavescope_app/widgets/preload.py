"""Draw one of each element out of sight, while the first page is being read.

A browser fetches and compiles an element's script on first use: 8 MB in all, and seconds of work.
"""

from pathlib import Path

import plotly.graph_objects as go
import streamlit as st

from wavescope_app.figures import theme
from wavescope_app.figures.landscape_surface import blank_surface
from wavescope_app.widgets import display
from wavescope_app.widgets.scene import rehearse_scene

_SCRIPT = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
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
    component = st.components.v2.component("wavescope_preload", js=_SCRIPT)
    component(key=_KEY, data={"next": stage + 1 if stage < 2 else None}, on_stage_change=lambda: None)


def _one_of_each() -> None:
    traces = [go.Heatmap(z=[[1, 2]]), go.Scatter(y=[0, 1]), go.Bar(y=[1], text=["1"])]
    icicle = go.Icicle(labels=["a", "b"], parents=["", "a"])
    display.chart(theme.styled(go.Figure([*traces, icicle]), x="x"), "", key="unseen_chart")
    st.dataframe({"a": [0]})
    st.code("{}", language="json")
    st.graphviz_chart("digraph {a -> b}")
    st.metric("unseen", 0)
    st.segmented_control("unseen", "a")
    for widget in (st.selectbox, st.multiselect):
        widget("unseen", ["a"])
    for field in (st.button, st.toggle, st.number_input, st.text_input, st.text_area, st.file_uploader):
        field("unseen")
    rehearse_scene(blank_surface())
