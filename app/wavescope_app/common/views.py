"""A page's row of views, of which only the chosen one is drawn."""

from collections.abc import Callable, Mapping

import streamlit as st

from wavescope_app.common import url
from wavescope_app.common.state import address
from wavescope_app.common.text import guarded

Views = Mapping[str, Callable[[], object]]


@st.fragment
def switch(views: Views) -> None:
    """A fragment, so that a view's controls do not redraw the top of the page."""
    with address.visit():
        guarded(views[url.choice("View", list(views), "view", style="buttons", hide_label=True)])
