"""Which rewrite of this model, and which precision, for which shape."""

from functools import partial

import streamlit as st

from wavescope.store.runs import Run
from wavescope.variants.run.face import Results, results
from wavescope_app.common import display
from wavescope_app.common.data import cached
from wavescope_app.common.runs import pick_run
from wavescope_app.common.views import switch
from wavescope_app.variants import subgraphs, whole_model
from wavescope_app.variants.form import search_form

EMPTY = "No searches yet. Start one below, or run `wavescope search encoder`."
_VIEWS = {
    "Model": whole_model.front_view,
    "Speed-up": whole_model.speed_view,
    "Front": subgraphs.front_view,
    "Winners": subgraphs.winners_view,
    "Search": subgraphs.tree_view,
    "Progress": subgraphs.progress_view,
}
_TITLES = {"Model": "Speed against error", "Front": "Subgraphs", "Search": "Search tree"}


def render() -> None:
    run = pick_run("variants", new_run=search_form, exports=_exports, empty=EMPTY)
    if run is None:
        return
    search = cached(results, run)
    if names := _offered(search):
        views = {name: partial(_VIEWS[name], run, search) for name in names}
        switch(views, titles=_TITLES, default=_default(run, search))
    elif not run.active:
        st.info("This run stored no variants.")


def _offered(search: Results) -> list[str]:
    if search.subgraphs.empty:
        return [] if search.speeds.empty else ["Speed-up"]
    return [name for name in _VIEWS if name != "Model" or search.front.shapes]


def _default(run: Run, search: Results) -> str | None:
    """A link may name a variant and no view."""
    if "view" not in st.query_params and {"subgraph", "variant", "x", "y"} & set(st.query_params):
        return "Front"
    return ("Progress" if run.active else "Front") if search.speeds.empty else None


def _exports(run: Run) -> None:
    display.export_button(run, "Plan, to load in your program", "plan", ".json")


render()
