"""Start a profile of a trace, uploaded or on this machine."""

from pathlib import Path

import streamlit as st

from wavescope.cycles.run import face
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
            typed = trusted() and st.text_input("Or a path on this machine", placeholder="trace or folder")
            clock = st.text_input("Clock", placeholder="found by itself", width=200)
            name = st.text_input("Name", placeholder="after the trace", max_chars=200, width=200).strip()
            submitted = st.form_submit_button("Profile", type="primary")
    if not submitted:
        return
    path = (typed or "").strip()
    if not uploads and not path:
        raise WavescopeError("Upload a trace first.")
    with jobs.saved_uploads(uploads) as files:
        if path:
            jobs.start(face.trace_request(_typed_path(path), extras=files, clock=clock, name=name))
        jobs.start(face.upload_request(files, clock=clock, name=name))


def _typed_path(text: str) -> Path:
    try:
        return Path(text.strip("\"'")).expanduser()
    except RuntimeError as error:
        raise WavescopeError(f"{text} names a home folder that does not exist.") from error


def clock_form(run: Run, profile: face.StoredProfile) -> None:
    """Profile the same trace again on another clock."""
    with st.popover("Clock", icon=":material/schedule:"), st.form(f"clock_{run.id}", border=False):
        options = list(dict.fromkeys([profile.clock or face.NO_CLOCK, *profile.clocks, face.NO_CLOCK]))
        clock = st.selectbox("Choose a signal, or type its path", options, accept_new_options=True, width=420)
        if st.form_submit_button("Profile on this clock"):
            jobs.start(face.clock_request(store(), run, clock))
