"""The views of a fitted model around one shape: its best config, a slice, and the surface."""

import json
from functools import partial

import pandas as pd
import streamlit as st

from wavescope.tuning.run.face import Pick, Plane, config_label, duration
from wavescope_app.common import display, url
from wavescope_app.common.clicks import follow_clicks
from wavescope_app.common.sections import Source
from wavescope_app.common.text import plain
from wavescope_app.landscape import answers
from wavescope_app.landscape import report as captions
from wavescope_app.landscape.controls import (
    Window,
    choose_window,
    move_to,
    sizes_text,
    typeable,
)
from wavescope_app.landscape.data import Fitted
from wavescope_app.landscape.figures import curves, maps
from wavescope_app.landscape.figures.surface import surface
from wavescope_app.landscape.scene import show_scene

CONTENDERS = 6
LAUNCH_TERMS = ("tile", "step", "wave", "register", "spill", "shared memory", "SM")


def _plane(fit: Fitted, window: Window, config: int | None = None) -> Plane:
    x, y = window.axes
    return fit.compute(fit.landscape.plane, window.base, x, y, window.vendor, config)


def _subject(fit: Fitted, window: Window) -> int | None:
    """The pick at each shape, or one config everywhere, whose waves are then all of one tile."""
    labels = {-1: "The best config at each shape"} | dict(_plane(fit, window).labels)
    labels |= enumerate(fit.landscape.labels)
    with window.options:
        chosen = url.choice("Draw the latency of", list(labels), "of", show=lambda key: typeable(labels[key]))
    return None if chosen < 0 else chosen


def best_view(fit: Fitted) -> None:
    top = st.container()
    window = choose_window(fit, 2)
    pick = fit.compute(fit.landscape.pick, window.shape, window.vendor)
    with top:
        sentence, reasons = answers.best_config(pick, sizes_text(fit, pick.shape), fit.results.setup)
        display.answer(sentence, reasons, terms=[*answers.config_terms(pick.config), "tile", "wave"])
    contenders = fit.compute(fit.landscape.contenders, window.shape, window.vendor)[:CONTENDERS]
    if len(window.axes) == 2:
        _maps(fit, window)
    else:
        staircase(fit, window, contenders[:3])
    facts = fit.landscape.config_facts(window.shape, contenders, fit.results.resources)
    display.table(facts, "contenders", title="The best configs for this shape", terms=LAUNCH_TERMS)
    _for_your_code(pick)


def _maps(fit: Fitted, window: Window) -> None:
    timed = fit.timed.points(window.base, [axis.dim for axis in window.axes])
    subject = _subject(fit, window)
    left, right = st.columns([11, 9])
    with left:
        figure = maps.winners(_plane(fit, window), fit.colours, window.point)
        caption = f"{captions.WINNERS} The cross is your shape; click to move it."
        display.chart(figure, caption, key="winners", sources=["predicted"])
    with right:
        shown = _plane(fit, window, subject)
        whose = "its" if subject is None else f"{fit.landscape.labels[subject]}'s"
        dots = " White dots were timed." if len(timed) else ""
        caption = f"And {whose} latency: darker is faster. {captions.wave_lines(shown)}{dots}"
        display.chart(maps.heatmap(shown, timed, window.point), caption, key="heatmap", terms=["wave"])
    follow_clicks(["winners", "heatmap"], partial(move_to, fit, window))


def _for_your_code(pick: Pick) -> None:
    st.caption(
        f"The best config, for your code. Expect its latency to be off by {pick.expected_error:.0%} or so."
    )
    st.code(json.dumps(pick.config), language=None, wrap_lines=True)


def surface_view(fit: Fitted) -> None:
    top = st.container()
    window = choose_window(fit, 2)
    subject = _subject(fit, window)
    shown = _plane(fit, window, subject)
    with top:
        if min(shown.latency_us.shape) < 2:
            display.answer(
                "A surface needs two sizes along each axis.", "Raise the limits under Options, or open Slice."
            )
            return
        display.answer(*answers.surface(shown, None if subject is None else fit.landscape.labels[subject]))
    show_scene(surface(shown))
    caption = f"Height is latency. {captions.wave_lines(shown)} Drag to turn it."
    display.caption(caption, ["predicted"], ["wave"])


def staircase(fit: Fitted, window: Window, configs: list[int]) -> pd.DataFrame:
    """Along the first axis, through the shape."""
    axis, *others = window.axes
    base = window.base | {other.dim: window.shape[other.dim] for other in others}
    drawn = fit.compute(fit.landscape.line, base, axis, configs)
    timed = fit.timed.points(base, [axis.dim])
    sources: list[Source] = ["predicted", fit.results.setup.source] if len(timed) else ["predicted"]
    dots = " Dots were timed." * bool(len(timed))
    caption = f"Latency {captions.where_fixed(base, [axis.dim])}. {captions.wave_rules(drawn)}{dots}"
    figure = curves.staircase(drawn, timed, axis, fit.colours)
    display.chart(figure, caption, key="staircase", sources=sources, terms=["wave"])
    return drawn


def slice_view(fit: Fitted) -> None:
    top = st.container()
    window = choose_window(fit, 1, with_configs=True)
    if not window.configs:
        with top:
            display.answer("Choose a config to draw.")
        return
    drawn, dim = staircase(fit, window, window.configs), window.axes[0].dim
    pick = fit.compute(fit.landscape.pick, window.shape, window.vendor)
    best = f"{config_label(pick.config)}, at {duration(pick.predicted_us)}"
    with top:
        sentence, _ = answers.next_step(drawn, dim, window.shape[dim])
        detail = f"At {sizes_text(fit, pick.shape)}, the best config is {best}."
        display.answer(sentence, detail, terms=["wave", "config"])
    if lines := [sizes | {"timed shapes": count} for sizes, count in fit.timed.lines(window.base, dim)]:
        with st.expander(plain(f"Slices along {dim} that have timed points")):
            display.table(pd.DataFrame(lines), "timed-slices")
