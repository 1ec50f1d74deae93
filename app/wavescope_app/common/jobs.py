"""Start jobs from a page, and show their progress."""

import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import NoReturn

import streamlit as st
from streamlit.typing import UploadedFile

from wavescope.errors import WavescopeError
from wavescope.files.paths import relative_name
from wavescope.jobs import control
from wavescope.store.runs import Run, RunRequest
from wavescope_app.common.data import all_runs, store, trusted
from wavescope_app.common.sections import PAGE_NAMES
from wavescope_app.common.text import guarded

PAGE_OF_KIND = {kind: f"{name}/page.py" for kind, name in PAGE_NAMES.items()}
_JOBS_SHOWN = 4  # more would push the page off the screen
_RECEIPT = "receipt"
_POLL_S = 1
_IDLE_POLL_S = 4  # only to notice a job that a command has started


def open_run(run: Run) -> NoReturn:
    st.switch_page(PAGE_OF_KIND[run.kind], query_params={"run": run.id})


def start(request: RunRequest) -> NoReturn:
    """Queue the job that the CLI would, and go to its run."""
    _check_trust(request)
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
    with tempfile.TemporaryDirectory() as folder:
        paths = []
        for upload in uploads:
            path = Path(folder) / relative_name(PureWindowsPath(upload.name).name)
            if path.exists():
                raise WavescopeError(f"Two uploads are named {path.name}. Rename one, or zip their folders.")
            try:
                path.write_bytes(upload.getbuffer())
            except OSError as error:
                raise WavescopeError(f"Cannot save {path.name}: {error.strerror}.") from error
            paths.append(path)
        yield paths


def job_strip() -> None:
    """Only this fragment polls, so progress never redraws a chart or resets its zoom."""
    active = st.session_state["jobs_drawn"] = control.queue_of(all_runs())
    st.session_state[_RECEIPT] = _describe(active)  # stands if the page fails before `receipt`
    # The first call is part of the page's own run. A rerun there would forget the click that started it.
    calls = iter([partial(_strip, active)])
    with st.container():
        st.fragment(lambda: guarded(next(calls, _poll)), run_every=_POLL_S if active else _IDLE_POLL_S)()


def receipt() -> None:
    """Call after the page. Each poll brings this hidden field back, and so tells what the browser shows.

    The server cannot know: Streamlit drops a page's messages if a poll arrives just as its script ends,
    and draws the run that a late poll's URL names.
    """
    st.session_state[_RECEIPT] = _describe(st.session_state.get("jobs_drawn", []))
    with st.container(key="unseen_receipt"):
        st.text_input("Drawn", key=_RECEIPT)


def _describe(active: list[Run]) -> str:
    return repr([st.query_params.get("run"), *((run.id, run.status) for run in active)])


def _poll() -> None:
    active = control.queue_of(all_runs())
    if st.session_state.get(_RECEIPT) != _describe(active):
        st.rerun()
    _strip(active)


def _strip(active: list[Run]) -> None:
    for run in active[:_JOBS_SHOWN]:
        progress = control.progress_of(store(), run)
        with st.container(border=True, horizontal=True, vertical_alignment="center", key=f"job_{run.id}"):
            st.badge(run.status, color="blue" if run.status == "running" else "gray")
            st.progress(progress.fraction, width=160)
            st.text(f"{run.name}: {progress.describe()}", width="stretch")
            cancel_button(run, f"cancel_{run.id}")
    if len(active) > _JOBS_SHOWN:
        st.caption(f"{len(active) - _JOBS_SHOWN} more in the queue; the overview lists them.")
