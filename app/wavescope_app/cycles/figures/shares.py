"""Bar charts of where cycles go, and of the area that is in use."""

import pandas as pd
import plotly.graph_objects as go

from wavescope.cycles.run.face import CLASS_LABELS
from wavescope_app.common import theme
from wavescope_app.cycles.figures.timeline import KIND_COLOURS, bar_colours

HOW_TO_READ = {
    "instances": "While each instance runs, what the whole design does in each cycle.",
    "arms": "Cycles that each arm runs, then waits for the last arm. Shorten the arm that waits least.",
    "states": "Cycles in each state. Hover over a part for its name.",
    "stages": (
        "An instance is starved while it waits for input, blocked while its output is not taken, and "
        "otherwise busy. The bottleneck is the busiest of those that keep others waiting."
    ),
    "handshakes": "Cycles in which data is passed, is kept waiting, or is not offered to a ready receiver.",
    "groups": "The groups that are active the longest.",
    "controls": "Cycles in which a statement is active and runs no group.",
    "cells": "The primitives that are in use the most.",
    "modules": "The modules whose own signals change the most.",
    "signals": "The signals that change the most.",
    "buses": "The most stalled buses.",
    "latencies": "The longest wait from a request to its answer, on each bus.",
}
# The charts of one bar a row: the columns that name it, the one that it shows, and the axis.
_RANKED = {
    "groups": (["instance", "name"], "total_cycles", "time (cycles)"),
    "controls": (["instance", "statement", "line"], "own_cycles", "control overhead (cycles)"),
    "cells": (["cell"], "total_cycles", "time (cycles)"),
    "modules": (["module"], "changes", "changes"),
    "signals": (["signal"], "changes", "changes"),
    "buses": (["name"], "stall_cycles", "stalled (cycles)"),
    "latencies": (["bus", "kind"], "max", "longest latency (cycles)"),
}
_MAX_BARS = 12  # with their caption, they fit a laptop's screen
_BAR_PX = 26
_CELLS_NAMED = 3


def shares_figure(table: str, rows: pd.DataFrame) -> go.Figure:
    """The chart that goes with one of the tables in `HOW_TO_READ`."""
    if table == "states":
        return _states(rows)
    if table in _RANKED:
        named_by, column, axis = _RANKED[table]
        rows = rows.dropna(subset=column).nlargest(_MAX_BARS, column)
        names = [" · ".join(map(_part, row.dropna().items())) for _, row in rows[named_by].iterrows()]
        return ranking_figure(names, rows[column].tolist(), axis)
    rows = (rows.sort_values("wait_cycles", ascending=False) if table == "arms" else rows).head(_MAX_BARS)
    if table == "instances":
        parts = {name: (f"{k.replace('+', '_')}_cycles", KIND_COLOURS[k]) for k, name in CLASS_LABELS.items()}
        return _stacked(rows["instance"].tolist(), rows, parts)
    if table == "stages":
        waiting = (1 - rows["busy"] - rows["blocked"]).clip(lower=0)
        shares = 100 * rows[["busy", "blocked"]].assign(starved=waiting)
        colours = {"busy": theme.BLUE, "blocked": theme.VERMILION, "starved": theme.GREY}
        figure = _stacked(rows["instance"].tolist(), shares, {name: (name, c) for name, c in colours.items()})
        return figure.update_xaxes(title_text="time with traffic (%)")
    if table == "arms":
        names = [
            f"{instance} · {par if pd.isna(line) else f'line {line:.0f}'} · {label}"
            for instance, par, line, label in rows[["instance", "par", "line", "label"]].to_numpy(object)
        ]
        parts = {"running": ("busy_cycles", theme.BLUE), "waiting": ("wait_cycles", theme.ORANGE)}
        return _stacked(names, rows, parts)
    parts = {
        "transfer": ("transfers", KIND_COLOURS["transfer"]),
        "stalled": ("stall_cycles", KIND_COLOURS["stall"]),
        "starved": ("starved_cycles", theme.GREY),
    }
    return _stacked(rows["channel"].tolist(), rows, parts)


