"""The 3-D chart.

`st.plotly_chart` builds a new WebGL scene for every figure, which takes over a second without a GPU and
forgets the camera. This one keeps its scene. It draws with the plotly.js that `preload` makes Streamlit load.
"""

from pathlib import Path

import plotly.graph_objects as go
import streamlit as st

_SCRIPT = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")


def show_scene(figure: go.Figure, *, unseen: bool = False) -> None:
    """An `unseen` figure only builds the scene, once the browser is idle."""
    component = st.components.v2.component(
        "wavescope_scene", html='<div class="scene"></div>', js=_SCRIPT, isolate_styles=False
    )
    height = 0 if unseen else figure.layout.height
    component(key="unseen_scene" if unseen else "scene", data={"figure": figure.to_json(), "height": height})
