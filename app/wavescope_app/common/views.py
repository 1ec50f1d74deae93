"""A page's row of views, of which only the chosen one is drawn."""

from collections.abc import Callable, Mapping

import streamlit as st

from wavescope_app.common import url
from wavescope_app.common.state import address
from wavescope_app.common.text import guarded

Views = Mapping[str, Callable[[], object]]


@st.fragment
def switch(views: Views, titles: Mapping[str, str] | None = None, default: str | None = None) -> None:
    """A fragment, so that a view's controls do not redraw the top of the page.

    The URL names a view by its key, which must last. `titles` give some another name on screen.
    """
    shown = {name: name for name in views} | dict(titles or {})
    with address.visit():
        name = url.choice(
            "View",
            list(views),
            "view",
            default=default,
            show=shown.__getitem__,
            style="buttons",
            hide_label=True,
        )
        guarded(views[name])
