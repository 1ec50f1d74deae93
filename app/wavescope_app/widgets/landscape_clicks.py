"""Clicks on a heatmap's cells.

Streamlit reports none. It would for unseen points over the cells, but those take a second to draw.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import streamlit as st

_SCRIPT = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
_KEY = "map_clicks"


def follow_clicks(chart_keys: Sequence[str], on_cell: Callable[[list[int]], None]) -> None:
    """`on_cell` is given the cell's `customdata`."""

    def clicked() -> None:
        if cell := st.session_state[_KEY].get("cell"):
            on_cell([int(value) for value in cell])

    component = st.components.v2.component("wavescope_map_clicks", js=_SCRIPT)
    component(key=_KEY, data={"charts": list(chart_keys)}, on_cell_change=clicked)
