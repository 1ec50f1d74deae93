"""The server: the pages, and what a browser fetches beside them."""

from pathlib import Path

import streamlit as st

from wavescope_app.common.state import watch
from wavescope_app.cycles import editor

app = st.App(Path(__file__).with_name("navigation.py"), routes=[watch.ROUTE, editor.ROUTE])
