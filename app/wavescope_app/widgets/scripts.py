"""The scripts that Streamlit fetches when it first draws an element."""

from functools import cache
from pathlib import Path

import streamlit as st

_STATIC = Path(st.__file__).with_name("static")


@cache
def script_url(name: str) -> str | None:
    """Relative to the page. None if this Streamlit names its scripts otherwise, which costs only speed."""
    found = next(_STATIC.glob(f"static/js/{name}.*.js"), None)
    return found.relative_to(_STATIC).as_posix() if found else None
