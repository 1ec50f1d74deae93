"""A profiler trace's time, and a workload's time against its tokens."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from wavescope.tuning.run.face import Plane, TokenCurve, duration
from wavescope_app.common import theme
from wavescope_app.landscape.figures import maps

BARS = 15
DOTS = 500
_NAME_CHARS = 64
_NAMING = ("operator", "inputs", "kernel", "module")
_WALL_COLOURS = (theme.BLUE, theme.GREEN, theme.PINK, theme.GREY)
_DOT_PX = 7, 34


def _names(rows: pd.DataFrame) -> list[str]:
    """A kernel's template arguments are left to the table."""
    parts = rows[[column for column in _NAMING if column in rows]].to_dict("records")
    texts = (
        "  ".join(
            str(text).partition("<")[0] if name == "kernel" else str(text) for name, text in row.items()
        )
        for row in parts
    )
    return [" ".join(text.replace("aten::", "").split()) or "(none)" for text in texts]


def _rows_of_bars(
    names: Sequence[str],
    parts: Mapping[str, tuple["pd.Series[float]", str | list[str]]],
    x: str,
    chars: int = _NAME_CHARS,
) -> go.Figure:
    hover = [theme.label(name) for name in names]
    bars = [
        go.Bar(
            x=time_us / 1e3,
            y=list(range(len(names))),
            orientation="h",
            name=part,
            marker={"color": colour},
            hovertext=hover,
            hovertemplate="%{hovertext}<br>%{x:,.3f} ms",
        )
        for part, (time_us, colour) in parts.items()
    ]
    layout = {"barmode": "stack", "showlegend": len(parts) > 1}
    figure = theme.styled(go.Figure(bars, layout), x=x, height=115 + 24 * len(names))
    figure.layout.legend.traceorder = "normal"
    return theme.named_rows(figure, [theme.fitted(name, chars) for name in names])


def time_bars(rows: pd.DataFrame) -> go.Figure:
    """Rows of a breakdown. Where idle SMs are known, their time is set apart."""
    rows = rows.head(BARS)
    if "idle_at_most_us" not in rows or rows["idle_at_most_us"].isna().all():
        column, what = ("time_us", "GPU") if "time_us" in rows else ("cpu_us", "CPU")
        return _rows_of_bars(_names(rows), {"time": (rows[column], theme.BLUE)}, f"{what} time (ms)")
    idle_us = rows["idle_at_most_us"].fillna(0)
    chased_us = rows.get("worth_chasing_us", idle_us).fillna(0)
    parts: dict[str, tuple[pd.Series[float], str | list[str]]] = {
        "SMs idle, at most": (chased_us, theme.ORANGE),
        "idle, but tiny or bound by memory": (idle_us - chased_us, theme.GREY),
        "SMs at work": (rows["time_us"] - idle_us, theme.BLUE),
    }
    drawn = {name: part for name, part in parts.items() if part[0].any()}
    return _rows_of_bars(_names(rows), drawn, "GPU time (ms)")


def change_bars(changes: pd.DataFrame) -> go.Figure:
    """Half as wide as the page, so names are shorter."""
    rows, colours = changes.head(BARS), {"won": theme.BETTER, "lost": theme.WORSE}
    bars = rows["change_us"], [colours.get(verdict, theme.GREY) for verdict in rows["verdict"]]
    return _rows_of_bars(_names(rows), {"change": bars}, "candidate less baseline (ms)", _NAME_CHARS * 2 // 3)


def wall_time(parts: Mapping[str, float]) -> go.Figure:
    total_us = sum(parts.values())
    bars = [
        go.Bar(
            x=[time_us / 1e3],
            y=[0],
            orientation="h",
            name=f"{name} {time_us / total_us:.0%}",
            marker={"color": colour},
            hovertemplate="%{x:,.3f} ms",
        )
        for (name, time_us), colour in zip(parts.items(), _WALL_COLOURS, strict=True)
    ]
    figure = theme.styled(go.Figure(bars, {"barmode": "stack"}), x="wall time on the GPU (ms)", height=140)
    return figure.update_layout(yaxis={"visible": False}, legend={"traceorder": "normal"})


def products_on(plane: Plane, rows: pd.DataFrame, k: int) -> go.Figure:
    """A dot's area grows with its time. Those of another k than the plane's are rings."""
    rows = rows.head(DOTS)
    smallest, largest = _DOT_PX
    sizes = np.maximum(largest * np.sqrt(rows["time_us"] / max(rows["time_us"].max(), 1e-9)), smallest)
    hover = [
        f"m={row['m']:,} n={row['n']:,} k={row['k']:,} batch={row['batch']:,}<br>"
        f"{row['calls']:,.0f} calls of {duration(row['measured_us'])}, measured<br>"
        f"{theme.label(row['pick'])}: {duration(row['pick_us'])}, predicted"
        for row in rows.to_dict("records")
    ]
    on_plane = (rows["k"] == k) & (rows["batch"] == 1)
    fill = np.where(on_plane, theme.VERMILION, theme.CLEAR).tolist()
    marker = {"size": sizes, "color": fill, "opacity": 1, "line": {"color": "white", "width": 1.5}}
    dots = go.Scatter(x=rows["m"], y=rows["n"], mode="markers", marker=marker, text=hover, showlegend=False)
    figure = maps.heatmap(plane).add_trace(dots.update(hovertemplate="%{text}<extra></extra>"))
    return figure.update_layout(height=460)


def token_steps(curve: TokenCurve) -> go.Figure:
    points, ends = curve.points, curve.serve_at
    hover = "%{x:,} tokens: %{y:,.3f} ms"
    time_ms, outside = points["predicted_us"] / 1e3, points["outside_timings"]
    lines = [("one pass", time_ms.mask(outside), "solid"), ("beyond the timed sizes", time_ms, "dot")]
    traces = [
        go.Scatter(x=points["tokens"], y=y, mode="lines", name=name, line={"color": theme.BLUE, "dash": dash})
        for name, y, dash in lines[: 1 + outside.any()]
    ]
    marks = go.Scatter(
        x=ends["tokens"], y=ends["predicted_us"] / 1e3, mode="markers+text", name="just under a step"
    )
    marks.update(text=[f"{tokens:,}" for tokens in ends["tokens"]], textposition="bottom right")
    traces.append(marks.update(marker={"color": theme.ORANGE, "size": 9}))
    figure = go.Figure([trace.update(hovertemplate=hover) for trace in traces])
    figure = theme.styled(figure, x="tokens in a pass", y="predicted latency (ms)", height=380)
    return figure.update_layout(yaxis={"rangemode": "tozero"}, showlegend=True)
