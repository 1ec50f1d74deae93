"""Widgets whose value lives in the URL, so that a link, Back and Forward restore the view.

Streamlit's own binding stores the displayed label and drops unknown values silently.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

import streamlit as st

from wavescope_app.common.state import address
from wavescope_app.common.text import notice, plain

Option = TypeVar("Option")
_Width = int | Literal["stretch"]

_URL_CHARS = 2000
_LONG = "long-text-"
_LONG_TEXTS_KEPT = 256
_long_texts: dict[str, str] = {}  # by what stands for them in a URL; oldest first


def update(**values: object) -> None:
    """Set parameters, from a page or a callback. A list repeats its key; None or "" removes it."""

    def texts(value: object) -> list[str]:
        return [str(each) for each in value] if isinstance(value, list) else [str(value)]

    gone = {key for key, value in values.items() if value is None or value in ("", [])}
    changes = {key: texts(value) for key, value in values.items()}
    address.edit(lambda params: {key: value for key, value in (params | changes).items() if key not in gone})


def set_param(key: str, value: object) -> None:
    update(**{key: value})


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
    help: str | None = None,
    on_change: Callable[[], None] | None = None,
) -> Option:
    """One of `options`, which must not be empty; the URL holds `str(option)`.

    `buttons` serves as tabs that draw only the chosen view.
    """
    by_text = {str(option): option for option in options}
    wanted = (st.query_params.get(key), None if default is None else str(default), next(iter(by_text)))
    chosen = next(text for text in wanted if text in by_text)
    draw: Callable[..., object] = partial(st.selectbox, index=list(by_text).index(chosen), width=width)
    if style == "buttons":
        draw = partial(st.segmented_control, default=chosen)
    escape = plain if style == "buttons" else str  # only buttons read Markdown
    draw(
        label,
        list(by_text),
        format_func=lambda text: escape(show(by_text[text])),
        **_bind(key, chosen, on_change, shown=show(by_text[chosen])),
        required=hide_label,  # a visible label would say "(required)"
        label_visibility="collapsed" if hide_label else "visible",
        help=help,
    )
    return by_text[chosen]


def choices(
    label: str,
    options: Sequence[Option],
    key: str,
    *,
    default: Sequence[Option] = (),
    show: Callable[[Option], str] = str,
    most: int | None = None,
    help: str | None = None,
) -> list[Option]:
    by_text = {str(option): option for option in options}
    wanted = st.query_params.get_all(key) or map(str, default)
    texts = [text for text in dict.fromkeys(wanted) if text in by_text][:most]
    labels = {text: show(option) for text, option in by_text.items()}
    # An emptied list must not fall back to the default.
    bound = _bind(key, texts, stored=lambda chosen: chosen or [""])
    st.multiselect(label, list(labels), texts, labels.__getitem__, max_selections=most, help=help, **bound)
    return [by_text[text] for text in texts]


def text(
    label: str,
    key: str,
    *,
    default: str = "",
    placeholder: str = "",
    hide_label: bool = False,
    width: _Width = "stretch",
    help: str | None = None,
) -> str:
    typed = _typed(label, key) or default
    bound = _bind(key, typed, stored=_shortened)
    bound["label_visibility"] = "collapsed" if hide_label else "visible"
    st.text_input(label, typed, placeholder=placeholder, width=width, help=help, **bound)
    return typed


def text_area(label: str, key: str, **options: Any) -> str:
    """Text of any length. `options` go to `st.text_area`."""
    typed = _typed(label, key)
    st.text_area(label, typed, **_bind(key, typed, stored=_shortened), **options)
    return typed


def _shortened(typed: str) -> str:
    """The server keeps what is too long for a URL, and the URL names it."""
    if len(typed) <= _URL_CHARS and not typed.startswith(_LONG):
        return typed
    name = _LONG + hashlib.sha256(typed.encode(errors="replace")).hexdigest()[:32]
    _long_texts[name] = typed
    for oldest in list(_long_texts)[:-_LONG_TEXTS_KEPT]:
        _long_texts.pop(oldest, None)
    return name


def _typed(label: str, key: str) -> str:
    stored = st.query_params.get(key, "")
    if not stored.startswith(_LONG):
        return stored
    if stored not in _long_texts:
        notice("warning", f"The text of “{label}” was too long for this link to hold. Paste it again.")
    return _long_texts.get(stored, "")


def number(
    label: str,
    key: str,
    *,
    default: int,
    low: int,
    high: int,
    width: _Width,
    help: str | None = None,
    on_change: Callable[[], None] | None = None,
) -> int:
    """The bounds are kept here, since a browser would refuse a number but leave it in its box."""

    def bounded(entered: int | None) -> int | None:
        if entered is not None and not low <= entered <= high:
            st.toast(plain(f"“{label}” goes from {low:,} to {high:,}, so it cannot be {entered:,}."))
        return None if entered is None else min(max(entered, low), high)

    value = min(max(int_param(key, default), low), high)
    bound = _bind(key, value, on_change, stored=bounded)
    st.number_input(label, value=value, step=1, **bound, width=width, help=help)
    return value


def ticks(key: str, rows: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """The names that are ticked, and the arguments for a table of these rows. Other rows' ticks are kept."""
    ticked = list(dict.fromkeys(st.query_params.get_all(key)))

    def read(state: Any) -> list[str]:
        chosen = [rows[place] for place in state["selection"]["rows"]]
        return list(
            dict.fromkeys([*(name for name in ticked if name in chosen or name not in rows), *chosen])
        )

    # A selection is row numbers, so it must not outlive the rows that it was made on.
    bound = _bind(key, ticked, read=read, version=hashlib.sha256(repr(rows).encode()).hexdigest()[:8])
    places = [place for place, name in enumerate(rows) if name in ticked]
    selection = {"selection_mode": "multi-row", "selection_default": {"selection": {"rows": places}}}
    return ticked, selection | {"key": bound["key"], "on_select": bound["on_change"]}


def toggle(label: str, key: str, *, default: bool = False, help: str | None = None) -> bool:
    value = st.query_params.get(key, str(default)) == "True"
    st.toggle(label, value, **_bind(key, value), help=help)
    return value


@dataclass(slots=True)
class _Widget:
    value: object
    shown: str | None  # the browser holds an option by its label; None until the user's choice is drawn
    replaced: int = 0


def _bind(
    key: str,
    value: object,
    on_change: Callable[[], None] | None = None,
    *,
    shown: str = "",
    version: str = "",
    read: Callable[[Any], object] = lambda state: state,
    stored: Callable[[Any], object] = lambda value: value,
) -> dict[str, Any]:
    """The arguments that make a widget, which starts at `value`, write its changes to the URL.

    A value is never sent to a widget that the browser has: it could land on top of the user's next change.
    When the page or the URL changes the value, the widget is replaced.
    """
    widget: _Widget = st.session_state.setdefault("url_widgets", {}).setdefault(key, _Widget(value, shown))
    if widget.value != value or widget.shown not in (shown, None):
        widget.replaced += 1
    widget.value, widget.shown = value, shown
    replaced = widget.replaced
    name = f"url_{key}{version}" + (f"-{replaced}" if replaced else "")

    def to_url() -> None:
        # A request also reports widgets that have just been replaced or removed.
        if widget.replaced == replaced and (entered := read(st.session_state[name])) != widget.value:
            set_param(key, stored(entered))
            widget.value, widget.shown = entered, None
            if on_change:
                on_change()

    return {"key": name, "on_change": to_url}
