"""Every run with its headline, the job queue, bundles in and out, and what this machine can do."""

import pandas as pd
import streamlit as st

from wavescope.capabilities import CAPABILITY_COLUMNS, capabilities, capability_row
from wavescope.engines import KINDS
from wavescope.jobs import control
from wavescope.store.bundles import SUFFIX
from wavescope.store.runs import Run
from wavescope.store.samples import load_samples
from wavescope_app.common import forms, url
from wavescope_app.common.data import all_runs, store
from wavescope_app.common.display import answer
from wavescope_app.common.fields import with_fields
from wavescope_app.common.jobs import PAGE_OF_KIND, cancel_button, open_bundles, open_run, saved_uploads
from wavescope_app.common.runs import default_run, run_names
from wavescope_app.common.state import address
from wavescope_app.common.text import plain
from wavescope_app.common.views import switch
from wavescope_app.overview.run_list import KIND_NAMES, TICKED, run_actions, run_list

_ENGINE_PAGES = {
    "tuning": ("Landscape", "Which tile sizes make a kernel fastest, shape by shape?"),
    "variants": ("Variants", "Which rewrite makes a PyTorch model fastest?"),
    "cycles": ("Cycles", "Where does a hardware design spend its clock cycles?"),
}
_ALL = "all kinds"


def render() -> None:
    switch({"Runs": _runs, "Queue": _queue, "Import": _import, "This machine": _machine})


def _runs() -> None:
    runs = all_runs()
    answer(*_standing(runs), terms=["run", "sample run"])
    for column, kind in zip(st.columns(len(KINDS)), KINDS, strict=True):
        title, question = _ENGINE_PAGES[kind]
        with column.container(border=True, gap=None):
            st.page_link(PAGE_OF_KIND[kind], label=f"**{title}**", icon=":material/arrow_forward:")
            st.caption(question)
    if not runs:
        st.info("Start a run from any of the three pages above, or load the samples.")
        _samples_button()
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        hint = "Filter by name, note or result"
        words = url.text("Filter", "search", placeholder=hint, hide_label=True, width=240)
        kinds = {_ALL: "All kinds"} | KIND_NAMES
        kind = url.choice("Kind", list(kinds), "kind", show=kinds.__getitem__, hide_label=True, width=150)
        run_actions([run for run in runs if run.id in st.query_params.get_all(TICKED)])
    if found := [run for run in runs if kind in (_ALL, run.kind) and _matches(run, words)]:
        run_list(found)
    else:
        st.info("No run matches. Clear the filter, or choose another kind.")


def _standing(runs: list[Run]) -> tuple[str, str]:
    own = [run for run in runs if run.origin != "sample"]
    if not runs:
        return "There are no runs yet.", ""
    if not own:
        return (
            f"You have no runs yet, so here are {len(runs):,} samples: real measurements to explore.",
            "Open one from the list, or choose a question and press New run.",
        )
    run = default_run(own)
    name = run_names([run])[run.id]
    ending = {"done": f"found: {run.headline}" if run.headline else "is done", "failed": "failed"}
    state = ending.get(run.status, f"{'is' if run.active else 'was'} {run.status}")
    return f"Your latest run, {name}, {state}.", with_fields(run.error or "", run.kind).partition("\n")[0]


def _matches(run: Run, words: str) -> bool:
    parts = (run.id, run.name, run.notes, run.headline, run.status, run.origin, run.command, run.machine)
    text = " ".join(parts).casefold()
    return all(word in text for word in words.casefold().split())


def _queue() -> None:
    queue = control.queue_of(all_runs())
    if not queue:
        answer("Nothing is running.", "Jobs started here or by the wavescope command show up in this list.")
        return
    waiting = f", with {len(queue) - 1:,} more behind it" * (len(queue) > 1)
    order = "Jobs run one at a time, in this order, because two timing jobs at once spoil both."
    answer(f"{queue[0].name} is {queue[0].status}{waiting}.", order, terms=["job"])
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
    answer(
        f"Add runs that were exported as run files ({SUFFIX}).",
        "Any run's Export menu makes one, and importing it runs no code. "
        "For timings or a profiler trace use New run on Landscape, and for a waveform New run on Cycles.",
        terms=["run file"],
    )
    uploads = forms.uploads("Run files", "run_files")
    if st.button("Import", type="primary", disabled=not uploads):
        with saved_uploads(uploads) as paths:
            open_bundles(paths)
    _samples_button()


def _samples_button() -> None:
    if st.button("Load the sample runs"):
        load_samples(store())
        address.go("overview", {})


def _machine() -> None:
    tools = capabilities()
    rows = pd.DataFrame(map(capability_row, tools), columns=CAPABILITY_COLUMNS)
    missing = [tool.name for tool in tools if not tool.found]
    lacks = f"all but {', '.join(missing)}" if missing else "everything"
    answer(f"Of what Wavescope can use, this machine has {lacks}.", f"Runs are stored in {store().path}.")
    st.table(rows.map(plain), hide_index=True)  # which wraps the advice


render()
