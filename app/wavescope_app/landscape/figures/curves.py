"""Configs along one size, held-out accuracy, and timings that have no fit."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from wavescope.tuning.run.face import Axis, with_a_choice
from wavescope_app.common import theme
from wavescope_app.landscape.figures.maps import LEGEND_CHARS, WAVE_EDGES, axis_title, legend_name

BARS = 16
SHAPE_BARS = 12
POINTS = 3000  # each is an SVG element
_DOTTED: dict[str, object] = {"color": theme.GREY, "dash": "dot"}


def _along(axis: Axis, y: str, traces: list[go.Scatter]) -> go.Figure:
    figure = theme.styled(go.Figure(traces), x=axis_title(axis.dim), y=y, height=380)
    return figure.update_layout(
        xaxis=theme.scale(axis.log, axis.low, axis.high),
        yaxis={"type": "log" if axis.log else "linear", "minorloglabels": "complete", "rangemode": "tozero"},
        showlegend=True,
    )


def _curve(curve: pd.DataFrame, dots: pd.DataFrame, colour: str, stepped: bool) -> list[go.Scatter]:
    name = legend_name(curve["label"].iloc[0])
    hover = "%{x:,}: %{y:,.1f} µs "
    line = go.Scatter(
        x=curve["size"], y=curve["predicted_us"], mode="lines", hovertemplate=hover + "predicted"
    )
    line.update(line={"color": colour, "shape": "vh" if stepped else "linear"})
    points = go.Scatter(x=dots["size_0"], y=dots["latency_us"], mode="markers", hovertemplate=hover + "timed")
    points.update(
        marker={"color": colour, "size": 9, "line": {"color": "black", "width": 1}}, showlegend=False
    )
    return [trace.update(name=name, legendgroup=name) for trace in (line, points)]


def staircase(curves: pd.DataFrame, timed: pd.DataFrame, axis: Axis, colours: Mapping[str, str]) -> go.Figure:
    """Predicted lines with timed points on them. Dotted rules end the first config's waves."""
    traces = []
    timed = timed[timed["size_0"].between(axis.low, axis.high)]
    for label, curve in curves.groupby("label", sort=False):
        traces += _curve(
            curve, timed[timed["label"] == label], colours.get(str(label), theme.GREY), not axis.log
        )
    figure = _along(axis, "latency (µs)", traces)
    tiled = curves.dropna(subset="waves")
    first = tiled[tiled["config"] == tiled["config"].iloc[0]] if len(tiled) else tiled
    ends = first[(first["waves"].diff(-1) < 0) & (first["waves"] <= WAVE_EDGES)]["size"]
    rule = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": _DOTTED | {"width": 1}}
    return figure.update_layout(shapes=[rule | {"x0": size, "x1": size} for size in ends])


def waves(curves: pd.DataFrame, axis: Axis, colours: Mapping[str, str]) -> go.Figure:
    traces = [
        go.Scatter(
            x=curve["size"],
            y=curve["waves"],
            name=legend_name(str(label)),
            mode="lines",
            line={"color": colours.get(str(label), theme.GREY), "shape": "vh"},
        )
        for label, curve in curves.dropna(subset="waves").groupby("label", sort=False)
    ]
    return _along(axis, "waves", traces)


