"""A bus or a FIFO against time, and as histograms."""

import pandas as pd
import plotly.graph_objects as go

from wavescope_app.common import theme

HOW_TO_READ_BANDWIDTH = (
    "Means over stretches of time. A transfer counts as the bus's full width, even if some bytes are masked."
)
HOW_TO_READ_OUTSTANDING = "Requests that are accepted and not yet answered: the mean, and dotted the peak."
HOW_TO_READ_OCCUPANCY = "What has gone in, less what has come out: the mean, and dotted the peak."
_HEIGHT = 250
_THINNEST = 150  # bars across a histogram
_LEGEND = {"showlegend": True}


def series_figure(series: pd.DataFrame, y: str) -> go.Figure:
    figure = go.Figure()
    for measure, points in series.groupby("measure", sort=False):
        cycles = [*points["start_cycle"], *points["end_cycle"].tail(1)]
        name, colour = str(measure), _colour(str(measure))
        for column, dash in (("mean", "solid"), ("peak", "dot")):
            if points[column].notna().any():
                line = {"shape": "hv", "color": colour, "width": 1.5 if column == "mean" else 1, "dash": dash}
                values = [*points[column], *points[column].tail(1)]
                figure.add_scatter(
                    x=cycles, y=values, line=line, mode="lines", name=name, showlegend=column == "mean"
                )
    theme.styled(figure, x="time (cycles)", y=y, height=_HEIGHT).update_layout(_LEGEND)
    return figure.update_yaxes(rangemode="tozero")


def histogram_figure(bars: pd.DataFrame, x: str, y: str) -> go.Figure:
    figure = go.Figure()
    low, high = int(bars["value"].min()), int(bars["value"].max())
    width = max(0.8, (high - low) / _THINNEST) / bars["measure"].nunique()
    for measure, same in bars.groupby("measure", sort=False):
        counts = {"x": same["value"].tolist(), "y": same["count"].tolist(), "width": width}
        figure.add_bar(
            **counts, name=str(measure), marker={"color": _colour(str(measure)), "line": {"width": 0}}
        )
    theme.styled(figure, x=x, y=y, height=_HEIGHT).update_layout(_LEGEND, bargap=0.2)
    return figure.update_xaxes(dtick=1, range=[low - 1.5, high + 1.5]) if high - low < 16 else figure


def changes_figure(changes: pd.DataFrame) -> go.Figure:
    """Blue is better: more throughput, or less latency."""
    better = (changes["change_percent"] > 0) == (changes["measure"] == "throughput")
    colours = [theme.BETTER if each else theme.WORSE for each in better]
    figure = go.Figure(go.Bar(x=changes["change_percent"].tolist(), orientation="h", marker_color=colours))
    theme.styled(figure, x="change (%)", height=26 * len(changes) + 110)
    names = (f"{bus[-40:]} · {measure}" for bus, measure in changes[["bus", "measure"]].to_numpy(object))
    return theme.named_rows(figure, [theme.label(name) for name in names])


def _colour(measure: str) -> str:
    return (
        theme.VERMILION
        if measure == "stalled"
        else theme.GREEN
        if measure.startswith("write")
        else theme.BLUE
    )
