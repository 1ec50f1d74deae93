"""Flame graphs of one run, and of the difference between two.

Given a `zoom`, the key of the frame to fill the width with or "" for all, a figure holds only what can be
seen, and each frame's `customdata` is the zoom that a click on it asks for. Without one it holds every frame
and label, for Plotly to zoom in a report; a browser takes some milliseconds for each.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd
import plotly.graph_objects as go

from wavescope_app.common import theme
from wavescope_app.cycles.figures.names import spoken

HOW_TO_READ = {
    "scaled": "The wider a box, the more cycles it takes. It stands on what started it.",
    "flat": "The wider a box, the more cycles it takes, so parallel work can add up to more than the run.",
}
LEGEND = "Instances are dark orange, control light orange, groups yellow and primitives green."
HOW_TO_READ_DIFFERENCE = (
    "Blue boxes take fewer cycles in the candidate and orange ones more. Width is the cycles of both runs "
    "together, so what was removed still shows. Each instance's control is one box, since edits renumber it."
)
_MAX_FRAMES = 2000  # a browser is slow to draw more
_ALWAYS_DRAWN = 80  # so few cost nothing, however thin
_ROW_PX, _PLOT_PX = 34, 1080  # the figure cannot know its real width
_THINNEST_PX = 3  # too thin to click
_CHARACTER_PX = 5.5
_THIN = "(too thin to draw)"
_Path = tuple[str, ...]


def flame_figure(
    stacks: pd.DataFrame, weight: str, *, modules: bool = False, zoom: str | None = None
) -> go.Figure:
    """`stacks` has the columns `stack` and `weight`. `modules` says that it is a module tree."""
    totals = _totals(stacks["stack"], stacks[weight])
    widths, thin = _widths(totals, zoom)
    totals |= _folded(totals, thin)
    whole = sum(total for path, total in totals.items() if len(path) == 1)
    inner = {path[:-1] for path in totals}
    colours = [_colour(path, modules, path in inner) for path in widths]
    hovers = [f"{_amount(totals[path])} cycles, {totals[path] / whole:.1%}" for path in widths]
    return _icicle(widths, hovers, {"colors": colours}, [""] * len(widths), zoom)


def difference_figure(changes: pd.DataFrame, *, zoom: str | None = None) -> go.Figure:
    """`changes` has the columns `stack`, `baseline` and `candidate`."""
    old, new = (_totals(changes["stack"], changes[run]) for run in ("baseline", "candidate"))
    widths, thin = _widths({path: old[path] + new[path] for path in old}, zoom)
    old, new = (totals | _folded(totals, thin) for totals in (old, new))
    deltas = [round(new[path] - old[path], 2) + 0.0 for path in widths]
    # By share: in cycles, the root's change would leave every leaf pale.
    shares = [100 * delta / (max(old[p], new[p]) or 1) for p, delta in zip(widths, deltas, strict=True)]
    bar = {"tickvals": [-100, -50, 0, 50, 100], "ticktext": ["gone", "half", "same", "double", "new"]}
    marker = {"colors": shares, "colorscale": theme.DIVERGING, "cmin": -100, "cmax": 100}
    marker["colorbar"] = theme.COLOUR_BAR | bar | {"title": "cycles"}
    hovers = [
        f"{_amount(old[path])} → {_amount(new[path])} cycles ({delta:+,g})"
        for path, delta in zip(widths, deltas, strict=True)
    ]
    return _icicle(widths, hovers, marker, [f" {delta:+,g}" if delta else "" for delta in deltas], zoom)


def _totals(stacks: Iterable[str], weights: Iterable[float]) -> dict[_Path, float]:
    totals: dict[_Path, float] = defaultdict(float)
    for stack, weight in zip(stacks, weights, strict=True):
        path = tuple(stack.split(";"))
        for depth in range(1, len(path) + 1):
            totals[path[:depth]] += weight
    return totals


def _widths(totals: dict[_Path, float], zoom: str | None) -> tuple[dict[_Path, float], list[_Path]]:
    """The frames to draw, and those of their children that are not.

    A parent is never narrower than its child, so it is never dropped first.
    """
    if zoom and (focus := next((path for path in totals if _key(path) == zoom and totals[path]), None)):
        in_line = (path for path in totals if path[: len(focus)] == focus[: len(path)])
        totals = {path: min(totals[path], totals[focus]) for path in in_line}
    least = 0 if zoom is None else _THINNEST_PX * _cycles_per_px(totals)
    paths = sorted(totals, key=lambda path: (-totals[path], len(path)))[:_MAX_FRAMES]
    drawn = {path: totals[path] for n, path in enumerate(paths) if totals[path] >= least or n < _ALWAYS_DRAWN}
    thin = [path for path in totals if path not in drawn and (len(path) == 1 or path[:-1] in drawn)]
    return drawn | {path: width for path, width in _folded(totals, thin).items() if width > least}, thin


def _folded(totals: dict[_Path, float], thin: list[_Path]) -> dict[_Path, float]:
    """One frame for each parent's thin children, so that they do not pass for its own time."""
    folded: dict[_Path, float] = defaultdict(float)
    for path in thin:
        folded[(*path[:-1], _THIN)] += totals[path]
    return folded


