"""Colours and layout that every figure shares. They read on light and dark, and to colour-blind readers."""

import html
from collections.abc import Hashable, Iterable
from itertools import cycle
from typing import TypeVar

import plotly.graph_objects as go

Key = TypeVar("Key", bound=Hashable)

# Okabe and Ito's palette, then colours from Paul Tol's.
BLUE, ORANGE, GREEN, PINK = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
SKY, VERMILION, YELLOW, GREY = "#56B4E9", "#D55E00", "#DDCC44", "#8C8C8C"
PALETTE = (
    *(BLUE, ORANGE, GREEN, PINK, SKY, VERMILION, YELLOW),
    *("#6F5BC4", "#44BB99", "#AA4499", "#999933", "#EE8866", "#117733", "#99DDFF", "#A33B63", "#BBCC33"),
)
BETTER, WORSE = BLUE, VERMILION
BASELINE, CANDIDATE = GREY, BLUE
SEQUENTIAL = "Viridis"
DIVERGING = [[0.0, BETTER], [0.5, "#E8E8E8"], [1.0, WORSE]]  # centre it on "no change"


def colours(keys: Iterable[Key]) -> dict[Key, str]:
    """A colour per key. Make it once per run, most important keys first, and give it to each chart."""
    return dict(zip(dict.fromkeys(keys), cycle(PALETTE)))


def label(text: object) -> str:
    """Users' text for a Plotly label, which reads HTML tags, `$...$` and `%{...}`."""
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def styled(figure: go.Figure, *, x: str | None = None, y: str | None = None, height: int = 400) -> go.Figure:
    """The common layout. `x` and `y` are axis titles, with units."""
    figure.update_layout(
        height=height,
        margin={"l": 10, "r": 10, "t": 30, "b": 10},
        legend={"orientation": "h", "yanchor": "bottom", "y": 1.0, "x": 0},
        hoverlabel={"namelength": -1},
    )
    figure.update_xaxes(automargin=True, **({"title_text": x} if x else {}))
    figure.update_yaxes(automargin=True, **({"title_text": y} if y else {}))
    return figure
