"""The URL of a tab, as its session knows it.

The server writes the URL, and every request brings back the one that the browser had when it was sent. A
request that leaves before a write has arrived brings an old URL, which would undo that write. So the session
remembers which URLs the browser may still be holding, and overrules them.

An adapter. It relies on the script's context saying whether Back or Forward caused a run.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NoReturn

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

Params = dict[str, list[str]]
Edit = Callable[[Params], Params]


@dataclass(slots=True)
class _Address:
    """A plain object: each use of `st.session_state` or `st.query_params` can end a run half way."""

    page: str = ""
    params: Params = field(default_factory=dict)
    outdated: list[Params] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)  # made by callbacks, which run before the page
    left: dict[str, Params] = field(default_factory=dict)  # by page
    drawing: bool = False
    finished: bool = True  # else the next run may be the server's own, which says nothing of the browser

    def move(self, params: Params) -> None:
        if params != self.params and self.params not in self.outdated:
            self.outdated.append(self.params)
        self.params = params


def _address() -> _Address:
    address: _Address = st.session_state.setdefault("address", _Address())
    return address


def page() -> str:
    """The one being drawn, by the name in its URL."""
    return _address().page


def _shown() -> Params:
    return {key: st.query_params.get_all(key) for key in st.query_params}


@contextmanager
def visit(page: str = "") -> Iterator[None]:
    """Draw a page, or a fragment of the current one. Inside, `st.query_params` is up to date."""
    address = _address()
    if address.drawing:
        yield
        return
    brought = _shown()
    _arrive(address, page or address.page, brought)
    while address.edits:
        address.move(address.edits.pop(0)(address.params))
    address.drawing, address.finished = True, False
    try:
        if address.params != brought:
            st.query_params.from_dict(address.params)
        yield
        address.move(_shown())
        address.finished = True
    finally:
        address.drawing = False


def _arrive(address: _Address, page: str, brought: Params) -> None:
    context = get_script_run_ctx()
    by_history = bool(context and context.is_history_navigation)
    if page != address.page:
        address.left[address.page] = address.params
        address.page, address.params, address.outdated, address.edits = page, brought, [], []
        if not brought and not by_history:
            address.move(address.left.get(page, {}))
    elif by_history or (address.finished and brought == address.params):
        address.params, address.outdated = brought, []
    elif brought not in address.outdated:
        address.move(brought)
        if address.finished:  # a link
            address.outdated = []


def edit(change: Edit) -> None:
    """Change the URL, from a page or from a callback."""
    address = _address()
    if not address.drawing:
        address.edits.append(change)
    elif (params := change(shown := _shown())) != shown:
        address.move(params)
        st.query_params.from_dict(params)


def go(page: str, params: Mapping[str, str]) -> NoReturn:
    """Open a page afresh, by the name in its URL."""
    address, wanted = _address(), {key: [value] for key, value in params.items()}
    if page == address.page:
        address.move(wanted)
    st.switch_page(f"{page}/page.py", query_params=wanted)


def redraw() -> NoReturn:
    """Draw the whole page again. A late request may name another page or an old URL; neither counts."""
    address = _address()
    st.switch_page(f"{address.page}/page.py", query_params=address.params)
