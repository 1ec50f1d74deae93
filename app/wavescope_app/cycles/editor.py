"""A code editor with line numbers: Ace, served by the dashboard itself.

What is typed stays in the browser's tab, through other views and reloads, and is sent when the editor
loses the focus.
"""

from importlib.metadata import distribution
from pathlib import Path
from typing import Literal

import streamlit as st
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from wavescope_app.common.state import scripts

_SCRIPT = Path(__file__).with_suffix(".js")
_PATH = "ace"
_FILES = str(distribution("django-ace").locate_file("django_ace/static/django_ace/ace"))
ROUTE = Mount(f"/{_PATH}", StaticFiles(directory=_FILES, follow_symlink=True))


def edited(key: str, original: str) -> str:
    """The text of the editor with this key. It can be asked for before the editor is drawn."""
    typed = (st.session_state.get(key) or {}).get("text")
    return original if typed is None else str(typed)


def editor(
    label: str,
    key: str,
    original: str,
    *,
    language: Literal["calyx", "json"],
    height: int,
    fault: tuple[int, str] | None = None,
) -> None:
    """`fault` is a line to mark and go to, with what is wrong there."""
    data = {"label": label, "key": key, "original": original, "language": language, "fault": fault}
    scripts.mount(
        _SCRIPT, key=key, data=data | {"height": height, "path": _PATH}, on_text_change=lambda: None
    )
