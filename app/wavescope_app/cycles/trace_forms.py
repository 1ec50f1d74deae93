"""Start a profile of a trace, uploaded or on this machine."""

from pathlib import Path

import streamlit as st

from wavescope.cycles.run.requests import clock_request, trace_request, upload_request
from wavescope.cycles.waveforms.clocks import NO_CLOCK
from wavescope.errors import WavescopeError
from wavescope.store.runs import Run
from wavescope_app.common import jobs
from wavescope_app.common.data import store, trusted


def trace_form() -> None:
    with st.form("profile_trace", border=False):
        uploads = st.file_uploader(
            "A VCD or FST, gzipped or not, with any side-cars and source; or a zipped Petal folder",
            accept_multiple_files=True,
        )
        with st.container(horizontal=True, vertical_alignment="bottom"):
            typed = (
                st.text_input("Or a path on this machine", placeholder="trace or folder") if trusted() else ""
            )
            clock = st.text_input("Clock", placeholder="found by itself", width=200)
            name = st.text_input("Name", placeholder="after the trace", max_chars=200, width=200).strip()
            submitted = st.form_submit_button("Profile", type="primary")
    if not submitted:
        return
    if not uploads and not typed.strip():
        raise WavescopeError("Upload a trace first.")
    with jobs.saved_uploads(uploads) as files:
        if typed.strip():
            jobs.start(trace_request(_typed_path(typed), extras=files, clock=clock, name=name))
        jobs.start(upload_request(files, clock=clock, name=name))


def _typed_path(text: str) -> Path:
    try:
        return Path(text.strip().strip("\"'")).expanduser()
    except RuntimeError as error:
        raise WavescopeError(f"{text} names a home folder that does not exist.") from error


def clock_form(run: Run) -> None:
    """Profile the same trace again on another clock."""
    with st.popover("Clock", icon=":material/schedule:"), st.form(f"clock_{run.id}", border=False):
        known = [str(path) for path in run.summary.get("clocks", [])]
        options = list(dict.fromkeys([str(run.summary.get("clock") or NO_CLOCK), *known, NO_CLOCK]))
        clock = st.selectbox("Choose a signal, or type its path", options, accept_new_options=True, width=420)
        if st.form_submit_button("Profile on this clock"):
            jobs.start(clock_request(store(), run, clock))
