"""Draw one of each element out of sight, while the first page is being read.

A browser fetches and compiles an element's script on first use: 8 MB in all, and seconds of work.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from wavescope.errors import WavescopeError
from wavescope.tuning.analysis.landscape import Axis, Plane
from wavescope_app.common import display
from wavescope_app.common.data import all_runs
from wavescope_app.common.runs import opened_first
from wavescope_app.cycles.figures.flame import flame_figure
from wavescope_app.landscape.data import fitted
from wavescope_app.landscape.figures import maps
from wavescope_app.landscape.figures.surface import surface
from wavescope_app.landscape.scene import rehearse_scene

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
    if stage == 2:
        _read_ahead()


def _read_ahead() -> None:
    """The model that Landscape will open."""
    with suppress(WavescopeError):  # that page will report it
        runs = [run for run in all_runs() if run.kind == "tuning"]
        if runs and (fit := fitted(opened_first(runs))):
            _ = fit.colours


def _one_of_each() -> None:
    plane, stacks = _blank_plane(), pd.DataFrame({"stack": ["a;b"], "flat": [1]})
    figures = [
        maps.heatmap(plane, chosen=(1, 1)),
        maps.winners(plane, {}),
        flame_figure(stacks, "flat", zoom=""),
        go.Figure(go.Bar(y=[1], text=["1"])),
    ]
    for place, figure in enumerate(figures):
        display.chart(figure, "", key=f"unseen_{place}")
    st.dataframe({"a": [0]})
    st.code("{}", language="json")
    st.graphviz_chart("digraph {a -> b}")
    st.metric("unseen", 0)
    st.segmented_control("unseen", "a")
    for widget in (st.selectbox, st.multiselect):
        widget("unseen", ["a"])
    for field in (st.button, st.toggle, st.number_input, st.text_input, st.text_area, st.file_uploader):
        field("unseen")
    rehearse_scene(surface(plane))


def _blank_plane() -> Plane:
    sizes = np.arange(1.0, 17)
    cells, config = np.add.outer(sizes, sizes), np.zeros((len(sizes), len(sizes)), dtype=np.intp)
    x, y = (Axis(dim, 1, len(sizes)) for dim in "mn")
    return Plane(x, y, sizes, sizes, config, cells, cells, "", cells, config > 0, {0: "unseen"})
