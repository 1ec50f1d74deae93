"""Latency over a plane of shapes, in three dimensions."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from wavescope.tuning.geometry import Floats
from wavescope.tuning.landscape import Axis, Plane
from wavescope_app.figures import theme
from wavescope_app.figures.landscape_maps import axis_title, log_bar, notes, wave_steps

_WALL = {"gridcolor": theme.GREY, "zeroline": False, "showspikes": False}
_UNCUT_CELLS = 120


def surface(plane: Plane) -> go.Figure:
    """Drawn over cell numbers: Plotly cuts an uneven grid into as many as a million triangles."""
    low_us, high_us = plane.latency_us.min(), plane.latency_us.max()
    names = theme.label(plane.x.dim), theme.label(plane.y.dim)
    where = theme.texts(f"{names[0]}={x:,.0f} {names[1]}={y:,.0f}<br>" for y in plane.ys for x in plane.xs)
    sheet = go.Surface(
        z=_padded(plane.latency_us.round(3)),
        surfacecolor=_padded(np.log10(plane.latency_us).round(4)),
        colorscale=theme.SEQUENTIAL,
        cmin=np.log10(low_us),
        cmax=np.log10(high_us),
        colorbar=log_bar(low_us, high_us),
        text=(where + notes(plane)).reshape(plane.latency_us.shape),
        hoverinfo="text",
        contours={axis: {"highlight": False} for axis in "xyz"},
    )
    scene = {
        "xaxis": _cell_axis(plane.x, plane.xs),
        "yaxis": _cell_axis(plane.y, plane.ys),
        "zaxis": _WALL | {"title": "predicted latency (µs)", "type": "log" if plane.x.log else "linear"},
        "aspectratio": {"x": 1.3, "y": 1.3, "z": 0.75},
        "camera": {"eye": {"x": -0.75, "y": -1.75, "z": 0.75}, "center": {"z": -0.2}},
    }
    return theme.styled(go.Figure([sheet, _wave_lines(plane)], {"scene": scene}), height=490, t=24, r=95)


def _padded(cells: Floats) -> Floats:
    """Plotly cuts a smaller grid up to sixteen times finer, and draws no empty cell."""
    return np.pad(cells, [(0, _UNCUT_CELLS - size) for size in cells.shape], constant_values=np.nan)


def _wave_lines(plane: Plane) -> go.Scatter3d:
    """Each stroke lies along the foot of a step, between two neighbouring cells."""
    points: list[tuple[float, float, float]] = []
    for row, column, next_row, next_column in wave_steps(plane):
        x, y = (column + next_column) / 2, (row + next_row) / 2
        z = 1.01 * max(plane.latency_us[row, column], plane.latency_us[next_row, next_column])
        across, along = (next_row - row) / 2, (next_column - column) / 2
        points += [(x - across, y - along, z), (x + across, y + along, z), (np.nan, np.nan, np.nan)]
    xs, ys, zs = np.reshape(points, (-1, 3)).round(3).T
    line = {"color": "white", "width": 2}
    return go.Scatter3d(x=xs, y=ys, z=zs, mode="lines", line=line, hoverinfo="skip", showlegend=False)


def _cell_axis(axis: Axis, sizes: Floats) -> dict[str, Any]:
    cells = np.unique(np.linspace(-1, len(sizes) - 1, 5).round().astype(int).clip(0))
    ticks = {"tickvals": cells, "ticktext": [f"{sizes[cell]:,.0f}" for cell in cells]}
    return _WALL | ticks | {"title": axis_title(axis.dim), "range": [-1, len(sizes)]}
