"""A Calyx program's designs as time against area, and one design's critical path."""

import pandas as pd
import plotly.graph_objects as go

from wavescope.calyx.run.face import RESOURCE_LABELS
from wavescope_app.common import theme

HOW_TO_READ_FRONT = (
    "Each point is a program that was placed and routed; lower left is better. "
    "Bars span the seeds. Those on the front are beaten by no other in both time and area."
)
HOW_TO_READ_PATH = "The slowest way from one register to the next, from the top down. It sets the clock."
_HOVER = "%{text}: %{y:.4g} µs<br>%{customdata[1]:,} cycles at %{customdata[2]:.1f} MHz<br>"
_HOVER += "%{customdata[3]:,} LUTs, %{customdata[4]:,} DSPs<extra></extra>"
_NAME_CHARACTERS = 32


def design_name(design: int, kept: bool) -> str:
    return (f"design {design}" if design else "original") + " (result)" * kept


def front_figure(
    designs: pd.DataFrame, resource: str = "luts", chosen: int | None = None, max_luts: int | None = None
) -> go.Figure:
    designs = designs.dropna(subset="time_us").sort_values(resource)
    front, within = designs["on_front"].astype(bool), designs["within_limits"].astype(bool)
    figure = go.Figure(layout={"showlegend": True})
    kinds = (
        ("on the front", front & within, theme.BLUE, "circle"),
        ("beaten", ~front & within, theme.GREY, "circle"),
        ("outside your limits", ~within, theme.WORSE, "x"),
    )
    for name, members, colour, symbol in kinds:
        if len(rows := designs[members]):
            figure.add_trace(_points(rows, resource, name, {"color": colour, "symbol": symbol, "size": 12}))
    steps = designs[front & (designs["time_us"] == designs["time_us"].where(front).cummin())]
    quiet = {"hoverinfo": "skip", "showlegend": False}
    line = {"shape": "hv", "color": theme.BLUE, "width": 1, "dash": "dot"}
    figure.add_scatter(x=steps[resource], y=steps["time_us"], mode="lines", line=line, **quiet)
    ringed = designs[designs["design"] == chosen]
    ring = {"symbol": "circle-open", "size": 19, "color": theme.ORANGE, "line": {"width": 2}}
    figure.add_scatter(x=ringed[resource], y=ringed["time_us"], mode="markers", marker=ring, **quiet)
    if max_luts and resource == "luts":
        figure.add_vline(max_luts, line={"color": theme.WORSE, "width": 1, "dash": "dash"})
    theme.styled(figure, x=f"area ({RESOURCE_LABELS[resource]})", y="time (µs)", height=340)
    return figure.update_yaxes(rangemode="tozero")


def _points(rows: pd.DataFrame, resource: str, name: str, marker: dict[str, object]) -> go.Scatter:
    spread = {
        "array": rows["cycles"] / rows["lowest_mhz"] - rows["time_us"],
        "arrayminus": rows["time_us"] - rows["cycles"] / rows["highest_mhz"],
    }
    return go.Scatter(
        x=rows[resource],
        y=rows["time_us"],
        name=name,
        mode="markers+text",
        text=[design_name(*row) for row in rows[["design", "kept"]].itertuples(index=False)],
        textposition=["bottom center" if front else "top center" for front in rows["on_front"]],
        cliponaxis=False,
        marker=marker,
        error_y={**spread, "thickness": 1},
        customdata=rows[["design", "cycles", "mhz", "luts", "dsps"]].to_numpy(float).tolist(),
        hovertemplate=_HOVER,
    )


def path_figure(steps: pd.DataFrame) -> go.Figure:
    ends = (steps["leading_ns"] + steps["own_ns"]).cumsum()
    figure = go.Figure(layout={"barmode": "overlay", "legend": {"traceorder": "normal"}})
    parts = (
        ("wires, guards and multiplexers", "leading_ns", ends - steps["own_ns"], theme.GREY),
        ("in the cell", "own_ns", ends, theme.BLUE),
    )
    for name, column, until, colour in parts:
        figure.add_bar(
            y=list(range(len(steps))),
            x=steps[column],
            base=until - steps[column],
            name=name,
            orientation="h",
            marker_color=colour,
            customdata=steps[column],
            hovertemplate="%{customdata:.2f} ns",
        )
    theme.styled(figure, x="time from the clock edge (ns)", height=max(200, 110 + 34 * len(steps)))
    return theme.named_rows(figure, [theme.fitted(cell, _NAME_CHARACTERS) for cell in steps["cell"]])
