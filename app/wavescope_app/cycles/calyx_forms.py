"""Forms that start a run from Calyx source."""

import re
from dataclasses import replace
from pathlib import Path

import streamlit as st

from wavescope.calyx.run import face
from wavescope.files.temporary import temporary_folder
from wavescope.jobs.rerun import same_request
from wavescope.store.runs import Run
from wavescope_app.common.data import cached, store, trusted
from wavescope_app.common.jobs import saved_uploads, show_command, start
from wavescope_app.common.text import notice
from wavescope_app.cycles import fpga

UNTRUSTED = (
    "A Calyx program can carry any Verilog, so this dashboard runs none: it is not on loopback. "
    "Use the command line, or start the dashboard with --allow-source."
)
_ENTRY = re.compile(rb'component\s+main\b|"toplevel"')
_LONGEST_EDITED_DATA = 100_000  # characters; a text box is no place for more


def source_form() -> None:
    if not trusted():
        notice("info", UNTRUSTED)
        return
    uploads = st.file_uploader(
        "A .futil program, its .data file, and any files that it imports",
        accept_multiple_files=True,
        key="calyx_files",
    )
    # The file with the entry component comes first, and so is the one chosen.
    by_role = sorted(uploads, key=lambda upload: not _ENTRY.search(upload.getvalue()))
    programs = [upload.name for upload in by_role if upload.name.lower().endswith(".futil")]
    data_files = [upload.name for upload in uploads if upload.name.lower().endswith((".data", ".json"))]
    goal = fpga.goal_fields("calyx")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        choices = programs if uploads else [f"sample:{name}" for name in face.sample_programs()]
        program = st.selectbox("Program" if uploads else "Or a sample program", choices)
        data = st.selectbox("Data", data_files) if data_files else None
        simulator = st.selectbox("Simulator", face.SIMULATOR_CHOICES, width=130)
        max_cycles = _cycle_limit(face.DEFAULT_MAX_CYCLES, "calyx_limit")
        profile = st.button("Profile", key="calyx_profile", type="primary", disabled=not program)
        improve = st.button("Improve", key="calyx_improve", disabled=not program)
    if not program:
        notice("warning", "None of these files is a .futil program.")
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


def edit_form(run: Run) -> None:
    """Profile again with edited source, other data, or other passes."""
    setup = cached(face.setup, run)
    if setup is None or not trusted():
        notice("info", UNTRUSTED if setup else "This run came without its source.")
        return
    with st.form(f"calyx_edit_{run.id}", border=False):
        left, right = st.columns([3, 2])
        edited = left.text_area("Source", setup.source, height=520)
        with right:
            passes = _pass_pickers(setup.passes)
            editable = len(setup.data or "") <= _LONGEST_EDITED_DATA
            typed = st.text_area("Data", setup.data, height=120) if editable else None
            upload = st.file_uploader("Or another data file")
            limit = _cycle_limit(setup.max_cycles, f"calyx_limit_{run.id}")
            device = fpga.device_field(f"calyx_edit_{run.id}", run)
            submitted = st.form_submit_button("Rerun with these changes", type="primary")
    if submitted:
        with temporary_folder() as folder:
            program, data_file = Path(folder, "program"), Path(folder, "data")
            program.write_text(edited, encoding="utf-8")
            data_file.write_bytes(upload.getvalue() if upload else (typed or "").encode())
            data = data_file if upload or (typed or "").strip() else None
            request = face.edited_request(same_request(store(), run), program, data, passes, limit)
            start(face.on_fpga(request, device))


def _pass_pickers(current: face.Passes) -> face.Passes:
    def pick(label: str, usual: tuple[str, ...], chosen: tuple[str, ...]) -> tuple[str, ...]:
        options = list(dict.fromkeys((*usual, *chosen)))
        return tuple(st.multiselect(label, options, chosen, accept_new_options=True, placeholder="None"))

    example = "static-promotion:compaction=false"
    return face.Passes(
        pick("Passes to switch off", face.OPTIMISATIONS, current.disable),
        pick("Passes to switch on", face.OFF_BY_DEFAULT, current.enable),
        tuple(st.text_input("Pass options", " ".join(current.options), placeholder=example).split()),
    )


def _cycle_limit(value: int, key: str) -> int:
    value = min(max(value, 1), face.MAX_CYCLES)
    return st.number_input("Cycle limit", 1, face.MAX_CYCLES, value, key=key, width=170)
