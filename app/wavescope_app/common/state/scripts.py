"""The small scripts that run in the browser."""

from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st

_HERE = Path(__file__).parent


@cache
def _source(script: Path) -> str:
    return "".join(path.read_text(encoding="utf-8") for path in (_HERE / "idle.js", script))


def mount(script: Path, **options: Any) -> Any:
    """Run a script that can call what `idle.js` defines. `options` go to its component."""
    # Each server has its own registry, and registering the same script again changes nothing.
    name = f"wavescope_{script.stem}"
    return st.components.v2.component(name, js=_source(script), isolate_styles=False)(**options)


def keep_history() -> None:
    with st.container(key="unseen_history"):
        mount(_HERE / "history.js", key="history")
