"""Widgets whose value lives in the URL, so that a link restores the view.

Streamlit's own binding stores the displayed label and drops unknown values silently.
"""

from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

import streamlit as st

from wavescope_app.widgets.text import plain

Option = TypeVar("Option")


def set_param(key: str, value: object) -> None:
    if value is None or value == "":
        st.query_params.pop(key, None)
    elif st.query_params.get(key) != str(value):
        st.query_params[key] = str(value)


def int_param(key: str, default: int) -> int:
    try:
        return int(st.query_params.get(key, default))
    except ValueError:
        return default


def choice(
    label: str,
    options: Sequence[Option],
    key: str,
    *,
    default: Option | None = None,
    show: Callable[[Option], str] = str,
    style: Literal["select", "buttons"] = "select",
    hide_label: bool = False,
) -> Option:
    """One of `options`, which must not be empty; the URL holds `str(option)`.

    `buttons` serves as tabs that draw only the chosen view.
    """
    by_text = {str(option): option for option in options}
    wanted = (st.query_params.get(key), None if default is None else str(default), next(iter(by_text)))
    st.session_state[_widget(key)] = next(text for text in wanted if text in by_text)
    draw: Callable[..., str | None] = st.selectbox
    escape: Callable[[str], str] = str
    if style == "buttons":
        draw, escape = st.segmented_control, plain
    text = draw(
        label,
        list(by_text),
        format_func=lambda text: escape(show(by_text[text])),
        key=_widget(key),
        on_change=_to_url,
        args=(key,),
        required=hide_label,  # a visible label would say "(required)"
        label_visibility="collapsed" if hide_label else "visible",
    )
    return by_text[str(text)]


def choices(
    label: str,
    options: Sequence[Option],
    key: str,
    *,
    default: Sequence[Option] = (),
    show: Callable[[Option], str] = str,
    most: int | None = None,
) -> list[Option]:
    by_text = {str(option): option for option in options}
    wanted = st.query_params.get_all(key) or map(str, default)
    st.session_state[_widget(key)] = [text for text in dict.fromkeys(wanted) if text in by_text][:most]
    texts = st.multiselect(
        label,
        list(by_text),
        format_func=lambda text: show(by_text[text]),
        key=_widget(key),
        on_change=_to_url,
        args=(key,),
        max_selections=most,
    )
    return [by_text[text] for text in texts]


def text(label: str, key: str, *, placeholder: str = "", hide_label: bool = False) -> str:
    st.session_state[_widget(key)] = st.query_params.get(key, "")
    return st.text_input(
        label,
        key=_widget(key),
        on_change=_to_url,
        args=(key,),
        placeholder=placeholder,
        label_visibility="collapsed" if hide_label else "visible",
    )


def number(label: str, key: str, *, default: int, low: int, high: int) -> int:
    st.session_state[_widget(key)] = min(max(int_param(key, default), low), high)
    return int(st.number_input(label, low, high, key=_widget(key), on_change=_to_url, args=(key,)))


def toggle(label: str, key: str, *, default: bool = False) -> bool:
    st.session_state[_widget(key)] = st.query_params.get(key, str(default)) == "True"
    return st.toggle(label, key=_widget(key), on_change=_to_url, args=(key,))


def _widget(key: str) -> str:
    return f"url_{key}"


def _to_url(key: str) -> None:
    value = st.session_state[_widget(key)]
    if isinstance(value, list):
        st.query_params[key] = value or [""]  # an emptied list must not fall back to the default
    else:
        set_param(key, value)
