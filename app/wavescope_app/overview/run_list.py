"""The overview's table of runs, and what can be done to the ticked ones."""

import pandas as pd
import streamlit as st

from wavescope.store.runs import Run
from wavescope_app.common import url
from wavescope_app.common.data import all_runs, store
from wavescope_app.common.display import table
from wavescope_app.common.jobs import open_run
from wavescope_app.common.runs import COMPARE_ICON, baseline_button, common_exports, run_label
from wavescope_app.common.text import guarded

_ROWS_IN_VIEW = 14  # more would push the actions below the table off a laptop's screen


def run_list(runs: list[Run]) -> list[Run]:
    """Draw the table and return the ticked runs, which the URL keeps."""
    frame = pd.DataFrame([_row(run) for run in runs])
    ticked, selection = url.ticks("ticked", [run.id for run in runs])
    table(
        frame,
        "runs",
        **selection,
        height="content" if len(runs) <= _ROWS_IN_VIEW else 480,
        column_config={
            "open": st.column_config.ButtonColumn("", type="tertiary", width=60, key="open_row"),
            "name": st.column_config.TextColumn(width=230),
            "result": st.column_config.TextColumn(width=390),
            "created": st.column_config.DatetimeColumn("created (UTC)", format="YYYY-MM-DD HH:mm"),
        },
    )
    if click := st.session_state.get("open_row"):
        open_run(runs[click["row"]])
    return [run for run in all_runs() if run.id in ticked]


def run_actions(runs: list[Run]) -> None:
    if not runs:
        st.caption("Tick two runs to compare them. Tick one to rename, annotate, export or delete it.")
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        if len(runs) == 1:
            if st.button("Open", type="primary", icon=":material/arrow_forward:"):
                open_run(runs[0])
            baseline_button(runs[0])
            common_exports(runs[0])
        elif len(runs) == 2 and runs[0].kind == runs[1].kind:
            baseline, candidate = sorted(runs, key=lambda run: (not run.pinned, run.created_at))
            if st.button("Compare", type="primary", icon=COMPARE_ICON):
                st.switch_page("compare/page.py", query_params={"a": baseline.id, "b": candidate.id})
        else:
            st.caption("To compare, tick exactly two runs of one kind.", width="content")
        if st.button("Delete", icon=":material/delete:"):
            _confirm_delete(runs)
    if len(runs) == 1:
        _annotate(runs[0])


def _row(run: Run) -> dict[str, object]:
    return {
        "open": "Open",
        "name": run.name,
        "result": run.headline or run.error or "",
        "kind": run.kind,
        "status": f"{run.status}, baseline" if run.pinned else run.status,
        "created": run.created_at,
        "origin": run.origin,
        "id": run.id,
        "machine": run.machine,
        "notes": run.notes,
    }


def _annotate(run: Run) -> None:
    with st.form(f"annotate_{run.id}"):
        name = st.text_input("Name", run.name, max_chars=200)
        notes = st.text_area("Notes", run.notes, max_chars=10_000)
        if st.form_submit_button("Save"):
            store().annotate(run.id, name=name, notes=notes)
            st.rerun()


@st.dialog("Delete for good?")
def _confirm_delete(runs: list[Run]) -> None:
    st.text("\n".join(map(run_label, runs)))
    st.caption("Their results, logs and kept inputs go too. Export a bundle first to keep a copy.")
    if st.button(f"Delete {len(runs)} run{'s' * (len(runs) > 1)}", type="primary"):
        guarded(lambda: _delete(runs))  # a dialog runs outside the page's own guard


def _delete(runs: list[Run]) -> None:
    store().delete(*(run.id for run in runs))
    st.rerun()
