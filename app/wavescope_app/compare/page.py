"""Two runs of one kind: what differs in their settings, then in their results."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import pandas as pd
import streamlit as st

from wavescope.comparison import compare_results
from wavescope.cycles.run.face import path_changes
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.run.face import is_trace_run
from wavescope_app.common import url
from wavescope_app.common.data import all_runs, cached, store
from wavescope_app.common.display import sections
from wavescope_app.common.jobs import PAGE_OF_KIND
from wavescope_app.common.runs import baseline_button, run_label
from wavescope_app.common.sections import (
    ComparisonView,
    comparison_views,
    differing_settings,
    result_sections,
    table_sections,
)
from wavescope_app.common.text import notice
from wavescope_app.common.views import switch
from wavescope_app.cycles.views import difference_view
from wavescope_app.landscape.workload import workload
from wavescope_app.reports.html import render_report

Value = TypeVar("Value")


def render() -> None:
    pair = _pick_pair(all_runs())
    if pair is None:
        st.info("A comparison needs two runs of one kind. Open a run and press **Rerun**, or start another.")
        return
    baseline, candidate = pair
    _actions(baseline, candidate)
    for run in pair:
        if run.status != "done":
            notice("warning", f"{run_label(run)} is {run.status}, so only what it has stored is compared.")
    sections([_of_pair(differing_settings, *pair)], "settings", brief=True)
    results = _of_pair(compare_results, *pair)
    sections(result_sections(results), "results", brief=True)
    views: dict[str, Callable[[], None]] = {
        name: partial(_figures, view, *pair) for name, view in comparison_views(baseline.kind).items()
    }
    if results.tables:
        views["Tables"] = partial(sections, table_sections(results), "tables")
    if is_trace_run(baseline) or is_trace_run(candidate):
        del views["Side by side"]
    elif baseline.kind == "tuning":
        views["Workload"] = partial(workload, [baseline, candidate])
    if baseline.kind == "cycles" and results.metrics:
        views["Flame graph"] = lambda: difference_view(_of_pair(_path_changes, baseline, candidate))
    switch(views)


def _path_changes(store: Store, baseline: Run, candidate: Run) -> pd.DataFrame:
    return path_changes(store, baseline.id, candidate.id)


def _figures(view: ComparisonView, baseline: Run, candidate: Run) -> None:
    if drawn := _of_pair(view, baseline, candidate):
        sections(drawn, "figures", abreast=2)
    else:
        st.info("These two runs share nothing to draw here. Try another view, or another baseline.")


def _pick_pair(runs: list[Run]) -> tuple[Run, Run] | None:
    by_id = {run.id: run for run in runs}
    for key in "ab":
        if (wanted := st.query_params.get(key)) and wanted not in by_id:
            notice("warning", f"This database has no run {wanted}. It may have been deleted.")
    kinds = [run.kind for run in runs]
    candidates = [run.id for run in runs if kinds.count(run.kind) > 1]
    if not candidates:
        return None

    def show(run_id: str) -> str:
        return f"{by_id[run_id].kind}:  {run_label(by_id[run_id])}"

    left, right = st.columns(2)
    with right:
        default = next((key for key in candidates if by_id[key].parent_id in by_id), None)
        candidate = by_id[url.choice("Candidate", candidates, "b", default=default, show=show)]
    others = [run for run in runs if run.kind == candidate.kind and run.id != candidate.id]
    with left:
        likeliest = max(others, key=lambda run: _baseline_rank(run, candidate))
        baseline = by_id[url.choice("Baseline", [r.id for r in others], "a", default=likeliest.id, show=show)]
    url.set_later(a=baseline.id, b=candidate.id)
    for column, run in ((left, baseline), (right, candidate)):
        column.text(run.headline or run.status)
    return baseline, candidate


def _baseline_rank(run: Run, candidate: Run) -> tuple[bool, ...]:
    related = run.id == candidate.parent_id or run.parent_id == candidate.id
    alike = is_trace_run(run) == is_trace_run(candidate)
    return alike, run.pinned, related, run.name == candidate.name, run.params == candidate.params


def _actions(baseline: Run, candidate: Run) -> None:
    here = store()
    with st.container(horizontal=True, vertical_alignment="center"):
        if st.button("Swap", icon=":material/swap_horiz:"):
            st.query_params.update(a=candidate.id, b=baseline.id)
            st.rerun()
        baseline_button(baseline)
        st.download_button(
            "HTML report",
            lambda: render_report(here, [baseline, candidate]),
            f"{baseline.id}-against-{candidate.id}.html",
            on_click="ignore",
            icon=":material/download:",
        )
        with st.popover("Command", icon=":material/terminal:"):
            st.code(f"wavescope compare {baseline.id} {candidate.id}", language="bash", width=480)
            st.caption("With `--fail-above PERCENT` it fails your CI on a regression.")
        for role, run in (("baseline", baseline), ("candidate", candidate)):
            st.page_link(PAGE_OF_KIND[run.kind], label=f"Open the {role}", query_params={"run": run.id})


def _of_pair(query: Callable[[Store, Run, Run], Value], baseline: Run, candidate: Run) -> Value:
    def of_ids(store: Store, _candidate_id: str, *identity: object) -> Value:
        return query(store, baseline, candidate)

    # Titles hold the runs' names, which change without a new revision.
    identity = query.__module__, query.__name__, baseline.id, baseline.revision, baseline.name, candidate.name
    return cached(of_ids, candidate, *identity)


render()
