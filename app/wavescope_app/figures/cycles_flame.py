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
LEGEND = "Instances are red, control orange, groups yellow and primitives green. Click a frame to zoom."
HOW_TO_READ_DIFFERENCE = (
    "Blue paths take fewer cycles in the candidate and red ones more. Width is the cycles of both runs "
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
    return _icicle(paths, totals, hovers, {"colors": colours})


def difference_figure(changes: pd.DataFrame) -> go.Figure:
    """`changes` has the columns `stack`, `baseline` and `candidate`."""
    old, new = (
        _totals(zip(changes["stack"], changes[run], strict=True)) for run in ("baseline", "candidate")
    )
    both = {path: old[path] + new[path] for path in old}
    paths = _widest(both)
    deltas = [round(new[path] - old[path], 2) + 0.0 for path in paths]
    reach = max(map(abs, deltas), default=0) or 1
    marker = {"colors": deltas, "colorscale": theme.DIVERGING, "cmin": -reach, "cmax": reach}
    marker["colorbar"] = {"title": {"text": "change (cycles)", "side": "right"}, "thickness": 12}
    hovers = [
        f"{_amount(old[path])} → {_amount(new[path])} cycles ({delta:+,g})"
        for path, delta in zip(paths, deltas, strict=True)
    ]
    figure = _icicle(paths, both, hovers, marker)
    return figure.update_traces(
        text=[f"{delta:+,g}" if delta else "" for delta in deltas], textinfo="label+text"
    )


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
    paths: list[_Path], totals: dict[_Path, float], hovers: list[str], marker: dict[str, object]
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
        labels=[label.replace(" (primitive)", "") for label in labels],  # the colour says it
        values=[max(own[path], 0) for path in paths],
        hovertext=[f"<b>{label}</b><br>{hover}" for label, hover in zip(labels, hovers, strict=True)],
        hoverinfo="text",
        marker=marker,
        tiling={"orientation": "v", "flip": "y", "pad": 1},
        leaf_opacity=1,
        textposition="middle center",
        textfont_size=12,
    )
    depth = max(map(len, paths), default=1)
    return theme.styled(go.Figure(icicle), height=max(240, _ROW_PX * depth + 60))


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
