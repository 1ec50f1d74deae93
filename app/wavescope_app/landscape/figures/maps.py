"""Latency, winners and ratios over a plane of shapes."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import NDArray

from wavescope.tuning.run.face import Axis, Cells, HeadToHead, Plane, duration
from wavescope_app.common import theme

WAVE_EDGES = 12  # later ones would hide the cells
LOG_WAVE_EDGES = 4  # later ones crowd together on log axes
HEIGHT = 380
LEGEND_CHARS = 46
LEGEND_ROWS = 12
_KEY = {"symbol": "square", "size": 11}
_BAR_PX = 105
_FULL_LEAD = 0.5  # a larger lead gets no deeper colour
_UNITS = {"m": "rows", "n": "columns", "batch": "problems", "seq_q": "tokens", "seq_kv": "tokens"}
_UNITS |= {"heads": "heads", "kv_heads": "heads", "experts": "experts", "topk": "experts a token"}
_SAME = "rgba(140,140,140,0.25)"
_BELOW = {"orientation": "h", "yanchor": "top", "y": -0.2, "x": 0, "font": {"size": 11}}


def axis_title(dim: str) -> str:
    return theme.label(f"{dim} ({_UNITS.get(dim, 'elements')})")


def legend_name(label: str) -> str:
    """Kernel names run to a hundred characters, and differ at both ends."""
    half = LEGEND_CHARS // 2
    return theme.label(label if len(label) <= LEGEND_CHARS else f"{label[:half]}…{label[-half:]}")


def _edges(sizes: NDArray[np.float64], log: bool) -> NDArray[np.float64]:
    """A cell ends at its own size on a linear axis, since that is where a tile fills."""
    if len(sizes) == 1:
        return np.array([sizes[0] / 2, sizes[0] * 1.5])
    if not log:
        return np.concatenate([[max(2 * sizes[0] - sizes[1], 0)], sizes])
    middles = np.sqrt(sizes[1:] * sizes[:-1])
    return np.concatenate([[sizes[0] ** 2 / middles[0]], middles, [sizes[-1] ** 2 / middles[-1]]])


def _frame(plane: Cells, figure: go.Figure, right_px: int = _BAR_PX) -> go.Figure:
    theme.styled(
        figure, x=axis_title(plane.x.dim), y=axis_title(plane.y.dim), height=HEIGHT, t=26, r=right_px
    )
    for axes, axis, sizes in (
        (figure.select_xaxes(), plane.x, plane.xs),
        (figure.select_yaxes(), plane.y, plane.ys),
    ):
        ends = _edges(sizes, axis.log)[[0, -1]]
        for each in axes:
            each.update(theme.scale(axis.log, *ends), showgrid=False)
            each.range = np.log10(ends) if axis.log else ends
    return figure


def _cells(plane: Cells, z: Any, notes: Any, **options: Any) -> go.Heatmap:
    """`customdata` holds each cell's sizes, which a click reports."""
    where = f"{theme.label(plane.x.dim)}=%{{customdata[0]:,}} {theme.label(plane.y.dim)}=%{{customdata[1]:,}}"
    return go.Heatmap(
        x=_edges(plane.xs, plane.x.log),
        y=_edges(plane.ys, plane.y.log),
        z=np.round(z, 4),
        customdata=np.stack(np.meshgrid(plane.xs, plane.ys), axis=-1).astype(int),
        text=np.reshape(notes, (len(plane.ys), len(plane.xs))),
        hovertemplate=where + "<br>%{text}<extra></extra>",
        **options,
    )


def wave_steps(plane: Plane) -> list[tuple[int, int, int, int]]:
    """Row and column of both cells wherever the reference's wave count changes between neighbours."""
    found = []
    waves = plane.reference_waves
    last = LOG_WAVE_EDGES if plane.x.log else WAVE_EDGES
    for down, right in ((0, 1), (1, 0)):
        here, there = waves[: len(plane.ys) - down, : len(plane.xs) - right], waves[down:, right:]
        rows, columns = np.nonzero((np.abs(there - here) > 0) & (here <= last))
        found += [(int(r), int(c), int(r) + down, int(c) + right) for r, c in zip(rows, columns, strict=True)]
    return found


def _wave_lines(plane: Plane, suffix: str = "") -> list[dict[str, Any]]:
    """One shape: in a trace, each stroke would be an element of its own."""
    xs, ys = _edges(plane.xs, plane.x.log), _edges(plane.ys, plane.y.log)
    path = "".join(
        f"M{xs[c2]:.2f},{ys[r]:.2f}V{ys[r + 1]:.2f}"
        if r == r2
        else f"M{xs[c]:.2f},{ys[r2]:.2f}H{xs[c + 1]:.2f}"
        for r, c, r2, c2 in wave_steps(plane)
    )
    on = {"xref": f"x{suffix}", "yref": f"y{suffix}"}
    return [{"type": "path", "path": path, "line": {"color": "white", "width": 1}} | on] if path else []


