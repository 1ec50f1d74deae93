"""Colours and layout that every figure shares. They read on light and dark, and to colour-blind readers."""

import html
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray
from plotly.colors import find_intermediate_color, hex_to_rgb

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
COLOUR_BAR = {"thickness": 12, "outlinewidth": 0, "ticks": ""}
WHITE = "#FFFFFF"
CLEAR, FAINT = "rgba(0,0,0,0)", "rgba(128,128,128,0.2)"
# One layout serves both themes. The page's style sheet gives the text the theme's own colour.
_LAYOUT: dict[str, Any] = {
    "font": {"family": '"Source Sans", sans-serif', "size": 12, "color": "#787c88"},
    "paper_bgcolor": CLEAR,
    "plot_bgcolor": CLEAR,
    "modebar": {"bgcolor": CLEAR, "color": GREY, "activecolor": SKY},
    "hoverlabel": {"namelength": -1, "bgcolor": "#31333f", "font": {"color": "white"}},
    "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.0, "x": 0, "traceorder": "normal"},
}
_AXIS: dict[str, Any] = {
    "automargin": True,
    "ticks": "",
    "gridcolor": FAINT,
    "zeroline": False,
    "ticklabelstandoff": 4,
}
_CHARACTER_PX = 6.2  # the mean width of a character of that font
_GOLDEN = 0.618  # its multiples spread evenly between 0 and 1


def colours(keys: Iterable[Key]) -> dict[Key, str]:
    """A colour per key. Make it once per run, most important keys first, and give it to each chart."""
    return {key: _nth_colour(place) for place, key in enumerate(dict.fromkeys(keys))}


def _nth_colour(place: int) -> str:
    """Past the palette's end come tints and shades of it, so that no two keys share a colour."""
    lap, index = divmod(place, len(PALETTE))
    if not lap:
        return PALETTE[index]
    share = 0.2 + 0.45 * ((lap + 1) // 2 * _GOLDEN % 1)
    return mixed(PALETTE[index], WHITE if lap % 2 else "#000000", share)


def mixed(colour: str, other: str, share: float) -> str:
    return (
        "#" + bytes(map(round, find_intermediate_color(hex_to_rgb(colour), hex_to_rgb(other), share))).hex()
    )


def label(text: object) -> str:
    """Users' text for a Plotly label, which reads HTML tags, `$...$` and `%{...}`."""
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def fitted(text: str, characters: int) -> str:
    """A `label` cut to this length, or none if too little of it would be left."""
    if len(text) <= characters:
        return label(text)
    return label(f"{text[: characters - 1]}…") if characters > 3 else ""


def texts(values: Iterable[str]) -> NDArray[np.object_]:
    """Plotly checks and copies a list item by item, several times over, and an array at once."""
    return np.array(list(values), dtype=object)


def styled(
    figure: go.Figure, *, x: str | None = None, y: str | None = None, height: int = 400, **margin: int
) -> go.Figure:
    """The common layout. `x` and `y` are axis titles, with units; `margin` overrides `l`, `r`, `t` or `b`.

    The browser draws a chart again each time a label or a legend widens a margin, so leave them room.
    """
    layout = figure.layout
    layout.height = height
    layout.margin = {"l": 75 if y else 10, "r": 25, "t": 42, "b": 60 if x else 10} | margin
    for name, value in _LAYOUT.items():
        layout[name] = value
    for axes, title, grid in ((figure.select_xaxes(), x, False), (figure.select_yaxes(), y, True)):
        for axis in axes:
            for name, value in (_AXIS | {"showgrid": grid, "title": {"text": title, "standoff": 10}}).items():
                axis[name] = value
    return figure


def scale(log: bool, low: float, high: float) -> dict[str, Any]:
    """An axis over this range. Plotly's own log ticks write 20 and 200 both as a small "2"."""
    if not log:
        return {"type": "linear"}
    ticks = {} if high < 10 * low else {"dtick": "D2" if high < 100 * low else 1}
    return {"type": "log", "minorloglabels": "complete"} | ticks


def named_rows(figure: go.Figure, names: Sequence[str]) -> go.Figure:
    """Name the rows 0, 1, 2... from the top. The names are Plotly labels."""
    figure.layout.yaxis.update(tickvals=np.arange(len(names)), ticktext=names, range=[len(names) - 0.5, -0.5])
    longest = max((len(html.unescape(name)) for name in names), default=0)
    figure.layout.margin.l = 35 + round(_CHARACTER_PX * longest)
    return figure
