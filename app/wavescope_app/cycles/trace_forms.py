"""Start a profile of a trace, uploaded or on this machine."""

from dataclasses import replace
from pathlib import Path

import streamlit as st

from wavescope.cycles.run import face
from wavescope.errors import WavescopeError
from wavescope.store.runs import Run
from wavescope_app.common import jobs
from wavescope_app.common.data import store, trusted

_FOUND = "found by itself"


def trace_form() -> None:
    with st.form("profile_trace", border=False):
        uploads = st.file_uploader(
            "A VCD or FST, gzipped or not, with any side-cars and source; or a zipped Petal folder",
            accept_multiple_files=True,
        )
        with st.container(horizontal=True, vertical_alignment="bottom"):
            typed = trusted() and st.text_input("Or a path on this machine", placeholder="trace or folder")
            clock = st.text_input("Clock", placeholder=_FOUND, width=200)
            name = st.text_input("Name", placeholder="after the trace", max_chars=200, width=200).strip()
            submitted = st.form_submit_button("Profile", type="primary")
    if not submitted:
        return
    path = (typed or "").strip()
    if not uploads and not path:
        raise WavescopeError("Upload a trace first.")
    options = face.TraceOptions.of({"clock": clock})
    with jobs.saved_uploads(uploads) as files:
        if path:
            jobs.start(face.trace_request(_typed_path(path), extras=files, options=options, name=name))
        jobs.start(face.upload_request(files, options=options, name=name))


def _typed_path(text: str) -> Path:
    try:
        return Path(text.strip("\"'")).expanduser()
    except RuntimeError as error:
        raise WavescopeError(f"{text} names a home folder that does not exist.") from error


def options_form(run: Run, profile: face.StoredProfile) -> None:
    """Profile the same trace again on another clock, with another reset, or over a window of time."""
    options = face.trace_options(run)
    with (
        st.popover("Clock, reset and window", icon=":material/schedule:"),
        st.form(f"clock_{run.id}", border=False),
    ):
        clocks = list(dict.fromkeys([options.clock or _FOUND, _FOUND, *profile.clocks, face.NO_CLOCK]))
        clock = st.selectbox(
            "One clock for all: choose, or type a path", clocks, accept_new_options=True, width=420
        )
        how = "A signal's path; PATH=0 or PATH=1 with its active level; or none."
        reset = st.text_input("Reset", options.reset, placeholder=profile.reset or _FOUND, help=how)
        with st.container(horizontal=True):
            start = st.text_input("From time", options.start, placeholder="the start, or as 200ns")
            end = st.text_input("Up to time", options.end, placeholder="the end, or as 1.5us")
        if st.form_submit_button("Profile again"):
            given = {"clock": None if clock == _FOUND else clock, "reset": reset, "start": start, "end": end}
            _again(run, face.TraceOptions.of(given | {"buses": options.buses}))


def bus_form(run: Run) -> None:
    options, roles = face.trace_options(run), face.protocol_roles()
    with st.popover("Declare a bus", icon=":material/cable:"):
        protocol = st.selectbox("Protocol", list(roles), list(roles).index("valid/ready"), width=520)
        with st.form(f"bus_{run.id}", border=False):
            st.caption("Give each signal's path, or the end of it. Leave out those that the bus lacks.")
            with st.container(horizontal=True, width=520):
                fields = [*roles[protocol], *face.BUS_SETTINGS]
                paths = {role: st.text_input(role, key=f"role_{role}", width=160).strip() for role in fields}
            kept = st.multiselect("Declared so far", options.buses, options.buses) if options.buses else []
            if st.form_submit_button("Profile with these buses"):
                signals = ",".join(f"{role}={path}" for role, path in paths.items() if path)
                _again(run, replace(options, buses=(*kept, *[f"{protocol}:{signals}"] * bool(signals))))


def _again(run: Run, options: face.TraceOptions) -> None:
    jobs.start(face.changed_request(store(), run, options))
