"""Start a profile of a trace, uploaded or on this machine."""

from pathlib import Path

import streamlit as st

from wavescope.cycles.run import face
from wavescope.errors import WavescopeError
from wavescope.store.bundles import is_bundle
from wavescope.store.runs import Run
from wavescope_app.common import forms, jobs
from wavescope_app.common.data import cached, store, trusted
from wavescope_app.common.display import answer
from wavescope_app.common.glossary import explain

UPLOADS = "cycles_files"  # both forms', so that a file which was put in the wrong one can stay
_FOUND = "found by itself"
_OF_A_PROGRAM = (".futil", ".data", ".json", ".sv", ".v")
_FILES = "It may be gzipped. With a Calyx trace, add its source and Petal's JSON files.\n\n"
_FILES += explain("waveform", "side-car") or ""
_CLOCK = "The path of the signal whose rising edges count as cycles, or the end of that path; or none."
_BUS_HELP = {
    "name": "What to call this bus.",
    "source": "The instance that sends or asks.",
    "sink": "The instance that takes or answers.",
}


def trace_form() -> None:
    uploads = forms.uploads(
        "A VCD, FST or GHW waveform, or a zipped folder that has one", UPLOADS, help=_FILES
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        typed = trusted() and st.text_input(
            "Or a path on this machine", placeholder="trace or folder", **forms.kept("trace_path")
        )
        clock = st.text_input(
            "Clock", placeholder=_FOUND, help=_CLOCK, width=200, **forms.kept("trace_clock")
        )
        name = st.text_input(
            "Name", placeholder="after the trace", max_chars=200, width=200, **forms.kept("trace_name")
        ).strip()
        if not st.button("Profile", type="primary"):
            return
    path = (typed or "").strip()
    if not uploads and not path:
        raise WavescopeError("Upload a trace first.")
    options = face.TraceOptions.of({"clock": clock})
    with jobs.saved_uploads(uploads) as files:
        given = [_typed_path(path)] if path else files
        if all(file.name.lower().endswith(_OF_A_PROGRAM) for file in given) and (
            program := next((file for file in given if file.suffix.lower() == ".futil"), None)
        ):
            raise WavescopeError(
                f"{program.name} is a program, not a trace. Choose “A Calyx program”, above."
            )
        if not path and all(map(is_bundle, files)):
            jobs.open_bundles(files)
        if path:
            jobs.start(face.trace_request(given[0], extras=files, options=options, name=name))
        else:
            jobs.start(face.upload_request(files, options=options, name=name))


def _typed_path(text: str) -> Path:
    try:
        return Path(text.strip("\"'")).expanduser()
    except RuntimeError as error:
        raise WavescopeError(f"{text} names a home folder that does not exist.") from error


def settings_view(run: Run, profile: face.StoredProfile) -> None:
    """Profile the same trace again on another clock, reset or window of time, or with more buses."""
    options = face.trace_options(run)
    change = "Change any of these, and profile the same trace again as a new run."
    if profile.cycles:
        found = len(cached(face.table, run, "buses"))
        buses = "1 bus is" if found == 1 else f"{found:,} buses are"
        clock = f"Cycles are counted on {profile.clock}" if profile.clock else "No clock is used"
        reset = f"Cycles in which {profile.reset} holds the design in reset are left out. " * bool(
            profile.reset
        )
        answer(f"{clock}, and {buses} known.", reset + change, terms=["clock cycle", "reset", "bus"])
    else:
        answer("The trace could not be profiled with these settings.", change)
    given = _clock_fields(run, profile, options)
    declared = _bus_fields(run, options)
    if st.button("Profile again", type="primary"):
        jobs.start(face.changed_request(store(), run, face.TraceOptions.of(given | {"buses": declared})))


def _clock_fields(run: Run, profile: face.StoredProfile, options: face.TraceOptions) -> dict[str, object]:
    def text(label: str, value: str, placeholder: str, hint: str | None = None) -> str:
        kept = forms.kept(f"{label}_{run.id}")
        return str(st.text_input(label, value, placeholder=placeholder, help=hint, **kept))

    clocks = list(dict.fromkeys([options.clock or _FOUND, _FOUND, *profile.clocks, face.NO_CLOCK]))
    with st.container(horizontal=True):
        clock = st.selectbox(
            "Clock", clocks, accept_new_options=True, help=_CLOCK, **forms.kept(f"clock_{run.id}")
        )
        hint = "A signal's path; PATH=0 or PATH=1 with the level at which it resets; or none."
        return {
            "clock": None if clock == _FOUND else clock,
            "reset": text("Reset", options.reset, profile.reset or _FOUND, hint),
            "start": text("From time", options.start, "the start, or such as 200ns"),
            "end": text("Up to time", options.end, "the end, or such as 1.5us"),
        }


def _bus_fields(run: Run, options: face.TraceOptions) -> list[str]:
    roles = face.protocol_roles()
    with st.expander("Declare a bus"):
        st.caption(
            "For one that was not found. Give each signal's path, or the end of it. Leave out those it lacks."
        )
        protocol = st.selectbox(
            "Protocol",
            list(roles),
            list(roles).index("valid/ready"),
            width=260,
            **forms.kept(f"protocol_{run.id}"),
        )
        with st.container(horizontal=True):
            paths = {
                role: st.text_input(
                    role, help=_BUS_HELP.get(role), width=160, **forms.kept(f"role_{role}_{run.id}")
                )
                for role in (*roles[protocol], *face.BUS_SETTINGS)
            }
    declared = list(options.buses)
    if declared:
        declared = st.multiselect("Declared so far", declared, declared, **forms.kept(f"buses_{run.id}"))
    signals = ",".join(f"{role}={path.strip()}" for role, path in paths.items() if path.strip())
    return [*declared, *[f"{protocol}:{signals}"] * bool(signals)]
