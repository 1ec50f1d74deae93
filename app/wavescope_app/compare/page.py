"""Two runs of one kind: whether the candidate is better, and where they differ."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import pandas as pd
import streamlit as st

from wavescope.comparison import Comparison, compare_results, same_subject
from wavescope.cycles.run.face import path_changes
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.run.face import is_trace_run
from wavescope_app.common import url
from wavescope_app.common.data import all_runs, cached, store
from wavescope_app.common.display import answer, sections
from wavescope_app.common.jobs import PAGE_OF_KIND
from wavescope_app.common.runs import baseline_button, run_labels
from wavescope_app.common.sections import (
    ComparisonView,
    comparison_views,
    differing_settings,
    result_sections,
    table_sections,
)
from wavescope_app.common.text import notice, plain
from wavescope_app.common.views import switch
from wavescope_app.cycles.views import difference_view
from wavescope_app.landscape.workload import workload
from wavescope_app.reports.html import render_report

Value = TypeVar("Value")


def render() -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if pair := _pick_pair(all_runs()):
            _actions(*pair)
    if pair is None:
        st.info("A comparison needs two runs of one kind. Open a run and press **Rerun**, or start another.")
        return
    results = _of_pair(compare_results, *pair)
    answer(results.answer, results.reasons, terms=("verdict", "baseline", "noise"), key="page")
    if results.metrics:
        switch(_views(results, *pair))
    sections([*result_sections(results), _of_pair(differing_settings, *pair)], "results")


def _views(results: Comparison, baseline: Run, candidate: Run) -> dict[str, Callable[[], None]]:
    views: dict[str, Callable[[], None]] = {
        name: partial(_figures, view, baseline, candidate)
        for name, view in comparison_views(baseline.kind).items()
    }
    if results.tables:
        views["Tables"] = partial(sections, table_sections(results), "tables")
    if is_trace_run(candidate):
        del views["Side by side"]
    elif baseline.kind == "tuning":
        views["Workload"] = partial(workload, [baseline, candidate], results.doubts)
    if baseline.kind == "cycles":
        views["Flame graph"] = lambda: difference_view(_of_pair(_path_changes, baseline, candidate))
    return views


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

    labels = {key: f"{by_id[key].kind}:  {label}" for key, label in run_labels(runs).items()}
    places = st.container(), st.container(width="content"), st.container()
    with places[2]:
        default = _likeliest_candidate([by_id[key] for key in candidates]).id
        candidate = by_id[url.choice("Candidate", candidates, "b", default=default, show=labels.__getitem__)]
    others = [run for run in runs if run.kind == candidate.kind and run.id != candidate.id]
    with places[0]:
        default = max(others, key=lambda run: _baseline_rank(run, candidate)).id
        ids = [run.id for run in others]
        baseline = by_id[url.choice("Baseline", ids, "a", default=default, show=labels.__getitem__)]
    url.update(a=baseline.id, b=candidate.id)
    if places[1].button("Swap", icon=":material/swap_horiz:"):
        url.update(a=candidate.id, b=baseline.id)
        st.rerun()
    return baseline, candidate


def _likeliest_candidate(runs: list[Run]) -> Run:
    """The newest finished run that has another of its own model: a rerun, where there is one."""
    done = [run for run in runs if run.status == "done"]
    ids = {run.id for run in done}
    ordered = sorted(done, key=lambda run: run.parent_id not in ids)
    paired = (run for run in ordered if any(other is not run and same_subject(run, other) for other in done))
    return next(paired, runs[0])


def _baseline_rank(run: Run, candidate: Run) -> tuple[bool, ...]:
    related = run.id == candidate.parent_id or run.parent_id == candidate.id
    usable = same_subject(run, candidate), run.status == "done"
    return *usable, run.pinned, related, run.name == candidate.name, run.params == candidate.params


def _actions(baseline: Run, candidate: Run) -> None:
    here = store()
    with st.popover("More", icon=":material/more_horiz:"):
        for role, run in (("baseline", baseline), ("candidate", candidate)):
            label = plain(f"Open the {role}: {run.headline or run.status}")
            st.page_link(PAGE_OF_KIND[run.kind], label=label, query_params={"run": run.id})
        st.download_button(
            "HTML report",
            lambda: render_report(here, [baseline, candidate]),
            f"{baseline.id}-against-{candidate.id}.html",
            on_click="ignore",
            icon=":material/download:",
        )
        baseline_button(baseline)
        st.caption("The same in a terminal. With `--fail-above PERCENT` it fails your CI on a regression.")
        st.code(f"wavescope compare {baseline.id} {candidate.id}", language="bash", width=480)


def _of_pair(query: Callable[[Store, Run, Run], Value], baseline: Run, candidate: Run) -> Value:
    def of_ids(store: Store, _candidate_id: str, *identity: object) -> Value:
        return query(store, baseline, candidate)

    # Titles hold the runs' names, which change without a new revision.
    identity = query.__module__, query.__name__, baseline.id, baseline.revision, baseline.name, candidate.name
    return cached(of_ids, candidate, *identity)


render()
