"""Users' text stays text. Streamlit reads Markdown in labels, captions, alerts and metrics."""

import re
from collections.abc import Callable
from typing import Literal

import streamlit as st

from wavescope.errors import WavescopeError
from wavescope_app.common.fields import with_fields
from wavescope_app.common.sections import PAGE_NAMES
from wavescope_app.common.state import address

_KIND_OF_PAGE = {page: kind for kind, page in PAGE_NAMES.items()} | {"compare": "tuning"}  # for its Workload
_NOTICES: dict[str, tuple[str, Literal["red", "orange", "blue"]]] = {
    "error": ("Error", "red"),
    "warning": ("Warning", "orange"),
    "info": ("Note", "blue"),
}


def plain(text: object) -> str:
    """Text for a place that reads Markdown. Prefer `st.text`, which needs none of this."""
    escaped = re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(str(text).split()))
    # Emoji, icons, arrows and bare links are found after unescaping; a word joiner breaks them up unseen.
    return re.sub(r"(\\:(?=\\/|\S+?\\:)|\\@|www(?=\\\.)|\\[-<>~](?=\\[->=]))", "\\1\N{WORD JOINER}", escaped)


def on_page(message: str) -> str:
    """An engine's message, with the fields of this page's forms in place of flags."""
    return with_fields(message, _KIND_OF_PAGE.get(address.page(), ""))


def notice(level: Literal["error", "warning", "info"], text: str) -> None:
    """An alert whose text is shown as it is, but for a command's flags."""
    title, colour = _NOTICES[level]
    with st.container(border=True, horizontal=True, wrap=False):
        st.badge(title, color=colour)
        st.text(on_page(text), width="stretch")


def guarded(action: Callable[[], object]) -> None:
    """Show an expected failure in place, so that the rest of the page still draws."""
    try:
        action()
    except WavescopeError as error:
        notice("error", str(error))