def notes(plane: Plane) -> NDArray[np.object_]:
    """What a hover says of each cell."""
    names = {index: theme.label(label) for index, label in plane.labels.items()}
    cells = zip(
        *(a.ravel().tolist() for a in (plane.config, plane.latency_us, plane.waves, plane.outside)),
        strict=True,
    )
    return theme.texts(
        f"{names[config]}<br>{us:,.1f} µs predicted{'' if math.isnan(waves) else f', wave {waves:,.0f}'}"
        f"{'<br>outside the timed sizes' if outside else ''}"
        for config, us, waves, outside in cells
    )


def _marks(timed: pd.DataFrame | None, chosen: Sequence[int]) -> list[go.Scatter]:
    marks = []
    if timed is not None and len(timed):
        dots = timed.drop_duplicates(["size_0", "size_1"])
        style = {"size": 6, "color": "white", "line": {"color": "black", "width": 1}}
        marks.append(go.Scatter(x=dots["size_0"], y=dots["size_1"], marker=style))
    if chosen:
        style = {"size": 14, "symbol": "x", "color": "black", "line": {"color": "white", "width": 1.5}}
        marks.append(go.Scatter(x=[chosen[0]], y=[chosen[1]], marker=style))
    return [mark.update(mode="markers", hoverinfo="skip", showlegend=False) for mark in marks]


def log_bar(low: float, high: float) -> dict[str, Any]:
    ticks = np.geomspace(low, high, 6)
    texts = [re.sub(r"\.?0* ", " ", duration(float(f"{tick:.2g}"))) for tick in ticks]
    return _colour_bar(np.log10(ticks), texts, title="latency")


def _colour_bar(ticks: Any, texts: list[str], **options: str) -> dict[str, Any]:
    return {**theme.COLOUR_BAR, "tickvals": ticks, "ticktext": texts, **options}


def _latency_cells(plane: Plane, low_us: float, high_us: float) -> go.Heatmap:
    scale = {"colorscale": theme.SEQUENTIAL, "zmin": np.log10(low_us), "zmax": np.log10(high_us)}
    bar = log_bar(low_us, high_us)
    return _cells(plane, np.log10(plane.latency_us), notes(plane), colorbar=bar, **scale)


def heatmap(plane: Plane, timed: pd.DataFrame | None = None, chosen: Sequence[int] = ()) -> go.Figure:
    cells = _latency_cells(plane, plane.latency_us.min(), plane.latency_us.max())
    return _frame(plane, go.Figure([cells, *_marks(timed, chosen)], {"shapes": _wave_lines(plane)}))


def side_by_side(baseline: Plane, candidate: Plane, devices: Sequence[str]) -> go.Figure:
    both = np.stack([baseline.latency_us, candidate.latency_us])
    traces = []
    layout: dict[str, Any] = {"annotations": [], "shapes": []}
    for role, plane, device, suffix, domain in (
        ("Baseline", baseline, devices[0], "", (0, 0.45)),
        ("Candidate", candidate, devices[1], "2", (0.55, 1)),
    ):
        cells = _latency_cells(plane, both.min(), both.max()).update(showscale=bool(suffix))
        x, y = f"x{suffix}", f"y{suffix}"
        traces.append(cells.update(xaxis=x, yaxis=y))
        layout["shapes"] += _wave_lines(plane, suffix)
        layout |= {f"xaxis{suffix}": {"domain": domain, "anchor": y}, f"yaxis{suffix}": {"anchor": x}}
        above = {"xref": f"{x} domain", "x": 0.5, "yref": "paper", "y": 1, "yanchor": "bottom"}
        layout["annotations"].append(above | {"text": theme.label(f"{role}: {device}"), "showarrow": False})
    return _frame(candidate, go.Figure(traces, layout))


def winners(plane: Plane, colours: Mapping[str, str], chosen: Sequence[int] = ()) -> go.Figure:
    order = {index: place for place, index in enumerate(plane.labels)}
    shades = [colours.get(label, theme.GREY) for label in plane.labels.values()]
    scale = [[(place + end) / len(order), shade] for place, shade in enumerate(shades) for end in (0, 1)]
    z = np.vectorize(order.get)(plane.config)
    cells = _cells(
        plane, z, notes(plane), colorscale=scale, zmin=-0.5, zmax=len(order) - 0.5, showscale=False
    )
    keys = _keys(dict(zip(map(legend_name, plane.labels.values()), shades[:LEGEND_ROWS], strict=False)))
    legend = {"orientation": "v", "x": 1.01, "y": 1, "yanchor": "top", "font": {"size": 11}}
    longest = max(map(len, plane.labels.values()))
    wide = longest > 26
    figure = _frame(plane, go.Figure([cells, *keys, *_marks(None, chosen)]), 25 if wide else 70 + 6 * longest)
    return figure.update_layout(
        legend=(_BELOW if wide else legend) | {"itemclick": False, "itemdoubleclick": False}, showlegend=True
    )


