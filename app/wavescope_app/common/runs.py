"""The top of each engine's page: choose a run, see how it stands, rerun, compare or export it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable

import streamlit as st

from wavescope.comparison import settings_table
from wavescope.jobs import control
from wavescope.jobs.rerun import rerun_request
from wavescope.store.bundles import SUFFIX
from wavescope.store.runs import Run
from wavescope_app.common import forms, url
from wavescope_app.common.data import all_runs, cached, store
from wavescope_app.common.display import export_button, table
from wavescope_app.common.jobs import cancel_button, resume, start
from wavescope_app.common.state import address
from wavescope_app.common.text import guarded, notice, plain

COMPARE_ICON = ":material/compare_arrows:"
_OF_ANY_RUN = ("run", "view")
_ORIGINS = {"local": "", "bundle": "From a run file", "sample": "Sample"}


def run_names(runs: Iterable[Run]) -> dict[str, str]:
    """By id. Runs of one kind that share a name are numbered, the oldest first."""
    counts: Counter[tuple[str, str]] = Counter()
    numbers = {}
    for run in sorted(all_runs(), key=lambda run: run.created_at):
        counts[run.kind, run.name] += 1
        numbers[run.id] = counts[run.kind, run.name]
    return {run.id: run.name + (f" #{n}" if (n := numbers.get(run.id, 1)) > 1 else "") for run in runs}


def run_labels(runs: Collection[Run]) -> dict[str, str]:
    """By id, for a list to choose from. Each is unique, and says so if its run stopped early."""
    names = run_names(runs)

    def label(run: Run) -> str:
        stopped = run.status * (run.status != "done" and not run.active)
        return "  ·  ".join(
            filter(None, (names[run.id], stopped, run.id, "sample" * (run.origin == "sample")))
        )

    return {run.id: label(run) for run in runs}


def run_label(run: Run) -> str:
    return run_labels([run])[run.id]


def pick_run(
    kind: str,
    *,
    new_run: Callable[[], None],
    exports: Callable[[Run], None] | None = None,
    empty: str,
) -> Run | None:
    """Draw the page's header and return the chosen run, in any status: it may have few rows or none.

    `new_run` draws the forms that start a run, `exports` the engine's own `export_button`s, and `empty`
    (Markdown) says how to make a first run.
    """
    runs = {run.id: run for run in all_runs() if run.kind == kind}
    # Parts that come and go have places of their own. A field that moved would lose what is being typed.
    missing, top, form, status = (st.container(gap="xxsmall") for _ in range(4))
    if (wanted := st.query_params.get("run")) and wanted not in runs:
        with missing:
            notice("warning", f"This database has no {kind} run {wanted}. It may have been deleted.")
    if not runs:
        top.info(empty)
        with form.container(border=True):
            guarded(new_run)
        return None
    with top:
        run, rerun, adding = _toolbar(runs, exports)
        facts = (_ORIGINS[run.origin], run.machine, f"{run.created_at:%Y-%m-%d %H:%M} UTC", run.notes)
        st.caption(plain(" · ".join(filter(None, facts))))
    if adding:
        with form.container(border=True):
            guarded(new_run)
    with status:
        if rerun:
            guarded(lambda: start(rerun_request(store(), run)))
        _status(run)
    return run


def _toolbar(runs: dict[str, Run], exports: Callable[[Run], None] | None) -> tuple[Run, bool, bool]:
    """The chosen run, whether Rerun was pressed, and whether New run is on."""
    with st.container(horizontal=True, vertical_alignment="center"):
        run = _choose(runs)
        with st.container(horizontal=True, vertical_alignment="center", width="content"):
            _comparisons(run, runs)
            again = "Do it again on this machine, as a new run"
            rerun = not run.failed_on_input and st.button("Rerun", icon=":material/replay:", help=again)
        adding = st.toggle("New run", **forms.kept(f"new_run_{run.id}"))
        with st.popover("Export", icon=":material/download:", disabled=run.active):
            common_exports(run)
            if exports and run.status == "done":
                exports(run)
        with st.popover("Details", icon=":material/info:"):
            _details(run)
    return run, rerun, adding


def default_run(runs: Iterable[Run]) -> Run:
    return max(runs, key=lambda run: (run.origin != "sample", run.queued_at))


def _choose(runs: dict[str, Run]) -> Run:
    labels = run_labels(runs.values())
    views: dict[str, address.Params] = st.session_state.setdefault("views_by_run", {})

    def restore(params: address.Params) -> address.Params:
        """A window or a shape chosen in one run means nothing in the next, and waits for a return."""
        views[chosen] = {key: value for key, value in params.items() if key not in _OF_ANY_RUN}
        return views.get(params["run"][0], {}) | {key: params[key] for key in _OF_ANY_RUN if key in params}

    chosen = url.choice(
        "Run",
        list(runs),
        "run",
        default=default_run(runs.values()).id,
        show=labels.__getitem__,
        hide_label=True,
        on_change=lambda: address.edit(restore),
    )
    url.update(run=chosen)
    return runs[chosen]


def common_exports(run: Run) -> None:
    if not run.active:
        export_button(run, f"Run file ({SUFFIX})", "bundle", SUFFIX)
        export_button(run, "HTML report", "html", ".html")


def baseline_button(run: Run) -> None:
    if st.button(
        "Clear default baseline" if run.pinned else "Set as default baseline", icon=":material/flag:"
    ):
        store().set_baseline(run, not run.pinned)
        st.rerun()


def _details(run: Run) -> None:
    if run.command:
        st.caption("The command that reproduces it")
        st.code(run.command, language="bash", wrap_lines=True)
    table(cached(settings_table, run), "settings", width=620, height=280)
    if log := control.read_log(store(), run.id):
        st.caption("Log")
        st.code(log, language=None, height=200, width=620)


def _comparisons(run: Run, runs: dict[str, Run]) -> None:
    default = next((other for other in runs.values() if other.pinned), None)
    original = _original(run, runs)
    baselines = {
        "Compare with the original": original,
        "Compare with the default baseline": None if default == original else default,
    }
    for label, baseline in baselines.items():
        if baseline and baseline.id != run.id and not run.active and run.status != "failed":
            pair = {"a": baseline.id, "b": run.id}
            st.page_link("compare/page.py", label=label, icon=COMPARE_ICON, query_params=pair)


def _original(run: Run, runs: dict[str, Run]) -> Run | None:
    """The nearest run that this one came from and that finished."""
    left = dict(runs)  # run files can make parents a ring
    while parent := left.pop(run.parent_id or "", None):
        if parent.status == "done":
            return parent
        run = parent
    return None


def _status(run: Run) -> None:
    if run.active:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.info(f"This run is {run.status}. The page shows what it has stored, and updates when it ends.")
            st.button("Refresh", icon=":material/refresh:")
            cancel_button(run, "cancel_shown")
    elif run.failed_on_input:
        notice("error", f"This run failed. {run.error}\nThe same input would fail again, so change it first.")
    elif run.status != "done":
        advice = "Resume goes on from what is stored; Rerun starts afresh." if run.resumable else ""
        failed = run.status == "failed"
        ending = "This run failed." if failed else f"This run was {run.status}."
        notice("error" if failed else "warning", f"{ending} {run.error or ''}\n{advice}".strip())
        if run.resumable and st.button("Resume", icon=":material/play_arrow:"):
            guarded(lambda: resume(run))
