"""Latency, winners and ratios over a plane of shapes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from wavescope.tuning.geometry import Floats
from wavescope.tuning.landscape import Axis, Plane
from wavescope_app.figures import theme

WAVE_EDGES = 12
LOG_WAVE_EDGES = 4  # later ones crowd together on log axes
LEGEND_CHARS = 46
_UNITS = {
    "m": "rows",
    "n": "columns",
    "k": "elements",
    "seq_q": "tokens",
    "seq_kv": "tokens",
    "batch": "problems",
}
_UNITS |= {"heads": "heads", "kv_heads": "heads", "experts": "experts", "topk": "experts a token"}
_BELOW = {"orientation": "h", "yanchor": "top", "y": -0.2, "x": 0, "font": {"size": 11}}


def axis_title(dim: str) -> str:
    return theme.label(f"{dim} ({_UNITS.get(dim, 'elements')})")


def legend_name(label: str) -> str:
    """Kernel names run to a hundred characters, and differ at both ends."""
    half = LEGEND_CHARS // 2
    return theme.label(label if len(label) <= LEGEND_CHARS else f"{label[:half]}…{label[-half:]}")


def _edges(sizes: Floats, log: bool) -> Floats:
    """A cell ends at its own size on a linear axis, since that is where a tile fills."""
    if len(sizes) == 1:
        return np.array([sizes[0] / 2, sizes[0] * 1.5])
    if not log:
        return np.concatenate([[max(2 * sizes[0] - sizes[1], 0)], sizes])
    middles = np.sqrt(sizes[1:] * sizes[:-1])
    return np.concatenate([[sizes[0] ** 2 / middles[0]], middles, [sizes[-1] ** 2 / middles[-1]]])


def _frame(plane: Plane, traces: list[Any] | go.Figure, height: int = 440) -> go.Figure:
    figure = theme.styled(
        go.Figure(traces), x=axis_title(plane.x.dim), y=axis_title(plane.y.dim), height=height
    )
    for update, axis, sizes in (
        (figure.update_xaxes, plane.x, plane.xs),
        (figure.update_yaxes, plane.y, plane.ys),
    ):
        ends = _edges(sizes, axis.log)[[0, -1]]
        update(
            type="log" if axis.log else "linear", range=np.log10(ends) if axis.log else ends, showgrid=False
        )
    return figure


def _cells(plane: Plane, z: Any, **options: Any) -> go.Heatmap:
    return go.Heatmap(
        x=_edges(plane.xs, plane.x.log), y=_edges(plane.ys, plane.y.log), z=z, hoverinfo="skip", **options
    )


def _steps(plane: Plane) -> list[tuple[int, int, int, int]]:
    """Row and column of both cells wherever the ruler's wave count changes between neighbours."""
    found, waves = [], plane.ruler_waves
    last = LOG_WAVE_EDGES if plane.x.log else WAVE_EDGES
    for down, right in ((0, 1), (1, 0)):
        here, there = waves[: len(plane.ys) - down, : len(plane.xs) - right], waves[down:, right:]
        rows, columns = np.nonzero((np.abs(there - here) > 0) & (here <= last))
        found += [(int(r), int(c), int(r) + down, int(c) + right) for r, c in zip(rows, columns, strict=True)]
    return found


def _wave_lines(plane: Plane) -> go.Scatter:
    xs, ys = _edges(plane.xs, plane.x.log), _edges(plane.ys, plane.y.log)
    segments = [
        ((xs[c2], xs[c2], None), (ys[r], ys[r + 1], None))
        if r == r2
        else ((xs[c], xs[c + 1], None), (ys[r2], ys[r2], None))
        for r, c, r2, c2 in _steps(plane)
    ]
    x, y = ([value for segment in segments for value in segment[side]] for side in (0, 1))
    return go.Scatter(
        x=x, y=y, mode="lines", line={"color": "white", "width": 1}, hoverinfo="skip", showlegend=False
    )


