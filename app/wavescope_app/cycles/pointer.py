"""Clicks, drags and the wheel on the timeline, as cycles.

Streamlit reports a chart's box selections or its clicks, never both, and no position between bars.
"""

from collections.abc import Callable
from pathlib import Path

import streamlit as st

_SCRIPT = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
_KEY = "timeline_pointer"


def follow_pointer(
    chart_key: str,
    start_cycle: int,
    end_cycle: int,
    *,
    on_window: Callable[[int, int], None],
    on_cycle: Callable[[int], None],
) -> None:
    """`on_window` is given a first cycle and a width."""

    def moved() -> None:
        if window := st.session_state[_KEY].get("window"):
            on_window(int(window["start"]), int(window["width"]))

    def clicked() -> None:
        if click := st.session_state[_KEY].get("click"):
            on_cycle(int(click["cycle"]))

    # Each server has its own registry, and registering the same script again changes nothing.
    component = st.components.v2.component("wavescope_timeline_pointer", js=_SCRIPT)
    data = {"chart": chart_key, "start": start_cycle, "end": end_cycle}
    component(key=_KEY, data=data, on_window_change=moved, on_click_change=clicked)
