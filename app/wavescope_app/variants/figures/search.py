"""Figures of a search: its front, its winners, its speed-ups, its progress and its tree."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from wavescope.variants.run.face import MEMORY, Results
from wavescope_app.common import theme
from wavescope_app.common.theme import label, styled

FRONT_HELP = (
    "Lower left is better. A faint variant is beaten by another at every shape and in memory. One on the "
    "front may lose on these two axes and win on another. Latency is the sum of a variant's timed kernels."
)
WINNERS_HELP = (
    "Each cell names the variant that runs at that shape, with its speed-up over the original subgraph, "
    "timed inside the model. A change of colour along a row is a switch."
)
SPEEDUP_HELP = (
    "The optimised model and the others were timed in turns. Above 1 is faster; whiskers show the noise."
)
PROGRESS_HELP = (
    "How good each subgraph's best variants are, in speed and memory together; the original counts as 1. "
    "A line that still climbs at its end calls for a larger budget."
)
TREE_HELP = (
    "The original is on the left, and each step to the right applies one rewrite rule or several. "
    "Larger nodes were visited more; crosses were rejected."
)
_DOTTED_UP_TO = 20  # a line through one point is invisible
_PEERS = {"eager": ("over eager", theme.BLUE), "inductor": ("over Inductor", theme.ORANGE)}


def objective_title(objective: str) -> str:
    return "weights (MB)" if objective == MEMORY else f"latency at {objective} (µs)"


def _points(rows: pd.DataFrame, x: str, y: str, name: str, **marker: Any) -> go.Scatter:
    notes = zip(rows["variant"].tolist(), rows["speedup"].tolist(), strict=True)
    return go.Scatter(
        x=rows[x].to_numpy(),
        y=rows[y].to_numpy(),
        name=name,
        mode="markers",
        marker=marker,
        customdata=rows[["number"]].to_numpy(int),
        text=theme.texts(f"{label(variant)}<br>{speedup:.2f}× on average" for variant, speedup in notes),
        hovertemplate="%{text}<br>%{x:,.4~r}, %{y:,.4~r}<extra></extra>",
        unselected={"marker": {"opacity": marker.get("opacity", 1)}},
    )


def staircase(rows: pd.DataFrame, x: str, y: str, colour: str) -> go.Scatter:
    ordered = rows.dropna(subset=[x, y]).sort_values([x, y])
    steps = ordered[ordered[y] <= ordered[y].cummin()]
    line = {"shape": "hv", "color": colour, "width": 1}
    return go.Scatter(x=steps[x], y=steps[y], mode="lines", line=line, hoverinfo="skip", showlegend=False)


def ring(rows: pd.DataFrame, x: str, y: str) -> go.Scatter:
    marker = {"size": 22, "symbol": "circle-open", "color": theme.VERMILION, "line": {"width": 2}}
    return go.Scatter(x=rows[x], y=rows[y], name="selected", mode="markers", marker=marker, hoverinfo="skip")


def front(variants: pd.DataFrame, x: str, y: str, selected: int | None = None) -> go.Figure:
    valid = variants[variants["rejected"].isna()]
    figure = go.Figure(
        [
            staircase(valid, x, y, theme.BLUE),
            _points(valid[~valid["on_front"]], x, y, "beaten", color=theme.GREY, size=7, opacity=0.35),
            _points(valid[valid["on_front"]], x, y, "front", color=theme.BLUE, size=9),
            _points(valid[valid["kept"]], x, y, "kept", color=theme.GREEN, size=16, symbol="star"),
            _points(
                valid[valid["number"] == 0], x, y, "original", color=theme.ORANGE, size=13, symbol="diamond"
            ),
            ring(valid[valid["number"] == selected], x, y),
        ]
    )
    return styled(figure, x=label(objective_title(x)), y=label(objective_title(y)), height=430)


def two_fronts(baseline: pd.DataFrame, candidate: pd.DataFrame, x: str, y: str) -> go.Figure:
    figure = go.Figure()
    for name, rows, colour in (
        ("baseline", baseline, theme.BASELINE),
        ("candidate", candidate, theme.CANDIDATE),
    ):
        original = rows[rows["number"] == 0]
        figure.add_trace(staircase(rows[rows["on_front"]], x, y, colour))
        figure.add_trace(_points(rows[rows["on_front"]], x, y, name, color=colour, size=9))
        figure.add_trace(
            _points(original, x, y, f"{name}'s original", color=colour, size=14, symbol="diamond-open")
        )
    return styled(figure, x=label(objective_title(x)), y=label(objective_title(y)), height=360)


def winners(search: Results) -> go.Figure:
    chosen = search.finalists().query("chosen").copy()
    chosen["place"] = chosen.groupby("subgraph")["variant"].transform(lambda ids: pd.factorize(ids)[0])
    chosen["text"] = [f"{label(row.variant)}<br>{row.speedup:.2f}×" for row in chosen.itertuples()]
    order = [subgraph for subgraph in search.subgraphs["subgraph"] if subgraph in set(chosen["subgraph"])]
    places, texts = (
        chosen.pivot_table(index="subgraph", columns="shape", values=column, aggfunc="first").reindex(
            index=order, columns=search.shapes
        )
        for column in ("place", "text")
    )
    cells = go.Heatmap(
        z=places.to_numpy(float),
        x=list(map(label, search.shapes)),
        y=[label(search.name(subgraph)) for subgraph in order],
        text=texts.fillna("").to_numpy().tolist(),
        texttemplate="%{text}",
        colorscale=[[0, theme.BLUE], [0.5, theme.ORANGE], [1, theme.GREEN]],
        zmin=0,
        zmax=2,
        showscale=False,
        xgap=3,
        ygap=3,
        hovertemplate="%{y} at %{x}<br>%{text}<extra></extra>",
    )
    figure = styled(go.Figure(cells), x="input shape", height=110 + 48 * len(order))
    return figure.update_xaxes(type="category").update_yaxes(autorange="reversed", showgrid=False)


def _bars(rows: pd.DataFrame, name: str, colour: str, opacity: float = 1) -> go.Bar:
    return go.Bar(
        x=list(map(label, rows["shape"])),
        y=rows["speedup"],
        name=name,
        marker={"color": colour, "opacity": opacity},
        error_y={"array": 2 * rows["noise"] * rows["speedup"], "thickness": 1.5, "color": theme.GREY},
        customdata=rows[["wavescope_ms", "peer_ms"]],
        texttemplate="%{y:.2f}×",
        textposition="inside",
        insidetextanchor="start",
        hovertemplate="%{customdata[0]:,.3~r} ms against %{customdata[1]:,.3~r} ms",
    )


def _by_shape(bars: list[go.Bar], pattern: str = "") -> go.Figure:
    x = f"input shape ({label(pattern)})" if pattern else "input shape (its sizes, the batch first)"
    figure = styled(go.Figure(bars), x=x, y="speed-up (×)", height=360)
    figure.add_hline(1, line={"color": theme.GREY, "dash": "dot", "width": 1})
    return figure.update_xaxes(type="category").update_layout(showlegend=True)


def speedups(table: pd.DataFrame, pattern: str = "") -> go.Figure:
    return _by_shape(
        [
            _bars(table[table["peer"] == peer], *style)
            for peer, style in _PEERS.items()
            if peer in set(table["peer"])
        ],
        pattern,
    )


def two_speedups(tables: Mapping[str, pd.DataFrame]) -> go.Figure:
    """`tables` has the baseline's and then the candidate's."""
    return _by_shape(
        [
            _bars(
                table[table["peer"] == peer],
                f"{name}, {text}",
                colour,
                1 if peer == "eager" else 0.6,
            )
            for peer, (text, _) in _PEERS.items()
            for (name, table), colour in zip(tables.items(), (theme.BASELINE, theme.CANDIDATE), strict=True)
            if peer in set(table["peer"])
        ]
    )


def progress(search: Results) -> go.Figure:
    figure = go.Figure()
    for subgraph, colour in theme.colours(sorted(search.subgraphs["subgraph"])).items():
        rows = search.nodes[search.nodes["subgraph"] == subgraph]
        figure.add_scatter(
            x=rows["elapsed_s"],
            y=rows["hypervolume"],
            name=label(search.name(subgraph)),
            mode="lines" if len(rows) > _DOTTED_UP_TO else "lines+markers",
            line={"shape": "hv", "color": colour},
            marker={"size": 4},
        )
    styled(figure, x="time into the search (s)", y="quality of the front (×)", height=340, r=320, t=28)
    return figure.update_layout(
        showlegend=True, legend={"orientation": "v", "x": 1.0, "y": 1.0, "yanchor": "top"}
    )


def _layout(variants: pd.DataFrame) -> pd.DataFrame:
    """Leaves take a row each, and a parent sits level with the middle of its children."""
    parents = dict(zip(variants["number"], variants["parent"].fillna(-1).astype(int), strict=True))
    paths: dict[int, tuple[int, ...]] = {}
    for number, parent in parents.items():
        paths[number] = (*paths.get(parent, ()), number)
    inner = set(parents.values())
    below: dict[int, list[int]] = {number: [] for number in parents}
    for row, path in enumerate(sorted(path for path in paths.values() if path[-1] not in inner)):
        for number in path:
            below[number].append(row)
    return variants.assign(
        depth=[len(paths[number]) - 1 for number in parents],
        row=[np.mean(below[number] or [0]) for number in parents],
    )


def _links(rows: pd.DataFrame) -> go.Scatter:
    parents = rows["parent"].fillna(-1).astype(int)
    links = rows.merge(rows, left_on=parents, right_on="number", suffixes=("", "_up"))
    x, y = (
        np.column_stack([links[f"{axis}_up"], links[axis], np.full(len(links), np.nan)]).ravel()
        for axis in ("depth", "row")
    )
    line = {"color": theme.GREY, "width": 0.6}
    return go.Scatter(x=x, y=y, mode="lines", line=line, hoverinfo="skip", showlegend=False)


def tree(variants: pd.DataFrame, selected: int | None = None) -> go.Figure:
    rows = _layout(variants)
    axes = ("depth", "row")
    valid, rejected = rows[rows["rejected"].isna()], rows[rows["rejected"].notna()]
    scale: dict[str, Any] = {
        "color": valid["speedup"].to_numpy(),
        "colorscale": theme.SEQUENTIAL,
        "colorbar": theme.COLOUR_BAR | {"title": "speed-up (×)"},
    }
    nodes = [
        _points(valid, *axes, "variant", size=6 + 2 * np.log1p(valid["visits"].to_numpy()), **scale),
        _points(valid[valid["kept"]], *axes, "kept", color=theme.GREEN, size=20, symbol="star-open"),
        _points(rejected, *axes, "rejected", color=theme.VERMILION, size=9, symbol="x"),
    ]
    for trace in nodes:
        trace.hovertemplate = "%{text}<extra></extra>"
    figure = go.Figure([_links(rows), *nodes, ring(rows[rows["number"] == selected], *axes)])
    styled(figure, x="steps from the original", height=430, r=120)
    return figure.update_layout(xaxis={"dtick": 1}, yaxis={"visible": False, "autorange": "reversed"})