def _targets(plane: Plane, text: Any) -> go.Scatter:
    """A heatmap reports no clicks, so an unseen point stands on each cell."""
    centres = [
        np.sqrt(e[1:] * e[:-1]) if axis.log else (e[1:] + e[:-1]) / 2
        for axis, e in ((plane.x, _edges(plane.xs, plane.x.log)), (plane.y, _edges(plane.ys, plane.y.log)))
    ]
    x, y = (values.ravel() for values in np.meshgrid(*centres))
    sizes = np.stack([values.ravel() for values in np.meshgrid(plane.xs, plane.ys)], axis=1).astype(int)
    where = f"{theme.label(plane.x.dim)}=%{{customdata[0]:,}} {theme.label(plane.y.dim)}=%{{customdata[1]:,}}"
    unseen = {"marker": {"opacity": 0}}
    return go.Scattergl(
        x=x,
        y=y,
        customdata=sizes.tolist(),
        text=np.ravel(text),
        mode="markers",
        marker={"size": 10, "opacity": 0},
        selected=unseen,
        unselected=unseen,
        hovertemplate=where + "<br>%{text}<extra></extra>",
        showlegend=False,
    )


def _notes(plane: Plane) -> list[str]:
    names = {index: theme.label(label) for index, label in plane.labels.items()}
    cells = zip(
        *(a.ravel() for a in (plane.config, plane.latency_us, plane.waves, plane.outside)), strict=True
    )
    return [
        f"{names[config]}<br>{us:,.1f} µs predicted{'' if np.isnan(waves) else f', wave {waves:,.0f}'}"
        f"{'<br>outside the timed sizes' if outside else ''}"
        for config, us, waves, outside in cells
    ]


def _marks(timed: pd.DataFrame | None, chosen: tuple[int, int] | None) -> list[go.Scatter]:
    marks = []
    if timed is not None and len(timed):
        dots = timed.drop_duplicates(["size_0", "size_1"])
        style = {"size": 6, "color": "white", "line": {"color": "black", "width": 1}}
        marks.append(go.Scatter(x=dots["size_0"], y=dots["size_1"], marker=style))
    if chosen:
        style = {"size": 14, "symbol": "x", "color": "black", "line": {"color": "white", "width": 1.5}}
        marks.append(go.Scatter(x=[chosen[0]], y=[chosen[1]], marker=style))
    return [mark.update(mode="markers", hoverinfo="skip", showlegend=False) for mark in marks]


def _log_bar(low: float, high: float, title: str) -> dict[str, Any]:
    ticks = np.geomspace(low, high, 6)
    return {
        "title": title,
        "thickness": 12,
        "tickvals": np.log10(ticks),
        "ticktext": [f"{float(f'{t:.2g}'):,.10g}" for t in ticks],
    }


def _latency_cells(plane: Plane, low_us: float, high_us: float) -> go.Heatmap:
    scale = {"colorscale": theme.SEQUENTIAL, "zmin": np.log10(low_us), "zmax": np.log10(high_us)}
    return _cells(plane, np.log10(plane.latency_us), colorbar=_log_bar(low_us, high_us, "µs"), **scale)


def heatmap(
    plane: Plane, timed: pd.DataFrame | None = None, chosen: tuple[int, int] | None = None
) -> go.Figure:
    cells = _latency_cells(plane, plane.latency_us.min(), plane.latency_us.max())
    return _frame(plane, [cells, _wave_lines(plane), *_marks(timed, chosen), _targets(plane, _notes(plane))])


def side_by_side(baseline: Plane, candidate: Plane, devices: Sequence[str]) -> go.Figure:
    both = np.stack([baseline.latency_us, candidate.latency_us])
    titles = [
        theme.label(f"{role}: {device}")
        for role, device in zip(("Baseline", "Candidate"), devices, strict=True)
    ]
    figure = make_subplots(cols=2, subplot_titles=titles, horizontal_spacing=0.1)
    for column, plane in enumerate((baseline, candidate), start=1):
        cells = _latency_cells(plane, both.min(), both.max()).update(showscale=column == 2)
        figure.add_traces([cells, _wave_lines(plane), _targets(plane, _notes(plane))], rows=1, cols=column)
    return _frame(candidate, figure)


def winners(plane: Plane, colours: Mapping[str, str], chosen: tuple[int, int] | None = None) -> go.Figure:
    order = {index: place for place, index in enumerate(plane.labels)}
    shades = [colours.get(label, theme.GREY) for label in plane.labels.values()]
    scale = [[(place + end) / len(order), shade] for place, shade in enumerate(shades) for end in (0, 1)]
    z = np.vectorize(order.get)(plane.config)
    cells = _cells(plane, z, colorscale=scale, zmin=-0.5, zmax=len(order) - 0.5, showscale=False)
    keys = [
        go.Scatter(
            x=[None],
            y=[None],
            mode="markers",
            name=legend_name(label),
            marker={"symbol": "square", "size": 11, "color": shade},
        )
        for label, shade in list(zip(plane.labels.values(), shades, strict=True))[:12]
    ]
    figure = _frame(plane, [cells, *keys, *_marks(None, chosen), _targets(plane, _notes(plane))])
    legend = {"orientation": "v", "x": 1.01, "y": 1, "yanchor": "top", "font": {"size": 11}}
    wide = max(map(len, plane.labels.values())) > 26
    return figure.update_layout(
        legend=(_BELOW if wide else legend) | {"itemclick": False, "itemdoubleclick": False}, showlegend=True
    )


