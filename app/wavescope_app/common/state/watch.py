"""Follow the jobs without running the page's script.

A fragment that reruns on a timer sends the browser's page, URL and widgets each time. One that crosses a
click undoes it, or makes Streamlit drop the end of the page. So a script polls a route instead.
"""

import hashlib
import secrets
from pathlib import Path

import streamlit as st
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from wavescope.errors import WavescopeError
from wavescope.jobs import control
from wavescope.store.runs import Run
from wavescope_app.common.data import all_runs, store
from wavescope_app.common.state import address, scripts

# Streamlit checks the Host header of its socket alone, and only that socket tells this path.
_PATH = f"jobs/{secrets.token_urlsafe()}"
_POLL_MS = 1000


def statuses(runs: list[Run]) -> str:
    return hashlib.sha256(repr([(run.id, run.status) for run in runs]).encode()).hexdigest()


def _jobs(_request: Request) -> JSONResponse:
    try:
        runs = all_runs()
    except WavescopeError as error:
        return JSONResponse({"error": str(error)}, status_code=503)
    progress = {run.id: control.progress_of(store(), run) for run in runs if run.active}
    shown = {key: {"fraction": each.fraction, "text": each.describe()} for key, each in progress.items()}
    return JSONResponse(
        {"statuses": statuses(runs), "progress": shown}, headers={"Cache-Control": "no-store"}
    )


ROUTE = Route(f"/{_PATH}", _jobs)


def watch(drawn: str) -> None:
    """Call after the page, with the `statuses` from before it. It is drawn again until they are current."""
    with st.container(key="unseen_watch"):
        _watch(drawn)


@st.fragment  # whose request waits for the run in progress, where a whole page's would stop it
def _watch(drawn: str) -> None:
    data = {"path": _PATH, "drawn": drawn, "every": _POLL_MS}
    script = Path(__file__).with_suffix(".js")
    if scripts.mount(script, key="watch", data=data, on_outdated_change=lambda: None).get("outdated"):
        address.redraw()
