"""Latency over a plane of shapes, in three dimensions."""

from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from wavescope.tuning.run.face import Axis, Plane
from wavescope_app.common import theme
from wavescope_app.landscape.figures.maps import axis_title, log_bar, notes, wave_steps

_WALL = {"gridcolor": theme.GREY, "zeroline": False, "showspikes": False}


def surface(plane: Plane) -> go.Figure:
    """A mesh over cell numbers: Plotly's own surface cuts each cell into 4 to 16 before it draws."""
    names = theme.label(plane.x.dim), theme.label(plane.y.dim)
    where = theme.texts(f"{names[0]}={x:,.0f} {names[1]}={y:,.0f}<br>" for y in plane.ys for x in plane.xs)
    hovers = where + notes(plane)
    rows, columns = np.indices(plane.latency_us.shape)
    sheet = go.Mesh3d(
        _triangles(*plane.latency_us.shape),
        x=columns.ravel(),
        y=rows.ravel(),
        z=plane.latency_us.ravel().round(3),
        intensity=np.log10(plane.latency_us).ravel().round(4),
        colorscale=theme.SEQUENTIAL,
        colorbar=log_bar(plane.latency_us.min(), plane.latency_us.max()),
        text=hovers,
        hoverinfo="text",
    )
    scene = {
        "xaxis": _cell_axis(plane.x, plane.xs),
        "yaxis": _cell_axis(plane.y, plane.ys),
        "zaxis": _WALL | {"title": "predicted latency (µs)", "type": "log" if plane.x.log else "linear"},
        "aspectratio": {"x": 1.3, "y": 1.3, "z": 0.75},
        "camera": {"eye": {"x": -0.75, "y": -1.75, "z": 0.75}, "center": {"z": -0.2}},
    }
    lines = _wave_lines(plane, hovers.reshape(plane.latency_us.shape))
    return theme.styled(go.Figure([sheet, lines], {"scene": scene}), height=490, t=24, r=95)


def _triangles(rows: int, columns: int) -> dict[str, NDArray[np.int_]]:
    """Two for each square of four neighbouring cells."""
    first = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].ravel()
    right, above, opposite = first + 1, first + columns, first + columns + 1
    return {"i": np.r_[first, right], "j": np.r_[right, opposite], "k": np.r_[above, above]}


def _wave_lines(plane: Plane, hovers: NDArray[np.object_]) -> go.Scatter3d:
    """Each stroke lies along a step between two neighbouring cells, and hovers as the one past it."""
    points, texts = list[tuple[float, float, float]](), []
    for row, column, next_row, next_column in wave_steps(plane):
        x, y = (column + next_column) / 2, (row + next_row) / 2
        z = 1.01 * max(plane.latency_us[row, column], plane.latency_us[next_row, next_column])
        across, along = (next_row - row) / 2, (next_column - column) / 2
        points += [(x - across, y - along, z), (x + across, y + along, z), (np.nan, np.nan, np.nan)]
        texts += [hovers[next_row, next_column]] * 2 + [""]
    xs, ys, zs = np.reshape(points, (-1, 3)).round(3).T
    style = {"mode": "lines", "line": {"color": "white", "width": 2}, "showlegend": False}
    return go.Scatter3d(style, x=xs, y=ys, z=zs, text=theme.texts(texts), hoverinfo="text")


def _cell_axis(axis: Axis, sizes: NDArray[np.float64]) -> dict[str, Any]:
    cells = np.unique(np.linspace(-1, len(sizes) - 1, 5).round().astype(int).clip(0))
    ticks = {"tickvals": cells, "ticktext": [f"{sizes[cell]:,.0f}" for cell in cells]}
    return _WALL | ticks | {"title": axis_title(axis.dim)}
