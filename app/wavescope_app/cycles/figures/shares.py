"""Bar charts of where cycles go, and of the area that is in use."""

import pandas as pd
import plotly.graph_objects as go

from wavescope.cycles.run.face import CLASS_LABELS
from wavescope_app.common import theme
from wavescope_app.cycles.figures.timeline import KIND_COLOURS, colour_of

HOW_TO_READ = {
    "instances": "While each instance runs, what the whole design does in each cycle.",
    "arms": "Cycles that each arm runs, then waits for the last arm. Shorten the arm that waits least.",
    "states": "Cycles in each state. Hover over a part for its name.",
    "stages": (
        "An instance is starved while it waits for input, blocked while its output is not taken, and "
        "otherwise busy. The bottleneck is the busiest of those that keep others waiting."
    ),
    "handshakes": "Cycles in which data is passed, is kept waiting, or is not offered to a ready receiver.",
}
_MAX_BARS = 30
_BAR_PX = 26


def shares_figure(table: str, rows: pd.DataFrame) -> go.Figure:
    """The chart that goes with one of the tables in `HOW_TO_READ`."""
    if table == "states":
        return _states(rows)
    rows = rows.head(_MAX_BARS)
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
            f"{instance} · {par if pd.isna(line) else f'L{line:.0f}'} · {label}"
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


def area_figure(bins: pd.DataFrame, resource: str) -> go.Figure:
    cycles = [*bins["start_cycle"], *bins["end_cycle"].tail(1)]
    amounts = [*bins["amount"], *bins["amount"].tail(1)]
    line = {"shape": "hv", "color": theme.BLUE, "width": 1}
    figure = go.Figure(go.Scatter(x=cycles, y=amounts, line=line, fill="tozeroy"))
    return theme.styled(figure, x="time (cycles)", y=f"in use ({theme.label(resource)})", height=280)


def cells_figure(cells: pd.DataFrame, resource: str) -> go.Figure:
    points = go.Scatter(
        x=cells["amount"],
        y=cells["total_cycles"],
        mode="markers",
        hovertext=[theme.label(cell) for cell in cells["cell"]],
        marker={"color": theme.BLUE, "size": 9},
    )
    figure = go.Figure(points)
    theme.styled(figure, x=f"area ({theme.label(resource)})", y="active (cycles)", height=280)
    return figure.update_xaxes(rangemode="tozero").update_yaxes(rangemode="tozero")


def _stacked(names: list[str], rows: pd.DataFrame, parts: dict[str, tuple[str, str]]) -> go.Figure:
    figure = go.Figure().update_layout(showlegend=True, legend_traceorder="normal")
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
        marker_color=[colour_of("state", state) for state in rows["state"]],
    )
    return _lay_out(go.Figure(bars), names)


def _lay_out(figure: go.Figure, names: list[str]) -> go.Figure:
    theme.styled(figure, x="time (cycles)", height=_BAR_PX * len(names) + 110).update_layout(barmode="stack")
    ticks = [theme.label(name if len(name) <= 60 else f"…{name[-59:]}") for name in names]
    return theme.named_rows(figure, ticks)
