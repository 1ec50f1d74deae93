"""The views of the whole model: its front under an error bound, and its speed at each shape."""

import pandas as pd
import streamlit as st

from wavescope.store.runs import Run
from wavescope.variants.run.face import Results, Summary, accuracy_texts, precision_words, summary_of
from wavescope_app.common import display, url
from wavescope_app.common.text import notice
from wavescope_app.variants import answers
from wavescope_app.variants.figures import search as search_figures
from wavescope_app.variants.figures import whole_model as figures
from wavescope_app.variants.picking import clickable

_PLOTS = {
    "error": ("Latency against error", ("error", "latency_ms")),
    "memory": ("Latency against memory", ("weight_mb", "latency_ms")),
    "memory-error": ("Memory against error", ("error", "weight_mb")),
}
_TERMS = ("error", "KL divergence", "same top token", "worst cosine")


def front_view(run: Run, search: Results) -> None:
    front, summary = search.front, summary_of(run)
    display.answer(*answers.speed(search, summary), terms=("eager", "input shape"))
    chart, controls = st.columns([2, 1], gap="medium")
    with controls:
        left, right = st.columns(2)
        with left:
            plot = url.choice("Show", list(_PLOTS), "plot", show=lambda key: _PLOTS[key][0])
        with right:
            shape = url.choice("Latency at", front.shapes, "at", default=front.shapes[-1])
        points = front.at(shape).set_index("point", drop=False)
        point = url.choice(
            "Plan",
            list(map(int, points.index)),
            "point",
            default=front.chosen,
            show=lambda key: _name(points, key),
        )
        row = points.loc[point].to_dict()
        costs = {"Latency": f"{row['latency_ms']:,.3g} ms", "Weight memory": f"{row['weight_mb']:,.0f} MB"}
        display.metrics(costs, ("weight memory",))
        display.metrics(
            {name[0].upper() + name[1:]: text for name, text in accuracy_texts(row).items()}, _TERMS
        )
        if run.status == "done":
            name = display.file_name(f"{run.name}-{run.id}-plan-{point}", ".json")
            display.export_button(run, "Download this plan", "plan", ".json", name, point=str(point))
    with chart:
        eager = search.eager_at(shape, summary)
        figure = figures.front(points, eager, _PLOTS[plot][1], run.params.get("max_error"), point)
        how = f"{figures.FRONT_HELP} Click one to see its layers."
        clickable(figure, how, "model_front", lambda clicked: url.update(point=clicked), ("plan", "front"))
    _layers(search, point)
    _notes(summary)


def _name(points: pd.DataFrame, point: int) -> str:
    row = points.loc[point].to_dict()
    role = ", chosen" if row["chosen"] else ", the best with no switching" if row["single"] else ""
    return f"{point}: error {row['error']:.2g}{role}"


def _layers(search: Results, point: int) -> None:
    if (rows := search.front.layers_of(point)).empty:
        return
    st.text(answers.precisions(search.front.shares(point)))
    figure = figures.layers(rows, figures.precision_colours(search.front.layers["precision"]))
    display.chart(figure, figures.LAYERS_HELP, key="layers", terms=("precision",))
    if url.toggle("List the layers", "layers"):
        worded = rows.assign(precision=rows["precision"].map(precision_words))
        wide = worded.pivot_table("precision", ["place", "layer", "weights"], "shape", "first", sort=False)
        display.table(wide.reset_index().drop(columns="place"), "layers")


def speed_view(run: Run, search: Results) -> None:
    table, summary = search.speedups(), summary_of(run)
    if table.empty:
        display.answer("The whole model is timed when the search ends.")
        return
    display.answer(*answers.speed(search, summary), terms=("eager", "input shape"))
    figure = search_figures.speedups(table, summary.shape_pattern if summary else "")
    terms = ("eager", "Inductor")
    display.chart(figure, search_figures.SPEEDUP_HELP, key="speedups", sources=["measured"], terms=terms)
    if summary:
        _figures_of_merit(summary)
    _notes(summary)
    if search.front.points.empty and run.params.get("device", "cpu") == "cpu":
        st.caption("Nothing was rounded. To trade error for speed, start a new run with an error bound.")
    if summary and summary.generation:
        display.table(summary.token_table(), "tokens", title="Generation", terms=("eager",))
    display.table(table, "speed-ups", title="Every timing", terms=("noise",))


def _figures_of_merit(summary: Summary) -> None:
    values = {
        "Error": f"{summary.error:.2g}",
        "Weight memory": f"{summary.weight_mb:,.0f} MB",
        "Variants kept": f"{len(summary.kept)} of {summary.variants}",
        "Time to capture, compile and search": f"{summary.search_s:,.0f} s",
    }
    display.metrics(values, ("error", "weight memory", "variant"))


def _notes(summary: Summary | None) -> None:
    said = ((summary and summary.accuracy) or {}).get("caveat")  # in the answer
    for note in summary.notes if summary else ():
        if note != said:
            notice("info", note)