def pick_quality(holdout: pd.DataFrame) -> go.Figure:
    rows = with_a_choice(holdout)
    traces = []
    for name, column, colour in (
        ("our pick", "picked_us", theme.CANDIDATE),
        ("the best single config", "single_us", theme.BASELINE),
    ):
        ratio = 100 * np.sort((rows["best_us"] / rows[column]).to_numpy())
        share = 100 * np.arange(1, len(ratio) + 1) / max(len(ratio), 1)
        step = max(len(ratio) // POINTS, 1)
        traces.append(go.Scatter(x=share[::step], y=ratio[::step], name=name, line={"color": colour}))
    return theme.styled(
        go.Figure(traces), x="unseen shapes, worst first (%)", y="share of the best config's speed (%)"
    )


def prediction_scatter(holdout: pd.DataFrame) -> go.Figure:
    rows = holdout.iloc[:: max(len(holdout) // POINTS, 1)]
    text = [theme.label(shape) for shape in rows["shape"]]
    ends = [rows["picked_us"].min(), rows["picked_us"].max()]
    exact = go.Scatter(x=ends, y=ends, mode="lines", line=_DOTTED, hoverinfo="skip")
    dots = go.Scatter(x=rows["picked_us"], y=rows["predicted_us"], text=text, mode="markers")
    dots.update(marker={"color": theme.CANDIDATE, "size": 5, "opacity": 0.7})
    dots.update(hovertemplate="%{text}<br>%{x:,.1f} µs timed, %{y:,.1f} µs predicted<extra></extra>")
    figure = theme.styled(go.Figure([exact, dots]), x="timed latency of the pick (µs)", y="predicted (µs)")
    return figure.update_layout(
        showlegend=False, xaxis=theme.scale(True, *ends), yaxis=theme.scale(True, *ends)
    )


def fastest_configs(trials: pd.DataFrame, colours: Mapping[str, str]) -> go.Figure:
    """One shape's quickest configs. `trials` has `config` labels, `latency_us`, `spread` and `status`."""
    rows = trials[trials["status"] == "ok"].nsmallest(BARS, "latency_us")
    half_spread = (rows["spread"].astype(float) * rows["latency_us"] / 2).fillna(0)
    bars = go.Bar(
        x=rows["latency_us"],
        y=list(range(len(rows))),
        orientation="h",
        error_x={"array": half_spread, "color": theme.GREY, "thickness": 1.5},
        marker={
            "color": [colours.get(label, theme.GREY if colours else theme.BLUE) for label in rows["config"]]
        },
        hovertext=[theme.label(label) for label in rows["config"]],
        hovertemplate="%{hovertext}<br>%{x:,.2f} µs<extra></extra>",
    )
    figure = theme.styled(go.Figure(bars), x="timed latency (µs)", height=120 + 20 * len(rows))
    figure.layout.xaxis.range = [0, 1.25 * rows["latency_us"].max()]  # one wild whisker would squash them
    # Names too long to show lose what they all share, which says nothing about their order.
    long = len(rows) > 1 and rows["config"].str.len().max() > LEGEND_CHARS
    shared = set.intersection(*(set(label.split()) for label in rows["config"])) if long else set()
    names = [
        theme.label(" ".join(w for w in label.split() if w not in shared)[:110]) for label in rows["config"]
    ]
    return theme.named_rows(figure, names)


def workload_bars(rows: pd.DataFrame, source: str = "predicted") -> go.Figure:
    """The shapes that take longest in all, under today's config and under the picks."""
    rows = rows.assign(total=rows["weight"] * rows["current_us"]).nlargest(SHAPE_BARS, "total")
    names = [theme.label(name or shape) for name, shape in zip(rows["name"], rows["shape"], strict=True)]
    bars = [
        go.Bar(
            x=rows["weight"] * rows[column] / 1e3,
            y=list(range(len(rows))),
            orientation="h",
            name=name,
            marker={"color": colour},
            hovertext=[theme.label(label) for label in rows[column.removesuffix("_us")]],
            hovertemplate="%{hovertext}<br>%{x:,.3f} ms",
        )
        for name, column, colour in (
            ("the current config", "current_us", theme.BASELINE),
            ("our pick", "pick_us", theme.CANDIDATE),
        )
    ]
    figure = theme.styled(go.Figure(bars), x=f"{source} time of all calls (ms)", height=130 + 24 * len(rows))
    return theme.named_rows(figure, names)


def token_gains(rows: pd.DataFrame) -> go.Figure:
    """A MoE file's speed-up at each token count. Bars start at 1, where nothing changes."""
    bars = go.Bar(
        x=[f"{tokens:,}" for tokens in rows["tokens"]],
        y=rows["speed_up"] - 1,
        base=1,
        marker={"color": theme.CANDIDATE},
        hovertext=[
            theme.label(f"{row['config']}: {row['speed_up']:.2f}×") for row in rows.to_dict("records")
        ],
        hoverinfo="x+text",
    )
    figure = theme.styled(go.Figure(bars), x="tokens in a batch", y="speed-up (×)", height=320)
    return figure.update_layout(xaxis={"type": "category"})
