"""Which rewrite of this model, for which shape."""

from functools import partial

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from wavescope.store.runs import Run
from wavescope.variants.run.face import MEMORY, PEERS, Results, Summary, results, summary_of
from wavescope_app.common import display, url
from wavescope_app.common.data import all_runs, cached
from wavescope_app.common.runs import pick_run
from wavescope_app.common.text import notice
from wavescope_app.common.views import switch
from wavescope_app.variants.detail import variant_detail
from wavescope_app.variants.figures import search as figures
from wavescope_app.variants.form import search_form

EMPTY = "No searches yet. Start one below, or run `wavescope search encoder`."


def render() -> None:
    run = pick_run("variants", new_run=search_form, exports=_exports, empty=EMPTY)
    if run is None:
        return
    search = cached(results, run)
    if summary := summary_of(run):
        _headline(summary)
    if run.active:
        st.fragment(_live_progress, run_every=2)(run.id)
    if search.subgraphs.empty:
        if not search.speeds.empty:
            _speedups(run, search)
        elif not run.active:
            st.info("This run stored no variants. Press Rerun, or start a new run.")
        return
    views = {
        "Front": _front,
        "Winners": _winners,
        "Speed-up": _speedups,
        "Search": _search,
        "Progress": _progress,
    }
    switch({name: partial(view, run, search) for name, view in views.items()})


def _exports(run: Run) -> None:
    display.export_button(run, "Plan, for wavescope.load_plan", "plan", ".json")


def _headline(summary: Summary) -> None:
    display.metrics(
        {
            **{f"Over {PEERS.get(peer, peer)}": f"{ratio:.2f}×" for peer, ratio in summary.speedup.items()},
            "Variants kept": f"{len(summary.kept)} of {summary.variants}",
            "Weights": f"{summary.weight_mb:.0f} MB",
            "Largest error": f"{summary.error:.0e}",
            "Search": f"{summary.search_s:.0f} s",
        }
    )
    for note in summary.notes:
        notice("info", note)


def _live_progress(run_id: str) -> None:
    """Only this chart follows a running search, so the front below keeps its zoom."""
    for run in (run for run in all_runs() if run.id == run_id):
        if not (search := cached(results, run)).subgraphs.empty:
            fixed = {"fixedrange": True}  # each new point would undo a zoom
            figure = figures.progress(search).update_layout(height=240, xaxis=fixed, yaxis=fixed)
            display.chart(figure, figures.PROGRESS_HELP, key="live", sources=["measured"])


def _pick_subgraph(search: Results) -> int:
    shares = dict(zip(map(int, search.subgraphs["subgraph"]), search.subgraphs["share"], strict=True))
    return url.choice(
        "Subgraph",
        list(shares),
        "subgraph",
        show=lambda key: f"{search.name(key)}, {shares[key]:.0%} of the time",
    )


def _pick_variant(variants: pd.DataFrame) -> int:
    """Kept variants first, then the front, each by speed."""
    ranked = variants.sort_values(["kept", "on_front", "speedup"], ascending=False)
    numbers = dict(zip(ranked["variant"], map(int, ranked["number"]), strict=True))
    return numbers[url.choice("Variant", list(numbers), "variant")]


def _clickable(figure: go.Figure, how_to_read: str, variants: pd.DataFrame, key: str) -> None:
    def follow_click() -> None:
        for point in st.session_state[key]["selection"]["points"][:1]:
            for variant in variants[variants["number"].isin(point.get("customdata", ()))]["variant"]:
                url.set_param("variant", variant)

    text = f"{how_to_read} Click a variant to see it below."
    figure.layout.update(clickmode="event+select", dragmode="zoom")  # left to Streamlit, they cost a redraw
    display.chart(
        figure, text, key=key, sources=["measured"], on_select=follow_click, selection_mode="points"
    )


def _front(run: Run, search: Results) -> None:
    objectives = [*search.shapes, MEMORY]
    columns = st.columns([5, 3, 3, 2])
    with columns[0]:
        variants = search.variants(_pick_subgraph(search))
    with columns[1]:
        x = url.choice("Across", objectives, "x", show=figures.objective_title)
    with columns[2]:
        others = [objective for objective in objectives if objective != x]
        y = url.choice(
            "Up", others, "y", default=others[max(0, len(others) - 2)], show=figures.objective_title
        )
    with columns[3]:
        number = _pick_variant(variants)
    _clickable(figures.front(variants, x, y, number), figures.FRONT_HELP, variants, "front")
    variant_detail(run, search, variants, number)
    shown = variants[["variant", "kept", "on_front", "speedup", *objectives, "error", "rejected", "rules"]]
    named = shown.rename(columns={o: figures.objective_title(o) for o in objectives})
    display.table(named, "variants", title="Every variant")


def _winners(_: Run, search: Results) -> None:
    finalists = search.finalists()
    if not finalists["chosen"].any():
        st.info("Winners are chosen when the search ends, after its finalists are timed inside the model.")
        return
    display.chart(figures.winners(search), figures.WINNERS_HELP, key="winners", sources=["measured"])
    display.table(finalists, "finalists")


def _speedups(_: Run, search: Results) -> None:
    table = search.speedups()
    if table.empty:
        st.info("The whole model is timed when the search ends.")
        return
    display.chart(figures.speedups(table), figures.SPEEDUP_HELP, key="speedups", sources=["measured"])
    if "inductor" not in set(table["peer"]):
        st.caption("To see Inductor here too, search with `--inductor`, or tick it under New run.")
    display.table(table, "speed-ups")


def _progress(_: Run, search: Results) -> None:
    display.chart(figures.progress(search), figures.PROGRESS_HELP, key="progress", sources=["measured"])


def _search(run: Run, search: Results) -> None:
    left, right = st.columns([3, 1])
    with left:
        variants = search.variants(_pick_subgraph(search))
    with right:
        number = _pick_variant(variants)
    _clickable(figures.tree(variants, number), figures.TREE_HELP, variants, "tree")
    variant_detail(run, search, variants, number)


render()
