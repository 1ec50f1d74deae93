"""The 3-D chart.

`st.plotly_chart` builds a new WebGL scene for every figure, which takes over a second without a GPU and
forgets the camera. This one keeps its scene, and draws with Streamlit's own copy of plotly.js.
"""

from pathlib import Path

import plotly.graph_objects as go
import streamlit as st

_SCRIPT = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
_STATIC = Path(st.__file__).with_name("static")
# A Streamlit that names its scripts otherwise costs only speed.
_PLOTLY = next(
    (path.relative_to(_STATIC).as_posix() for path in _STATIC.glob("static/js/PlotlyChart.*.js")), ""
)


def show_scene(figure: go.Figure) -> None:
    if _PLOTLY:
        _mount("scene", figure, height_px=figure.layout.height)
    else:
        st.plotly_chart(figure, theme=None)


def rehearse_scene(figure: go.Figure) -> None:
    """Build the scene out of sight, once the browser is idle."""
    if _PLOTLY:
        _mount("scene_rehearsal", figure, height_px=0)


def _mount(key: str, figure: go.Figure, height_px: int) -> None:
    component = st.components.v2.component(
        "wavescope_scene", html='<div class="scene"></div>', js=_SCRIPT, isolate_styles=False
    )
    component(key=key, data={"plotly": _PLOTLY, "figure": figure.to_json(), "height": height_px})
