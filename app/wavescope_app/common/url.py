"""Widgets whose value lives in the URL, so that a link restores the view.

Streamlit's own binding stores the displayed label and drops unknown values silently.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, TypeVar

import streamlit as st

from wavescope_app.common.text import plain

Option = TypeVar("Option")
_Width = int | Literal["stretch"]


def set_param(key: str, value: object) -> None:
    if value is None or value == "":
        st.query_params.pop(key, None)
    elif st.query_params.get(key) != str(value):
        st.query_params[key] = str(value)


def set_later(**values: str) -> None:
    """Put the page's own choices in the URL, when `deferred_writes` ends."""
    st.session_state["url_deferred"] |= values


@contextmanager
def deferred_writes() -> Iterator[None]:
    """A parameter written early in a visit reaches the browser before the page's path does.

    It would then stay in the history under the path of the page before, for Back to stumble on.
    """
    deferred = st.session_state["url_deferred"] = dict[str, str]()
    yield
    if any(st.query_params.get(key) != value for key, value in deferred.items()):
        st.query_params.update(deferred)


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
    width: _Width = "stretch",
    on_change: Callable[[], None] | None = None,
) -> Option:
    """One of `options`, which must not be empty; the URL holds `str(option)`.

    `buttons` serves as tabs that draw only the chosen view.
    """
    by_text = {str(option): option for option in options}
    wanted = (st.query_params.get(key), None if default is None else str(default), next(iter(by_text)))
    bound = _bind(key, next(text for text in wanted if text in by_text), on_change)
    buttons = style == "buttons"
    draw: Callable[..., str | None] = st.segmented_control if buttons else partial(st.selectbox, width=width)
    escape = plain if buttons else str  # only buttons read Markdown
    text = draw(
        label,
        list(by_text),
        format_func=lambda text: escape(show(by_text[text])),
        **bound,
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
    bound = _bind(key, [text for text in dict.fromkeys(wanted) if text in by_text][:most])
    labels = {text: show(option) for text, option in by_text.items()}
    texts = st.multiselect(label, list(labels), format_func=labels.__getitem__, max_selections=most, **bound)
    return [by_text[text] for text in texts]


def text(
    label: str, key: str, *, placeholder: str = "", hide_label: bool = False, width: _Width = "stretch"
) -> str:
    bound = _bind(key, st.query_params.get(key, ""))
    bound["label_visibility"] = "collapsed" if hide_label else "visible"
    return str(st.text_input(label, placeholder=placeholder, width=width, **bound))


def number(label: str, key: str, *, default: int, low: int, high: int, width: _Width) -> int:
    bound = _bind(key, min(max(int_param(key, default), low), high))
    return int(st.number_input(label, low, high, **bound, width=width))


def toggle(label: str, key: str, *, default: bool = False) -> bool:
    bound = _bind(key, st.query_params.get(key, str(default)) == "True")
    return st.toggle(label, **bound)


def _bind(key: str, value: object, on_change: Callable[[], None] | None = None) -> dict[str, Any]:
    """The arguments that make a widget show `value` and write its changes to the URL.

    When the page itself changes the value, the widget is replaced. Otherwise a poll that left the browser a
    moment earlier would bring the old value back, as though the user had entered it.
    """
    replaced: dict[str, int] = st.session_state.setdefault("widgets_replaced", {})
    if st.session_state.get(_widget(key, replaced), value) != value:
        replaced[key] = replaced.get(key, 0) + 1
    widget = _widget(key, replaced)
    st.session_state[widget] = st.session_state.setdefault("widget_values", {})[key] = value
    return {"key": widget, "on_change": _to_url, "args": (key, widget, on_change)}


def _widget(key: str, replaced: dict[str, int]) -> str:
    return f"url_{key}-{replaced[key]}" if key in replaced else f"url_{key}"


def _to_url(key: str, widget: str, on_change: Callable[[], None] | None) -> None:
    """Only what the user changed.

    A poll that crosses a change of view reports the old view's widgets as changed, along with the old URL.
    """
    if widget != _widget(key, st.session_state["widgets_replaced"]):
        return
    value = st.session_state[widget]
    known = st.session_state["widget_values"]
    if value == known[key]:
        return
    known[key] = value
    if isinstance(value, list):
        st.query_params[key] = value or [""]  # an emptied list must not fall back to the default
    else:
        set_param(key, value)
    if on_change:
        on_change()
