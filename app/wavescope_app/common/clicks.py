"""Clicks on a heatmap's cells and on a flame graph's frames.

Streamlit reports none on a heatmap, and lets Plotly animate a flame graph that the page is about to replace.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import streamlit as st

from wavescope_app.common.state import scripts

_SCRIPT = Path(__file__).with_suffix(".js")


def follow_clicks(chart_keys: Sequence[str], on_click: Callable[[list[Any]], None]) -> None:
    """`on_click` is given the point's `customdata`."""
    key = f"clicks_{chart_keys[0]}"

    def clicked() -> None:
        if point := st.session_state[key].get("point"):
            on_click(point)

    scripts.mount(_SCRIPT, key=key, data={"charts": list(chart_keys)}, on_point_change=clicked)