def ratio_map(baseline: Plane, candidate: Plane, noise: float) -> go.Figure:
    """Candidate over baseline. Differences inside the noise are drawn as none."""
    ratio = candidate.latency_us / baseline.latency_us
    quiet = np.abs(ratio - 1) <= noise
    reach = max(float(np.abs(np.log10(ratio)).max()), np.log10(1.1))
    ticks = np.linspace(-reach, reach, 5)
    bar = {"title": "ratio", "thickness": 12, "tickvals": ticks, "ticktext": [f"{10**t:.3g}×" for t in ticks]}
    cells = _cells(
        candidate,
        np.where(quiet, 0, np.log10(ratio)),
        colorscale=theme.DIVERGING,
        zmin=-reach,
        zmax=reach,
        colorbar=bar,
    )
    notes = zip(
        ratio.ravel(), quiet.ravel(), baseline.latency_us.ravel(), candidate.latency_us.ravel(), strict=True
    )
    text = [f"{r:.2f}×{' (within noise)' if q else ''}: {a:,.1f} to {b:,.1f} µs" for r, q, a, b in notes]
    return _frame(candidate, [cells, _targets(candidate, text)])


def changed_winners(baseline: Plane, candidate: Plane) -> go.Figure:
    was, now = (
        np.vectorize(lambda i, p=p: theme.label(p.labels[i]), otypes=[object])(p.config)
        for p in (baseline, candidate)
    )
    scale = [
        [0, "rgba(140,140,140,0.25)"],
        [0.5, "rgba(140,140,140,0.25)"],
        [0.5, theme.ORANGE],
        [1, theme.ORANGE],
    ]
    bar = {"tickvals": [0.25, 0.75], "ticktext": ["same", "changed"], "thickness": 12}
    cells = _cells(candidate, (was != now).astype(int), colorscale=scale, zmin=0, zmax=1, colorbar=bar)
    return _frame(candidate, [cells, _targets(candidate, "was " + was + "<br>now " + now)])


def surface(plane: Plane) -> go.Figure:
    log = plane.x.log or plane.y.log
    where = f"{theme.label(plane.x.dim)}=%{{x:,}} {theme.label(plane.y.dim)}=%{{y:,}}"
    sheet = go.Surface(
        x=plane.xs,
        y=plane.ys,
        z=plane.latency_us,
        surfacecolor=np.log10(plane.latency_us),
        colorscale=theme.SEQUENTIAL,
        colorbar=_log_bar(plane.latency_us.min(), plane.latency_us.max(), "µs"),
        text=np.reshape(_notes(plane), plane.latency_us.shape),
        hovertemplate=where + "<br>%{text}<extra></extra>",
    )
    edge = sorted({(r, c) for r, c, _, _ in _steps(plane)})
    rows, columns = [r for r, _ in edge], [c for _, c in edge]
    dots = go.Scatter3d(
        x=plane.xs[columns], y=plane.ys[rows], z=plane.latency_us[rows, columns] * 1.02, mode="markers"
    )
    dots.update(marker={"size": 2, "color": "white"}, hoverinfo="skip", showlegend=False)
    scene = {
        "xaxis": _scene_axis(plane.x),
        "yaxis": _scene_axis(plane.y),
        "aspectratio": {"x": 1.3, "y": 1.3, "z": 0.75},
    }
    scene["zaxis"] = {"title": "predicted latency (µs)", "type": "log" if log else "linear"}
    scene["camera"] = {"eye": {"x": -0.75, "y": -1.75, "z": 0.75}, "center": {"z": -0.2}}
    return theme.styled(go.Figure([sheet, dots]), height=520).update_layout(scene=scene, margin={"t": 0})


def _scene_axis(axis: Axis) -> dict[str, Any]:
    return {"title": axis_title(axis.dim), "type": "log" if axis.log else "linear"}
