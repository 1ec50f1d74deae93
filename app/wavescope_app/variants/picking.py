"""A chart whose points can be clicked."""

from collections.abc import Callable, Sequence

import plotly.graph_objects as go
import streamlit as st

from wavescope_app.common import display


def clickable(
    figure: go.Figure, how_to_read: str, key: str, pick: Callable[[int], None], terms: Sequence[str]
) -> None:
    """`pick` is given the clicked point's number, from its `customdata`. Eager PyTorch's is negative."""

    def follow_click() -> None:
        points = st.session_state[key]["selection"]["points"]
        numbers = [number for point in points for number in point.get("customdata", ()) if number >= 0]
        if numbers:
            pick(numbers[0])

    figure.layout.update(clickmode="event+select", dragmode="zoom")  # left to Streamlit, they cost a redraw
    options = {"on_select": follow_click, "selection_mode": "points"}
    display.chart(figure, how_to_read, key=key, sources=["measured"], terms=terms, **options)
