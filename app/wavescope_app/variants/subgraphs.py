"""The views of a model's subgraphs: their fronts, their winners, and how the search went."""

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from wavescope.store.runs import Run
from wavescope.variants.run.face import MEMORY, Results
from wavescope_app.common import display, url
from wavescope_app.common.glossary import explain
from wavescope_app.variants import answers
from wavescope_app.variants.detail import variant_detail
from wavescope_app.variants.figures import search as figures
from wavescope_app.variants.picking import clickable

_TERMS = ("subgraph", "variant", "input shape")


def front_view(run: Run, search: Results) -> None:
    top = st.container()
    chart, controls = st.columns([3, 1], gap="medium")
    with controls:
        subgraph, variants, number = _pick(search)
        objectives = [*search.shapes_of(subgraph), MEMORY]
        x = url.choice("Horizontal axis", objectives, "x", show=figures.objective_title)
        others = [objective for objective in objectives if objective != x]
        default = others[max(0, len(others) - 2)]
        y = url.choice("Vertical axis", others, "y", default=default, show=figures.objective_title)
    with top:
        display.answer(answers.block(search, subgraph, variants), terms=_TERMS)
    with chart:
        _clickable(figures.front(variants, x, y, number), figures.FRONT_HELP, variants, "front")
    variant_detail(run, search, variants, number)
    shown = variants[["variant", "kept", "on_front", "speedup", *objectives, "error", "rejected", "rules"]]
    named = shown.rename(
        columns={"speedup": "speed-up"} | {o: figures.objective_title(o) for o in objectives}
    )
    display.table(named, "variants", title="Every variant", terms=("variant", "front", "error", "rule"))


def winners_view(_: Run, search: Results) -> None:
    finalists = search.finalists()
    if not finalists["chosen"].any():
        display.answer("Winners are chosen when the search ends, and its finalists are timed.")
        return
    display.answer(answers.winners(search), terms=_TERMS)
    display.chart(figures.winners(search), figures.WINNERS_HELP, key="winners", sources=["measured"])
    named = finalists.assign(subgraph=finalists["subgraph"].map(search.name))
    display.table(named, "finalists", title="Every finalist", terms=("finalist", "noise"))


def tree_view(run: Run, search: Results) -> None:
    top = st.container()
    chart, controls = st.columns([3, 1], gap="medium")
    with controls:
        subgraph, variants, number = _pick(search)
    with top:
        display.answer(answers.tree(search, subgraph, variants), terms=_TERMS)
    with chart:
        _clickable(figures.tree(variants, number), figures.TREE_HELP, variants, "tree")
    variant_detail(run, search, variants, number)


def progress_view(run: Run, search: Results) -> None:
    display.answer(answers.progress(search, run.active), terms=_TERMS)
    figure, terms = figures.progress(search), ("front", "hypervolume")
    display.chart(figure, figures.PROGRESS_HELP, key="progress", sources=["measured"], terms=terms)


def _pick(search: Results) -> tuple[int, pd.DataFrame, int]:
    """The subgraph, its variants, and the number of one. Kept variants come first, then the front."""
    shares = dict(zip(map(int, search.subgraphs["subgraph"]), search.subgraphs["share"], strict=True))
    subgraph = url.choice(
        "Subgraph",
        list(shares),
        "subgraph",
        show=lambda key: f"{shares[key]:.0%} of the time: {search.name(key)}",
        help=explain("subgraph"),
    )
    variants = search.variants(subgraph)
    ranked = variants.sort_values(["kept", "on_front", "speedup"], ascending=False)
    numbers = dict(zip(ranked["variant"], map(int, ranked["number"]), strict=True))
    return (
        subgraph,
        variants,
        numbers[url.choice("Variant", list(numbers), "variant", help=explain("variant"))],
    )


def _clickable(figure: go.Figure, how_to_read: str, variants: pd.DataFrame, key: str) -> None:
    def pick(number: int) -> None:
        for variant in variants[variants["number"] == number]["variant"]:
            url.update(variant=variant)

    clickable(figure, f"{how_to_read} Click a variant to see it below.", key, pick, ("front", "rule"))
