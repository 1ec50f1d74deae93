"""The overview's table of runs, and what can be done to the ticked ones."""

import pandas as pd
import streamlit as st

from wavescope.store.runs import Run
from wavescope_app.common import forms, url
from wavescope_app.common.data import store
from wavescope_app.common.display import table
from wavescope_app.common.fields import with_fields
from wavescope_app.common.glossary import explain
from wavescope_app.common.jobs import open_run
from wavescope_app.common.runs import COMPARE_ICON, baseline_button, common_exports, run_labels, run_names
from wavescope_app.common.state import address
from wavescope_app.common.text import guarded, plain

KIND_NAMES = {"tuning": "Kernel", "variants": "Model", "cycles": "Hardware"}
TICKED = "ticked"  # the URL's key
_ROWS_IN_VIEW = 15  # on a laptop's screen
_NOTES_SHOWN = 50
_RESULT_TERMS = ("pick", "held out", "eager", "control overhead", "bottleneck")


def run_list(runs: list[Run]) -> None:
    names = run_names(runs)
    frame = pd.DataFrame([_row(run, names[run.id]) for run in runs])
    _, selection = url.ticks(TICKED, [run.id for run in runs])
    table(
        frame,
        "runs",
        **selection,
        height="content" if len(runs) <= _ROWS_IN_VIEW else 460,
        column_order=["open", "name", "result", "kind", "status", "created", "id"],
        column_config={
            "open": st.column_config.ButtonColumn("", type="tertiary", width=55, key="open_row"),
            "name": st.column_config.TextColumn(width=235),
            "result": st.column_config.TextColumn(width=465, help=explain(*_RESULT_TERMS)),
            "kind": st.column_config.TextColumn(width=75),
            "status": st.column_config.TextColumn(width=115, help=explain("default baseline")),
            "created": st.column_config.DatetimeColumn("created (UTC)", format="YYYY-MM-DD HH:mm", width=120),
            "id": st.column_config.TextColumn(width=85),
        },
    )
    if click := st.session_state.get("open_row"):
        open_run(runs[click["row"]])
    if len(noted := frame.loc[frame["notes"] != "", ["name", "notes"]].head(_NOTES_SHOWN)):
        st.table(noted.map(plain), hide_index=True)  # which wraps its text


def run_actions(runs: list[Run]) -> None:
    """Draw them in the current row."""
    if not runs:
        st.caption("Tick two runs to compare them. Tick one to rename, annotate, export or delete it.")
        return
    if len(runs) == 1:
        if st.button("Open", type="primary", icon=":material/arrow_forward:"):
            open_run(runs[0])
        with st.popover("Name and notes", icon=":material/edit:"):
            _annotate(runs[0])
        with st.popover("Export", icon=":material/download:", disabled=runs[0].active):
            common_exports(runs[0])
        baseline_button(runs[0])
    elif len(runs) == 2 and runs[0].kind == runs[1].kind:
        baseline, candidate = sorted(runs, key=lambda run: (not run.pinned, run.created_at))
        if st.button("Compare", type="primary", icon=COMPARE_ICON):
            address.go("compare", {"a": baseline.id, "b": candidate.id})
    else:
        st.caption("To compare, tick exactly two runs of one kind.", width="content")
    if st.button("Delete", icon=":material/delete:"):
        _confirm_delete(runs)


def _row(run: Run, name: str) -> dict[str, object]:
    baseline = "default baseline" if run.status == "done" else f"{run.status}, baseline"
    return {
        "open": "Open",
        "name": name,
        "result": run.headline or with_fields(run.error or "", run.kind),
        "kind": KIND_NAMES[run.kind],
        "status": baseline if run.pinned else "sample" if run.origin == "sample" else run.status,
        "created": run.created_at,
        "origin": run.origin,
        "id": run.id,
        "machine": run.machine,
        "notes": run.notes,
    }


def _annotate(run: Run) -> None:
    name = st.text_input("Name", run.name, max_chars=200, width=480, **forms.kept(f"name_{run.id}"))
    notes = st.text_area("Notes", run.notes, max_chars=10_000, width=480, **forms.kept(f"notes_{run.id}"))
    if st.button("Save", type="primary"):
        store().annotate(run.id, name=name, notes=notes)
        st.rerun()


@st.dialog("Delete for good?")
def _confirm_delete(runs: list[Run]) -> None:
    st.text("\n".join(run_labels(runs).values()))
    st.caption("Their results, logs and kept inputs go too. Export a run file first to keep a copy.")
    if st.button(f"Delete {len(runs)} run{'s' * (len(runs) > 1)}", type="primary"):
        guarded(lambda: _delete(runs))  # a dialog runs outside the page's own guard


def _delete(runs: list[Run]) -> None:
    store().delete(*(run.id for run in runs))
    st.rerun()
