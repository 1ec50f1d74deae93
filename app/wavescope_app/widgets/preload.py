"""Load what later pages need while the first one is being read: 8 MB of scripts, and seconds of work."""

from pathlib import Path

import streamlit as st

from wavescope_app.figures.landscape_surface import blank_surface
from wavescope_app.widgets.scene import rehearse_scene
from wavescope_app.widgets.scripts import script_url

SCRIPTS = ("DataFrame", "PlotlyChart", "StreamlitSyntaxHighlighter", "GraphVizChart")
_SCRIPT = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")


def preload() -> None:
    if st.session_state.get("preloaded"):
        return
    component = st.components.v2.component("wavescope_preload", js=_SCRIPT)
    component(data=[url for name in SCRIPTS if (url := script_url(name))])
    rehearse_scene(blank_surface())
    st.session_state["preloaded"] = True
