"""Start jobs from a page, and show their progress."""

import html
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import NoReturn

import streamlit as st
from streamlit.typing import UploadedFile

from wavescope.errors import WavescopeError
from wavescope.files.paths import relative_name
from wavescope.files.temporary import temporary_folder
from wavescope.jobs import control
from wavescope.jobs.checking import check_request
from wavescope.store.bundles import read_bundle
from wavescope.store.runs import Run, RunRequest
from wavescope_app.common.data import store, trusted
from wavescope_app.common.sections import PAGE_NAMES
from wavescope_app.common.state import address
from wavescope_app.common.text import notice

PAGE_OF_KIND = {kind: f"{name}/page.py" for kind, name in PAGE_NAMES.items()}


def open_run(run: Run, **params: str) -> NoReturn:
    address.go(PAGE_NAMES[run.kind], {"run": run.id, **params})


def open_bundles(paths: Sequence[Path]) -> NoReturn:
    """Import them and go to the last run, whose page shows `import_notes`."""
    imports = [read_bundle(store(), path) for path in paths]
    st.session_state["imported"] = imports[-1].run.id, [note for each in imports for note in each.notes]
    open_run(imports[-1].run)


def import_notes() -> None:
    """They stay until the user leaves that run, since a page is drawn again whenever the runs change."""
    run_id, notes = st.session_state.get("imported", (None, []))
    if notes and run_id == st.query_params.get("run"):
        notice("info", " ".join(notes))
    elif notes:
        del st.session_state["imported"]


def start(request: RunRequest) -> NoReturn:
    """Queue the job that the CLI would, and go to its run. Bad input is refused before it queues."""
    _check_trust(request)
    with st.spinner("Checking the input"):
        check_request(request)
    open_run(control.submit(store(), request))


def resume(run: Run) -> NoReturn:
    _check_trust(run)
    open_run(control.resume(store(), run.id))


def cancel_button(run: Run, key: str) -> None:
    if st.button("Cancel", key=key, type="tertiary", icon=":material/stop_circle:"):
        control.cancel(store(), run.id)
        st.rerun()


def _check_trust(work: Run | RunRequest) -> None:
    if work.executes and not trusted():
        raise WavescopeError(
            "This run executes code, and the dashboard is not on loopback. "
            "Use the command line, or start the dashboard with --allow-source."
        )


def show_command(request: RunRequest) -> None:
    """The command that does what a form is about to."""
    st.code(shlex.join(["wavescope", *request.command]), language="bash", wrap_lines=True)


@contextmanager
def saved_uploads(uploads: Sequence[UploadedFile]) -> Iterator[list[Path]]:
    """Uploads as files in one folder, under their own names. Call `start` inside the block."""
    with temporary_folder() as folder:
        paths = []
        for upload in uploads:
            path = folder / relative_name(PureWindowsPath(upload.name).name)
            if path.exists():
                raise WavescopeError(f"Two uploads are named {path.name}. Rename one, or zip their folders.")
            try:
                path.write_bytes(upload.getbuffer())
            except OSError as error:
                raise WavescopeError(f"Cannot save {path.name}: {error.strerror}.") from error
            paths.append(path)
        yield paths


def job_strip(runs: list[Run]) -> None:
    """The job that is running. It has a place of its own, so that it moves nothing as it comes and goes."""
    if not (queue := control.queue_of(runs)):
        return
    run, *waiting = queue
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        progress_bar(run)
        if waiting:
            st.badge(f"{len(waiting)} queued", color="gray")
        cancel_button(run, f"cancel_{run.id}")


def progress_bar(run: Run) -> None:
    """`state/watch.js` keeps it moving."""
    progress = control.progress_of(store(), run)
    name, text = html.escape(run.name), html.escape(progress.describe())
    st.html(
        f'<div class="job" data-job="{html.escape(run.id)}"><div><b>{name}</b>: <span>{text}</span></div>'
        f'<progress aria-label="{name}" value="{progress.fraction}"></progress></div>'
    )
