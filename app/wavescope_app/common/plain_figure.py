"""An adapter. It relies on `st.plotly_chart` using nothing of a figure but `to_dict`."""

from typing import Any

import plotly.graph_objects as go


class PlainFigure(go.Figure):  # type: ignore[misc]
    """A figure with no template and no binary arrays.

    Streamlit hands each figure to plotly.js twice, and either of those makes it draw the second one too.
    """

    def __init__(self, figure: go.Figure) -> None:
        layout = figure.layout.to_plotly_json() | {"datarevision": 0}
        layout.pop("template", None)
        self._parts = {"data": [trace.to_plotly_json() for trace in figure.data], "layout": layout}

    def to_dict(self) -> dict[str, Any]:
        return self._parts
