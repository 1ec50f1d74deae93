"""Figures of the whole model: its front, and the precision of each layer under one plan."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from wavescope.variants.run.face import precision_words
from wavescope_app.common import theme
from wavescope_app.common.theme import label, styled
from wavescope_app.variants.figures.search import ring, staircase

AXES = {"latency_ms": "latency (ms)", "error": "error of the output", "weight_mb": "memory for weights (MB)"}
FRONT_HELP = "Each point is a plan for the whole model. Lower left is better."
LAYERS_HELP = "Each stripe is a layer, in the order in which the model runs them."
# A storage keeps its hue whatever the activations, so that memory can be read at a glance.
_HUES = {
    "int8": (theme.ORANGE, theme.VERMILION, theme.YELLOW, "#EE8866", "#A33B63", "#999933", theme.PINK),
    "int16": (theme.GREEN,),
    "bf16": (theme.BLUE, theme.SKY),
}


def _plans(rows: pd.DataFrame, x: str, y: str, name: str, **marker: Any) -> go.Scatter:
    notes = (
        f"{row['latency_ms']:,.3g} ms<br>error {row['error']:.2g}<br>{row['weight_mb']:,.0f} MB"
        for row in rows.to_dict("records")
    )
    return go.Scatter(
        x=rows[x].to_numpy(),
        y=rows[y].to_numpy(),
        name=name,
        mode="markers",
        marker=marker,
        customdata=rows[["point"]].to_numpy(int),
        text=theme.texts(notes),
        hovertemplate=f"{name}<br>%{{text}}<extra></extra>",
        unselected={"marker": {"opacity": 1}},
        cliponaxis=False,
    )


def front(
    points: pd.DataFrame, eager: pd.DataFrame, axes: tuple[str, str], bound: float | None, selected: int
) -> go.Figure:
    """`points` and `eager` have a column for each of `AXES`."""
    plain = points[~points["chosen"] & ~points["single"]]
    single = points[points["single"] & ~points["chosen"]]
    figure = go.Figure(
        [
            staircase(points, *axes, theme.BLUE),
            _plans(eager, *axes, "eager PyTorch", color=theme.ORANGE, size=13, symbol="diamond"),
            _plans(plain, *axes, "plan", color=theme.BLUE, size=11),
            _plans(single, *axes, "best plan with no switching", color=theme.PINK, size=11, symbol="square"),
            _plans(points[points["chosen"]], *axes, "chosen", color=theme.GREEN, size=17, symbol="star"),
            ring(points[points["point"] == selected], *axes),
        ]
    )
    if bound and axes[0] == "error":
        line = {"color": theme.GREY, "dash": "dot", "width": 1}
        figure.add_vline(bound, line=line, annotation={"text": f"bound: {bound:g}", "xshift": 4})
    styled(figure, x=AXES[axes[0]], y=AXES[axes[1]], height=330, t=30, b=50)
    # Plotly takes no click on the plot's edge, where the exact plan would lie.
    widest = max(*points[axes[0]], *eager[axes[0]], (axes[0] == "error" and bound) or 0) or 1
    figure.update_xaxes(range=[-0.03 * widest, 1.05 * widest])
    return figure.update_yaxes(rangemode="tozero")


def precision_colours(precisions: pd.Series) -> dict[str, str]:
    """Make it from all of a run's plans, so that a precision keeps its colour from one to the next."""
    colours: dict[str, str] = {}
    for precision in precisions.value_counts().index:
        hues = next((hues for storage, hues in _HUES.items() if precision.startswith(storage)), (theme.GREY,))
        colours[precision] = hues[sum(colour in hues for colour in colours.values()) % len(hues)]
    return colours


def layers(rows: pd.DataFrame, colours: dict[str, str]) -> go.Figure:
    """`rows` are one plan's."""
    shapes = list(rows["shape"].unique())
    figure = go.Figure()
    for precision, colour in colours.items():
        if len(mine := rows[rows["precision"] == precision]):
            name = label(precision_words(precision))
            figure.add_bar(
                y=mine["shape"].map(shapes.index).to_numpy(),
                base=mine["place"].to_numpy(),
                x=np.ones(len(mine)),
                orientation="h",
                width=0.85,
                name=name,
                marker={"color": colour, "line": {"width": 0}},
                hovertext=theme.texts(map(label, mine["layer"])),
                hovertemplate=f"%{{hovertext}}<br>{name}<extra></extra>",
            )
    styled(figure, x="layer", height=100 + 24 * len(shapes), b=45)
    figure.update_layout(barmode="overlay", showlegend=True, yaxis={"showgrid": False})
    return theme.named_rows(figure, list(map(label, shapes)))