def _part(cell: tuple[object, object]) -> str:
    column, value = cell
    return f"line {value}" if column == "line" else str(value)


def ranking_figure(names: list[str], amounts: list[float], axis: str) -> go.Figure:
    """The largest should come first."""
    bars = go.Bar(x=amounts[:_MAX_BARS], orientation="h", marker_color=theme.BLUE, hoverinfo="x")
    figure = _lay_out(go.Figure(bars), names[:_MAX_BARS]).update_xaxes(title_text=axis, rangemode="tozero")
    return figure.update_layout(margin_t=10, height=figure.layout.height - 30)


def lines_figure(lines: pd.DataFrame, most: int) -> go.Figure:
    """The lines of one file with the most cycles of their own."""
    lines = lines.assign(work=lines["cycles"].where(lines["control_cycles"].isna()))
    own = lines["work"].fillna(lines["control_cycles"]).fillna(0)
    lines = lines.loc[own[own > 0].nlargest(most).index]
    names = [
        f"{text.strip(' {')[:45]} · line {line}" for text, line in lines[["text", "line"]].to_numpy(object)
    ]
    return _stacked(
        names,
        lines,
        {"a group or a call": ("work", theme.BLUE), "control overhead": ("control_cycles", theme.ORANGE)},
    )


def area_figure(bins: pd.DataFrame, resource: str) -> go.Figure:
    cycles = [*bins["start_cycle"], *bins["end_cycle"].tail(1)]
    amounts = [*bins["amount"], *bins["amount"].tail(1)]
    line = {"shape": "hv", "color": theme.BLUE, "width": 1}
    figure = go.Figure(go.Scatter(x=cycles, y=amounts, line=line, fill="tozeroy"))
    return theme.styled(figure, x="time (cycles)", y=f"in use ({theme.label(resource)})", height=280)


def cells_figure(cells: pd.DataFrame, resource: str) -> go.Figure:
    largest = set(cells.nlargest(_CELLS_NAMED, "amount")["cell"])
    points = go.Scatter(
        x=cells["amount"],
        y=cells["total_cycles"],
        mode="markers+text",
        text=[theme.fitted(cell.rpartition(".")[2], 16) * (cell in largest) for cell in cells["cell"]],
        textposition="top center",
        cliponaxis=False,
        hovertext=[theme.label(cell) for cell in cells["cell"]],
        marker={"color": theme.BLUE, "size": 9},
    )
    figure = go.Figure(points)
    theme.styled(figure, x=f"area ({theme.label(resource)})", y="active (cycles)", height=280)
    return figure.update_xaxes(rangemode="tozero").update_yaxes(rangemode="tozero")


def _stacked(names: list[str], rows: pd.DataFrame, parts: dict[str, tuple[str, str]]) -> go.Figure:
    figure = go.Figure().update_layout(showlegend=True)
    for name, (column, colour) in parts.items():
        if any(cycles := rows[column].fillna(0).tolist()):
            figure.add_bar(x=cycles, orientation="h", name=name, marker_color=colour, hoverinfo="x+name")
    return _lay_out(figure, names)


def _states(rows: pd.DataFrame) -> go.Figure:
    names = list(dict.fromkeys(rows["register"]))[:_MAX_BARS]
    rows = rows[rows["register"].isin(names)]
    bars = go.Bar(
        x=rows["total_cycles"].tolist(),
        y=[names.index(register) for register in rows["register"]],
        orientation="h",
        text=[theme.label(state) for state in rows["state"]],
        textposition="inside",
        textangle=0,
        hoverinfo="x+text",
        marker_color=bar_colours(rows["register"], ["state"] * len(rows), rows["state"].tolist()),
    )
    return _lay_out(go.Figure(bars), names)


def _lay_out(figure: go.Figure, names: list[str]) -> go.Figure:
    theme.styled(figure, x="time (cycles)", height=_BAR_PX * len(names) + 110).update_layout(barmode="stack")
    ticks = [theme.label(name if len(name) <= 60 else f"…{name[-59:]}") for name in names]
    return theme.named_rows(figure, ticks)
