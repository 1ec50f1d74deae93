"""Flame graphs of one run, and of the difference between two."""

import re
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd
import plotly.graph_objects as go

from wavescope_app.figures import theme

HOW_TO_READ = {
    "scaled": "Width is cycles; parallel work shares its cycle equally, so the root is the whole run.",
    "flat": "Width is cycles; parallel work counts in full, so the root can exceed the run.",
}
LEGEND = (
    "Instances are dark orange, control light orange, groups yellow and primitives green. "
    "Click a frame to zoom."
)
HOW_TO_READ_DIFFERENCE = (
    "Blue paths take fewer cycles in the candidate and orange ones more. Width is the cycles of both runs "
    "together, so what was removed still shows. Control frames are merged, since edits rename them."
)
_MAX_FRAMES = 2000
_ROW_PX = 36
_Path = tuple[str, ...]


def flame_figure(
    stacks: pd.DataFrame, weight: str, *, modules: bool = False, unit: str = "cycles"
) -> go.Figure:
    """`stacks` has the columns `stack` and `weight`. `modules` says that it is a module tree."""
    totals = _totals(zip(stacks["stack"], stacks[weight], strict=True))
    paths = _widest(totals)
    whole = sum(total for path, total in totals.items() if len(path) == 1)
    inner = {path[:-1] for path in totals}
    colours = [(theme.BLUE if path in inner else theme.SKY) if modules else _colour(path) for path in paths]
    hovers = [f"{_amount(totals[path])} {unit}, {totals[path] / whole:.1%}" for path in paths]
    return _icicle(paths, totals, hovers, {"colors": colours}, [""] * len(paths))


def difference_figure(changes: pd.DataFrame) -> go.Figure:
    """`changes` has the columns `stack`, `baseline` and `candidate`."""
    old, new = (
        _totals(zip(changes["stack"], changes[run], strict=True)) for run in ("baseline", "candidate")
    )
    both = {path: old[path] + new[path] for path in old}
    paths = _widest(both)
    deltas = [round(new[path] - old[path], 2) + 0.0 for path in paths]
    # By share: in cycles, the root's change would leave every leaf pale.
    shares = [100 * delta / (max(old[p], new[p]) or 1) for p, delta in zip(paths, deltas, strict=True)]
    bar = {"tickvals": [-100, -50, 0, 50, 100], "ticktext": ["gone", "half", "same", "double", "new"]}
    marker = {"colors": shares, "colorscale": theme.DIVERGING, "cmin": -100, "cmax": 100}
    marker["colorbar"] = theme.COLOUR_BAR | bar | {"title": "cycles"}
    hovers = [
        f"{_amount(old[path])} → {_amount(new[path])} cycles ({delta:+,g})"
        for path, delta in zip(paths, deltas, strict=True)
    ]
    return _icicle(paths, both, hovers, marker, [f" {delta:+,g}" if delta else "" for delta in deltas])


def _totals(stacks: Iterable[tuple[str, float]]) -> dict[_Path, float]:
    totals: dict[_Path, float] = defaultdict(float)
    for stack, weight in stacks:
        path = tuple(stack.split(";"))
        for depth in range(1, len(path) + 1):
            totals[path[:depth]] += weight
    return totals


def _widest(totals: dict[_Path, float]) -> list[_Path]:
    """A parent is never narrower than its child, so it is never dropped first."""
    return sorted(totals, key=lambda path: (-totals[path], len(path)))[:_MAX_FRAMES]


def _icicle(
    paths: list[_Path],
    totals: dict[_Path, float],
    hovers: list[str],
    marker: dict[str, object],
    suffixes: list[str],
) -> go.Figure:
    ids = {path: f"f{place}" for place, path in enumerate(paths)}
    own = {path: totals[path] for path in paths}
    for path in paths:
        if len(path) > 1:
            own[path[:-1]] -= totals[path]
    labels = [theme.label(path[-1]) for path in paths]
    icicle = go.Icicle(
        ids=list(ids.values()),
        parents=[ids.get(path[:-1], "") for path in paths],
        labels=[a.replace(" (primitive)", "") + b for a, b in zip(labels, suffixes, strict=True)],
        values=[max(own[path], 0) for path in paths],
        hovertext=[f"<b>{label}</b><br>{hover}" for label, hover in zip(labels, hovers, strict=True)],
        hoverinfo="text",
        marker=marker | {"line": {"width": 0}},
        textinfo="label",
        tiling={"orientation": "v", "flip": "y", "pad": 1},
        leaf_opacity=1,
        textposition="middle center",
        textfont_size=12,
        outsidetextfont={"color": "black"},  # the root's
    )
    depth = max(map(len, paths), default=1)
    figure = go.Figure(icicle, {"uniformtext": {"minsize": 11, "mode": "hide"}})
    return theme.styled(
        figure, height=max(240, _ROW_PX * depth + 60), t=28, r=95 if "colorbar" in marker else 10
    )


def _colour(path: _Path) -> str:
    """Petal's scheme."""
    label = path[-1]
    if "(ctrl)" in label or re.match(r"BL\d{4}", label):
        return theme.ORANGE
    if "(primitive)" in label:
        return theme.GREEN
    is_instance = (len(path) == 1 or label.endswith("]")) and not re.match(r"L\d{4}|CALYX", label)
    return theme.VERMILION if is_instance else theme.YELLOW


def _amount(cycles: float) -> str:
    return f"{cycles:,.1f}".removesuffix(".0")