def head_to_head(
    race: HeadToHead, axes: Sequence[Axis], colours: Mapping[str, str], chosen: Sequence[int] = ()
) -> go.Figure:
    """Each cell has its winner's colour, deeper for a larger lead. The scale has a band a config."""
    cells, bands = Cells.of(*axes), len(race.labels) + 1
    scale = [[0, _SAME], [1 / bands, _SAME]]
    for band, label in enumerate(race.labels, 1):
        colour = colours[label]
        scale += [[band / bands, theme.mixed(colour, theme.WHITE, 0.35)], [(band + 1) / bands, colour]]
    depth = np.clip(race.lead / _FULL_LEAD, 0.02, 0.98)
    z = (race.winner + 1 + depth).reshape(len(cells.ys), len(cells.xs))
    text = theme.texts(map(partial(_race_note, race, list(map(theme.label, race.labels))), range(z.size)))
    heat = _cells(cells, z, text, colorscale=scale, zmin=0, zmax=bands, showscale=False)
    keys = {legend_name(label): colours[label] for label in race.labels}
    keys |= {"no clear winner": _SAME} if (race.winner < 0).any() else {}
    figure = go.Figure([heat, _leads(race, axes, z.shape), *_keys(keys), *_marks(None, chosen)])
    legend = {"itemclick": False, "itemdoubleclick": False, "font": {"size": 11}}
    return _frame(cells, figure, 15).update_layout(legend=legend, showlegend=True, margin_t=34)


def _race_note(race: HeadToHead, names: Sequence[str], cell: int) -> str:
    times = race.latency_us[cell].tolist()
    best = min(times)
    lines = [
        f"{name}: {us:,.1f} µs{f' (+{us / best - 1:.0%})' * (us > best)}"
        for us, name in sorted(zip(times, names, strict=True))
        if us < math.inf
    ]
    doubt = "the first was never timed at such sizes" if race.untried[cell] else "too close to call"
    return "<br>".join(lines + [doubt] * bool(race.untried[cell] or race.tied[cell]))


def _leads(race: HeadToHead, axes: Sequence[Axis], size: tuple[int, ...]) -> go.Scatter:
    """The lead in figures, on a sparse grid of cells."""
    rows, columns = (
        np.unique((np.arange(count) + 0.5) * n // count) for count, n in zip((6, 9), size, strict=True)
    )
    cells = (rows[:, None] * size[1] + columns).astype(int).ravel()
    winner = race.winner
    left, right = (winner.take(cells + side, mode="clip") for side in (-1, 1))
    inside = (winner[cells] == left) & (left == right)  # a figure on a border could be read as either side's
    cells = cells[inside & (winner[cells] >= 0) & np.isfinite(race.lead[cells])]
    x, y = (
        sizes[cells] - (0 if axis.log else np.diff(np.unique(sizes)).min(initial=sizes[0]) / 2)
        for axis, sizes in zip(axes, race.sizes.values(), strict=True)
    )
    text = [f"{lead:.0%}" for lead in race.lead[cells]]
    font = {"color": "black", "size": 12}
    return go.Scatter(x=x, y=y, text=text, mode="text", textfont=font, hoverinfo="skip", showlegend=False)


def _keys(colours: Mapping[str, str]) -> list[go.Scatter]:
    return [
        go.Scatter(x=[None], y=[None], mode="markers", name=name, marker=_KEY | {"color": colour})
        for name, colour in colours.items()
    ]


def ratio_map(baseline: Plane, candidate: Plane, noise: float) -> go.Figure:
    """Candidate over baseline. Differences inside the noise are drawn as none."""
    ratio = candidate.latency_us / baseline.latency_us
    quiet = np.abs(ratio - 1) <= noise
    reach = max(float(np.abs(np.log10(ratio)).max()), np.log10(1.1))
    ticks = np.linspace(-reach, reach, 5)
    bar = _colour_bar(ticks, [f"{float(f'{10**tick:.3g}'):,g}×" for tick in ticks], title="latency")
    sides = baseline.latency_us, _names(baseline), candidate.latency_us, _names(candidate)
    text = theme.texts(
        f"{r:.2f}×{' (within noise)' * q}<br>baseline: {a:,.1f} µs, {was}<br>candidate: {b:,.1f} µs, {now}"
        for r, q, a, was, b, now in zip(
            *(each.ravel().tolist() for each in (ratio, quiet, *sides)), strict=True
        )
    )
    scale = {"colorscale": theme.DIVERGING, "zmin": -reach, "zmax": reach, "colorbar": bar}
    return _frame(candidate, go.Figure(_cells(candidate, np.where(quiet, 0, np.log10(ratio)), text, **scale)))


def _names(plane: Plane) -> Any:
    labels = {index: theme.label(name) for index, name in plane.labels.items()}
    return np.vectorize(labels.get, otypes=[object])(plane.config)


def changed_winners(baseline: Plane, candidate: Plane) -> go.Figure:
    was, now = _names(baseline), _names(candidate)
    scale = [[0, _SAME], [0.5, _SAME], [0.5, theme.PINK], [1, theme.PINK]]
    bar = _colour_bar([0.25, 0.75], ["same", "changed"])
    text = "was " + was + "<br>now " + now
    cells = _cells(candidate, (was != now).astype(int), text, colorscale=scale, zmin=0, zmax=1, colorbar=bar)
    return _frame(candidate, go.Figure(cells), 100)
