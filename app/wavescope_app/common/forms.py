"""Fields that keep what was entered while they are off the screen."""

from collections.abc import Sequence
from typing import Any

import streamlit as st
from streamlit.typing import UploadedFile


def kept(key: str) -> dict[str, Any]:
    """The arguments for any field that is not in the URL. A field inside `st.form` would still be lost."""
    return {"key": key, "persist_state": "session"}


def uploads(label: str, key: str, *, many: bool = True, **options: Any) -> list[UploadedFile]:
    """`options` go to `st.file_uploader`, which comes back empty once it has been off the screen."""
    held: dict[str, list[UploadedFile]] = st.session_state.setdefault("uploads", {})

    def chosen() -> list[UploadedFile]:
        files = st.session_state.get(key)
        return list(files) if isinstance(files, Sequence) else [files] if files else []

    def changed() -> None:
        held[key] = chosen()

    with st.container(gap="xsmall", width=options.pop("width", "stretch")):
        st.file_uploader(label, accept_multiple_files=many, key=key, on_change=changed, **options)
        if held.get(key) and not chosen():
            with st.container(horizontal=True, vertical_alignment="center"):
                st.text(f"Uploaded before: {', '.join(file.name for file in held[key])}", width="stretch")
                st.button("Remove", key=f"{key}_remove", type="tertiary", on_click=changed)
    return held.get(key, [])
