"""A Calyx program before and after `improve`, and the cycles that each rewrite saves."""

from collections.abc import Mapping

import plotly.graph_objects as go

from wavescope.cycles.run.face import CLASS_LABELS
from wavescope_app.common import theme
from wavescope_app.cycles.figures.timeline import KIND_COLOURS

HOW_TO_READ_BEFORE_AFTER = (
    "Each bar is one whole run on the same data. Whatever is not work is spent on control."
)
HOW_TO_READ_ABLATION = (
    "Each bar is how much longer the result takes with that one kind of rewrite left out. "
    "Rewrites open the way for each other, so the bars do not add up."
)


def before_after_figure(before: Mapping[str, int], after: Mapping[str, int]) -> go.Figure:
    """Both map a class of cycle to its count."""
    figure = go.Figure(layout={"barmode": "stack", "showlegend": True})
    for name, label in CLASS_LABELS.items():
        if any(counts := [after.get(name, 0), before.get(name, 0)]):
            figure.add_bar(
                y=["after", "before"],
                x=counts,
                name=label,
                orientation="h",
                marker_color=KIND_COLOURS[name],
                hovertemplate="%{x:,} cycles",
            )
    return theme.styled(figure, x="time (cycles)", height=250, l=55)


def ablation_figure(cycles_without: Mapping[str, int | None], cycles_after: int) -> go.Figure:
    added = {title: cycles - cycles_after for title, cycles in cycles_without.items() if cycles is not None}
    figure = go.Figure().add_bar(
        y=[theme.label(title.replace("`", "")) for title in sorted(added, key=added.__getitem__)],
        x=sorted(added.values()),
        orientation="h",
        marker_color=theme.BETTER,
        hovertemplate="%{x:,} more cycles without it<extra></extra>",
    )
    return theme.styled(figure, x="cycles that the rewrite saves", height=max(250, 90 + 26 * len(added)))