def _key(path: _Path) -> str:
    """Short enough for a URL, and the same in every run."""
    return hashlib.sha256(";".join(path).encode()).hexdigest()[:12] if path else ""


def _cycles_per_px(widths: dict[_Path, float]) -> float:
    return sum(width for path, width in widths.items() if len(path) == 1) / _PLOT_PX or 1


def _icicle(
    widths: dict[_Path, float],
    hovers: list[str],
    marker: dict[str, object],
    suffixes: list[str],
    zoom: str | None,
) -> go.Figure:
    ids = {path: f"f{place}" for place, path in enumerate(widths)}
    own = dict(widths)
    for path, width in widths.items():
        if len(path) > 1:
            own[path[:-1]] -= width
    names = [spoken(path[-1]) for path in widths]
    icicle = go.Icicle(
        ids=list(ids.values()),
        parents=[ids.get(path[:-1], "") for path in widths],
        labels=[theme.label(name + suffix) for name, suffix in zip(names, suffixes, strict=True)],
        values=[max(width, 0) for width in own.values()],
        hovertext=[f"<b>{theme.label(name)}</b><br>{text}" for name, text in zip(names, hovers, strict=True)],
        hoverinfo="text",
        marker=marker | {"line": {"width": 0}},
        textinfo="label",
        tiling={"orientation": "v", "flip": "y", "pad": 1},
        leaf_opacity=1,
        textposition="middle center",
        textfont_size=12,
        outsidetextfont={"color": "black"},  # the root's
    )
    if zoom is not None:
        per_character = _CHARACTER_PX * _cycles_per_px(widths)
        room = [int(width / per_character) - 1 for width in widths.values()]
        icicle.update(textinfo="text", text=list(map(_fitted, names, suffixes, room)))
        icicle.customdata = [[_key(p[:-1] if _key(p) == zoom or p[-1] == _THIN else p)] for p in widths]
    figure = go.Figure(icicle, {"uniformtext": {"minsize": 11, "mode": "hide"}} if zoom is None else {})
    height = max(240, _ROW_PX * max(map(len, widths), default=1) + 60)
    return theme.styled(figure, height=height, t=28, r=95 if "colorbar" in marker else 10)


def _fitted(name: str, suffix: str, characters: int) -> str:
    """The name is cut first, and the suffix goes only if none of the name would be left."""
    start = theme.fitted(name, characters - len(suffix))
    return start + suffix if start else theme.fitted(name, characters)


def _colour(path: _Path, modules: bool, inner: bool) -> str:
    """Petal's scheme, but for a module tree."""
    label = path[-1]
    if label == _THIN:
        return theme.GREY
    if modules:
        return theme.BLUE if inner else theme.SKY
    if "(ctrl)" in label or re.match(r"BL\d{4}", label):
        return theme.ORANGE
    if "(primitive)" in label:
        return theme.GREEN
    is_instance = (len(path) == 1 or label.endswith("]")) and not re.match(r"L\d{4}|CALYX", label)
    return theme.VERMILION if is_instance else theme.YELLOW


def _amount(cycles: float) -> str:
    return f"{cycles:,.1f}".removesuffix(".0")
