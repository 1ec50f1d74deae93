"""Lanes of activity against cycles."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import NDArray

from wavescope.cycles.run.face import CLASS_LABELS, Timeline, Window
from wavescope_app.common import theme
from wavescope_app.cycles.figures.names import spoken

HOW_TO_READ = (
    "A bar shows when something is active. Where bars would be too thin, one stands for several cycles: the "
    "taller, the busier, in the colour of what runs the most."
)
KIND_COLOURS = {
    "instance": theme.VERMILION,
    "module": theme.GREEN,
    "block": theme.ORANGE,
    "control": theme.ORANGE,
    "primitive": theme.GREEN,
    "signal": theme.SKY,
    "register": theme.GREY,
    "work": theme.BLUE,
    "fsm": theme.ORANGE,
    "par": theme.PINK,
    "fsm+par": theme.VERMILION,
    "padding": theme.GREY,
    "reset": theme.GREY,
    "transfer": theme.BLUE,
    "stall": theme.VERMILION,
}
_LEGEND = {
    "transfer": "data passed",
    "stall": "stalled: offered, and not taken",
    "module": "signals change",
    "reset": "in reset",
    **CLASS_LABELS,
}
_NAMED_COLOURS = [colour for colour in theme.PALETTE if colour not in (theme.VERMILION, theme.ORANGE)]
_LANE_PX, _PLOT_PX = 20, 850  # the figure cannot know its real width
_CHARACTER_PX = 6
_THIN_PX = 3 * _CHARACTER_PX  # no label fits
_MIN_HEIGHT, _MAX_HEIGHT = 0.08, 0.8  # as shares, so that a nearly idle bin shows and lanes stay apart
_LABEL_CHARACTERS = 44
_BAR = {
    "orientation": "h",
    "textposition": "inside",
    "insidetextanchor": "middle",
    "textangle": 0,
    "textfont": {"size": 11},
    "hoverinfo": "text",
    "showlegend": False,
}
_Bars = dict[str, NDArray[Any]]


def bar_colours(rows: Iterable[object], kinds: Sequence[str], labels: Sequence[str]) -> list[str]:
    """For bars in order along each row. A group or a state has a colour by its name, in every window and
    run, unless a neighbour has taken it: the two would look like one."""
    neighbours: dict[str, set[str]] = {label: set() for label in sorted(labels)}
    for (row, label), (next_row, following) in pairwise(zip(rows, labels, strict=True)):
        if row == next_row and label != following:
            neighbours[label].add(following)
            neighbours[following].add(label)
    places: dict[str, int] = {}
    for label, near in neighbours.items():
        own, taken = zlib.crc32(label.encode()), {places.get(other) for other in near}
        wanted = [(own + step) % len(_NAMED_COLOURS) for step in range(len(_NAMED_COLOURS))]
        places[label] = next((place for place in wanted if place not in taken), wanted[0])
    return [
        KIND_COLOURS.get(kind) or _NAMED_COLOURS[places[label]]
        for kind, label in zip(kinds, labels, strict=True)
    ]


def timeline_figure(
    timelines: Mapping[str, Timeline], cycle: int | None = None, unit: str = "cycle", *, fixed: bool = False
) -> go.Figure:
    """One timeline, or several by title, one under another on the same window. `cycle` is marked.

    In a `fixed` figure, which Plotly cannot zoom, bars too thin for a label share one shape a colour.
    """
    names = list[str]()
    parts = []
    for title, timeline in timelines.items():
        names += [f"<b>{theme.label(_short(title))}</b>"] if len(timelines) > 1 else []
        rows = {lane: len(names) + place for place, lane in enumerate(timeline.lanes["lane"])}
        titles = dict(zip(timeline.lanes["lane"], _lane_names(timeline.lanes), strict=True))
        names += [theme.label(_short(name)) for name in titles.values()]
        lane = timeline.shapes["lane"]
        parts.append(timeline.shapes.assign(row=lane.map(rows), title=lane.map(titles)))
    window = next(iter(timelines.values())).window
    shapes = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    figure = _bars(shapes.sort_values(["row", "start_cycle"]), window, unit, _THIN_PX if fixed else 0)
    keys = [kind for kind in _LEGEND if kind in set(shapes["kind"])]
    for kind in keys:
        swatch = {"color": KIND_COLOURS[kind], "symbol": "square", "size": 10}
        figure.add_scatter(x=[None], y=[None], mode="markers", marker=swatch, name=_LEGEND[kind])
    if cycle is not None and window.start_cycle <= cycle < window.end_cycle:
        band = {"fillcolor": "rgba(128,128,128,0.2)", "line": {"color": theme.GREY, "width": 1}}
        figure.add_shape(type="rect", x0=cycle, x1=cycle + 1, y0=0, y1=1, yref="paper", **band)
    top = 52 if keys else 26  # the axis is there, since the foot of a long timeline is out of sight
    theme.styled(figure, height=_LANE_PX * len(names) + top + 10, t=top)
    return theme.named_rows(figure, names).update_layout(
        barmode="overlay",
        showlegend=bool(keys),
        legend={"yref": "container", "y": 1, "yanchor": "top", "itemclick": False, "itemdoubleclick": False},
        hovermode="closest",
        hoverdistance=_THIN_PX // 2 + 2,
        dragmode=False if fixed else "zoom",
        xaxis=_time_axis(window, unit) | {"fixedrange": fixed},
        yaxis={"fixedrange": True, "showgrid": False, "zeroline": False},
    )


def _time_axis(window: Window, unit: str) -> dict[str, Any]:
    few = window.end_cycle - window.start_cycle <= 20  # Plotly would then put ticks between cycles
    ticks: dict[str, Any] = {"dtick": 1 if few else None, "tickformat": ",d", "tickprefix": f"{unit} "}
    ticks["showtickprefix"] = "first"
    return ticks | {"range": [window.start_cycle, window.end_cycle], "side": "top", "showgrid": True}


def _lane_names(lanes: pd.DataFrame) -> list[str]:
    pairs = lanes[["section", "lane_label"]].to_numpy(object)
    return [" · ".join(filter(None, (section, spoken(label)))) for section, label in pairs]


def _short(name: str) -> str:
    return name if len(name) <= _LABEL_CHARACTERS else "…" + name[1 - _LABEL_CHARACTERS :]


def _bars(shapes: pd.DataFrame, window: Window, unit: str, thin_px: float) -> go.Figure:
    """Grouped by colour, which the browser draws much faster than a colour for each bar."""
    edges = shapes[["start_cycle", "end_cycle"]].to_numpy(float)
    starts, ends = edges.clip(window.start_cycle, window.end_cycle).T
    cycles_per_px = (window.end_cycle - window.start_cycle) / _PLOT_PX
    width_px = (ends - starts) / cycles_per_px
    room = width_px // _CHARACTER_PX * (shapes["mix"] == "")
    columns = [shapes[name].tolist() for name in ("title", "label", "mix", "start_cycle", "end_cycle")]
    words = {text: spoken(text) for text in set(columns[1])}
    columns[1] = [words[text] for text in columns[1]]
    values = {
        "base": starts,
        "x": ends - starts,
        "y": shapes["row"].to_numpy(float),
        "width": (_MAX_HEIGHT * shapes["busy"].to_numpy(float).clip(_MIN_HEIGHT)).round(3),
        "text": theme.texts(map(theme.fitted, columns[1], room.astype(int).tolist())),
        "hovertext": theme.texts(map(partial(_hover, unit), *columns)),
    }
    colours = np.array(bar_colours(shapes["row"].tolist(), shapes["kind"].tolist(), columns[1]))
    thin = width_px < thin_px

    def by_colour(chosen: NDArray[np.bool_]) -> Iterator[tuple[_Bars, str]]:
        for colour in np.unique(colours[chosen]).tolist():
            yield {name: array[chosen & (colours == colour)] for name, array in values.items()}, colour

    traces = [go.Bar(bars | _BAR, marker={"color": c, "line": {"width": 0}}) for bars, c in by_colour(~thin)]
    middles = {"x": (starts + ends)[thin] / 2, "y": values["y"][thin], "hovertext": values["hovertext"][thin]}
    hovers = go.Scatter(middles, mode="none", hoverinfo="text", showlegend=False)
    outlines = [_outlines(bars, colour, cycles_per_px) for bars, colour in by_colour(thin)]
    return go.Figure([*traces, hovers], {"shapes": outlines})


def _outlines(bars: _Bars, colour: str, cycles_per_px: float) -> dict[str, Any]:
    """Like Plotly's own bars, none is under a pixel wide."""
    left, top = bars["base"], bars["y"] - bars["width"] / 2
    corners = np.column_stack([left, top, left + bars["x"].clip(cycles_per_px), top + bars["width"]]).tolist()
    path = "".join(f"M{x0:.0f},{y0:.2f}H{x1:.1f}V{y1:.2f}H{x0:.0f}Z" for x0, y0, x1, y1 in corners)
    return {"type": "path", "path": path, "fillcolor": colour, "fillrule": "nonzero", "line": {"width": 0}}


def _hover(unit: str, lane: str, label: str, mix: str, start: int, end: int) -> str:
    when = f"{unit} {start:,}" if end - start == 1 else f"{unit}s {start:,} to {end - 1:,} ({end - start:,})"
    what = theme.label(mix).replace("\n", "<br>") if mix else f"<b>{theme.label(label)}</b>"
    return f"{what}<br>{when}<br>{theme.label(lane)}"
