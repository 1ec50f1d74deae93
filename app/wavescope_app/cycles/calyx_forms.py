"""Forms that start a run from Calyx source."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import streamlit as st
from streamlit.typing import UploadedFile

from wavescope.calyx.run import face
from wavescope.errors import WavescopeError
from wavescope.files.temporary import temporary_folder
from wavescope.jobs.rerun import same_request
from wavescope.store.runs import Run
from wavescope_app.common import forms
from wavescope_app.common.data import cached, store, trusted
from wavescope_app.common.display import answer, caption
from wavescope_app.common.glossary import explain
from wavescope_app.common.jobs import saved_uploads, show_command, start
from wavescope_app.common.text import notice
from wavescope_app.cycles import fpga
from wavescope_app.cycles.editor import edited, editor
from wavescope_app.cycles.trace_forms import UPLOADS

UNTRUSTED = (
    "A Calyx program can carry any Verilog, so this dashboard runs none: it is not on loopback. "
    "Use the command line, or start the dashboard with --allow-source."
)
_ENTRY = re.compile(rb'component\s+main\b|"toplevel"')
_LONGEST_EDITED_DATA = 100_000  # characters; a larger file is replaced, not edited


def source_form() -> None:
    if not trusted():
        notice("info", UNTRUSTED)
        return
    uploads = forms.uploads(
        "A .futil program, its .data file, and any files that it imports",
        UPLOADS,
        help=explain("Calyx", "data file"),
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        program, data = _choose_files(uploads)
        simulator = st.selectbox(
            "Simulator", face.SIMULATOR_CHOICES, width=130, **forms.kept("calyx_simulator")
        )
        max_cycles = _cycle_limit(face.DEFAULT_MAX_CYCLES, "calyx_limit")
        profile = st.button("Profile", key="calyx_profile", type="primary", disabled=not program)
        improve = st.button("Improve", key="calyx_improve", help=explain("improve"), disabled=not program)
    with st.expander("Time and area on an FPGA, and rewrites to leave out"):
        goal = fpga.goal_fields("calyx")
    if not program:
        notice("warning", "None of these files is a .futil program. For a waveform, choose “A trace”, above.")
    elif profile or improve or not uploads:
        with saved_uploads(uploads) as paths:
            saved = dict(zip((upload.name for upload in uploads), paths, strict=True))
            request = face.profile_request(
                saved.get(program, Path(program)),
                saved.get(data or ""),
                simulator=simulator,
                max_cycles=max_cycles,
                flat=bool(uploads),
            )
            # The command names the files as the user has them, not where they were saved.
            shown = {str(path): path.name for path in paths}
            request = replace(request, command=[shown.get(word, word) for word in request.command])
            if profile or improve:
                start(goal.improve(request) if improve else goal.profile(request))
            show_command(goal.profile(request))


def _choose_files(uploads: Sequence[UploadedFile]) -> tuple[str | None, str | None]:
    """The names of the program and of its data. Each choice starts afresh when its files change."""

    def choose(label: str, names: list[str]) -> str | None:
        chosen: str | None = st.selectbox(label, names, **forms.kept(f"calyx_{label}_{'_'.join(names)}"))
        return chosen

    if not uploads:
        return choose("Or a sample program", [f"sample:{name}" for name in face.sample_programs()]), None
    # The file with the entry component comes first, and so is the one chosen.
    by_role = sorted(uploads, key=lambda upload: not _ENTRY.search(upload.getvalue()))
    programs = [upload.name for upload in by_role if upload.name.lower().endswith(".futil")]
    data_files = [upload.name for upload in uploads if upload.name.lower().endswith((".data", ".json"))]
    return choose("Program", programs), choose("Data", data_files) if data_files else None


def edit_form(run: Run) -> None:
    """Profile again with edited source, other data, or other passes."""
    setup = cached(face.setup, run)
    if setup is None or not trusted():
        answer(
            "This program cannot be edited here.", UNTRUSTED if setup else "The run came without its source."
        )
        return
    source_key, data_key = f"source_{run.id}", f"data_{run.id}"
    mend = "Mend" if run.status == "failed" else "Change"
    answer(
        f"{mend} the program or its data, and profile it again as a new run.", terms=["Calyx", "data file"]
    )
    problem, (left, right) = st.container(), st.columns([2, 1])
    with right:
        submitted = st.button("Rerun with these changes", type="primary")
        data = setup.data or ""
        if len(data) <= _LONGEST_EDITED_DATA:
            editor("Data", data_key, data, language="json", height=150)
        uploads = forms.uploads("Or another data file", f"data_file_{run.id}", many=False)
        limit = _cycle_limit(setup.max_cycles, f"calyx_limit_{run.id}")
        device = fpga.device_field(f"calyx_edit_{run.id}", run)
        with st.expander("Compiler passes", expanded=setup.passes != face.Passes()):
            passes = _pass_pickers(setup.passes, run.id)
    error = run.error or ""
    if submitted:
        typed = edited(data_key, data)
        other_data = uploads[0].getvalue() if uploads else None if typed == data else typed.encode()
        try:
            _rerun(run, edited(source_key, setup.source), other_data, passes, limit, device)
        except WavescopeError as refusal:
            with problem:
                notice("error", error := str(refusal))
    with left:
        program = str(run.params.get("program"))
        line = re.match(rf"{re.escape(program)}, line (\d+): (.*)", error)
        fault = (int(line[1]), line[2]) if line else None
        editor(program, source_key, setup.source, language="calyx", height=500, fault=fault)


def _rerun(
    run: Run, source: str, data: bytes | None, passes: face.Passes, limit: int, device: str | None
) -> None:
    """With no `data`, the run's own stays."""
    with temporary_folder() as folder:
        program, data_file = folder / "program", folder / "data"
        program.write_text(source, encoding="utf-8")
        data_file.write_bytes(data or b"")
        earlier = same_request(store(), run)
        request = face.edited_request(earlier, program, None if data is None else data_file, passes, limit)
        start(face.on_fpga(request, device))


def _pass_pickers(current: face.Passes, run_id: str) -> face.Passes:
    def pick(label: str, usual: tuple[str, ...], chosen: tuple[str, ...]) -> tuple[str, ...]:
        options, kept = list(dict.fromkeys((*usual, *chosen))), forms.kept(f"{label}_{run_id}")
        return tuple(
            st.multiselect(label, options, chosen, accept_new_options=True, placeholder="None", **kept)
        )

    example, kept = "static-promotion:compaction=false", forms.kept(f"pass_options_{run_id}")
    caption("The steps by which the compiler turns a program into hardware.")
    return face.Passes(
        pick("Passes to switch off", face.OPTIMISATIONS, current.disable),
        pick("Passes to switch on", face.OFF_BY_DEFAULT, current.enable),
        tuple(st.text_input("Pass options", " ".join(current.options), placeholder=example, **kept).split()),
    )


def _cycle_limit(value: int, key: str) -> int:
    value, hint = (
        min(max(value, 1), face.MAX_CYCLES),
        "The simulation stops here, if the design has not finished.",
    )
    limit: int = st.number_input(
        "Cycle limit", 1, face.MAX_CYCLES, value, help=hint, width=170, **forms.kept(key)
    )
    return limit
