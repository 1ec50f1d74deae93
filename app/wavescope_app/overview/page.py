"""Every run with its headline, the job queue, bundles in and out, and what this machine can do."""

import pandas as pd
import streamlit as st

from wavescope.capabilities import CAPABILITY_COLUMNS, capabilities, capability_row
from wavescope.engines import KINDS
from wavescope.jobs import control
from wavescope.store.runs import Run
from wavescope.store.samples import load_samples
from wavescope_app.common import url
from wavescope_app.common.data import all_runs, store
from wavescope_app.common.display import table
from wavescope_app.common.jobs import PAGE_OF_KIND, cancel_button, open_bundles, open_run, saved_uploads
from wavescope_app.common.state import address
from wavescope_app.common.views import switch
from wavescope_app.overview.run_list import run_actions, run_list

_ENGINE_PAGES = {
    "tuning": ("Landscape", "Which tile config for this shape?"),
    "variants": ("Variants", "Which rewrite of this model for this shape?"),
    "cycles": ("Cycles", "What is this design doing in each cycle?"),
}


def render() -> None:
    for column, kind in zip(st.columns(len(KINDS)), KINDS, strict=True):
        title, question = _ENGINE_PAGES[kind]
        with column.container(border=True, gap=None):
            st.page_link(PAGE_OF_KIND[kind], label=f"**{title}**", icon=":material/arrow_forward:")
            st.caption(question)
    switch({"Runs": _runs, "Queue": _queue, "Import": _import, "This machine": _machine})


def _runs() -> None:
    runs = all_runs()
    if not runs:
        st.info("No runs yet. Start one from any of the three pages above, or load the samples.")
        _samples_button()
        return
    search, kinds = st.columns([3, 1])
    with search:
        words = url.text("Search", "search", placeholder="Search names, notes and results", hide_label=True)
    with kinds:
        kind = url.choice("Kind", ["all kinds", *KINDS], "kind", hide_label=True)
    found = [run for run in runs if kind in ("all kinds", run.kind) and _matches(run, words)]
    if found:
        run_actions(run_list(found))
    else:
        st.info("No run matches. Clear the search, or choose another kind.")


def _matches(run: Run, words: str) -> bool:
    parts = (run.id, run.name, run.notes, run.headline, run.status, run.origin, run.command, run.machine)
    text = " ".join(parts).casefold()
    return all(word in text for word in words.casefold().split())


def _queue() -> None:
    queue = control.queue_of(all_runs())
    st.caption("Jobs run one at a time, in this order, because two timing jobs at once spoil both.")
    if not queue:
        st.info("Nothing is running. Jobs started here or by the `wavescope` command show up in this list.")
    for run in queue:
        with st.container(border=True):
            with st.container(horizontal=True, vertical_alignment="center"):
                st.text(f"{run.name} ({run.id}): {run.status}", width="stretch")
                if st.button("Open", key=f"open_{run.id}"):
                    open_run(run)
                cancel_button(run, f"dequeue_{run.id}")
            if log := control.read_log(store(), run.id):
                st.code(log, language=None, height=160)


def _import() -> None:
    st.caption(
        "A bundle is one run in one file, from any run's Export menu or `wavescope export RUN --format "
        "bundle -o FILE`. Importing one runs no code. Timings and profiler traces go to Landscape, and "
        "waveforms to Cycles."
    )
    uploads = st.file_uploader("Run bundles", accept_multiple_files=True)
    if st.button("Import", type="primary", disabled=not uploads):
        with saved_uploads(uploads) as paths:
            open_bundles(paths)
    _samples_button()


def _samples_button() -> None:
    if st.button("Load the sample runs"):
        load_samples(store())
        address.go("overview", {})


def _machine() -> None:
    rows = pd.DataFrame(map(capability_row, capabilities()), columns=CAPABILITY_COLUMNS)
    table(rows, "machine", height="content")
    st.text(f"Database: {store().path}")


render()
