"""The views of a fitted model: maps, the surface, a slice, and configs side by side."""

from typing import Any

import pandas as pd
import streamlit as st

from wavescope.tuning.run.face import Plane
from wavescope_app.common import display, url
from wavescope_app.common.clicks import follow_clicks
from wavescope_app.common.sections import Source
from wavescope_app.common.text import notice, plain
from wavescope_app.landscape import report as captions
from wavescope_app.landscape.controls import Window, choose_configs, choose_window, size_input
from wavescope_app.landscape.data import Fitted
from wavescope_app.landscape.figures import curves, maps
from wavescope_app.landscape.figures.surface import surface
from wavescope_app.landscape.scene import show_scene


def _plane(fit: Fitted, window: Window, config: int | None = None) -> Plane:
    x, y = window.axes
    return fit.compute(fit.landscape.plane, window.base, x, y, window.vendor, config)


def _subject(fit: Fitted, window: Window) -> int | None:
    """The pick at each shape, or one config everywhere, whose waves are then all of one tile."""
    labels = {-1: "Latency of the pick at each shape"} | dict(_plane(fit, window).labels)
    labels |= enumerate(fit.landscape.labels)
    chosen = url.choice("Latency of", list(labels), "of", show=labels.__getitem__, hide_label=True)
    return None if chosen < 0 else chosen


def maps_view(fit: Fitted) -> None:
    window = choose_window(fit, 2)
    picks = _plane(fit, window)
    dims = [axis.dim for axis in window.axes]
    middle = [int(sizes[len(sizes) // 2]) for sizes in (picks.xs, picks.ys)]
    x, y = (url.int_param(f"pick_{dim}", size) for dim, size in zip(dims, middle, strict=True))
    timed = fit.timed.points(window.base, dims)

    def remember(sizes: list[int]) -> None:
        for dim, size in zip(dims, sizes, strict=False):
            url.set_param(f"pick_{dim}", int(size))

    left, right = st.columns([9, 11])
    with left:
        charted = st.container()
        shown = _plane(fit, window, _subject(fit, window))
        with charted:
            dots = " White dots were timed." if len(timed) else ""
            caption = f"Darker is faster. {captions.wave_lines(shown)}{dots}"
            display.chart(maps.heatmap(shown, timed, (x, y)), caption, key="heatmap", sources=["predicted"])
    with right:
        figure = maps.winners(picks, fit.colours, (x, y))
        caption = f"{captions.WINNERS} Click a shape in either map for the reasons."
        display.chart(figure, caption, key="winners", sources=["predicted"])
    _explained_pick(fit, window, middle)
    follow_clicks(["heatmap", "winners"], remember)


def _explained_pick(fit: Fitted, window: Window, defaults: list[int]) -> None:
    with st.container(border=True, horizontal=True):
        with st.container(width="content"):
            axes = zip(window.axes, defaults, strict=True)
            sizes = {a.dim: size_input(f"Pick for {a.dim}", f"pick_{a.dim}", size) for a, size in axes}
        with st.container():
            reasons, config = fit.landscape.explained_pick(window.base | sizes, window.vendor)
            st.text(reasons, width="stretch")
            st.code(config, language="json", wrap_lines=True)


def surface_view(fit: Fitted) -> None:
    window = choose_window(fit, 2)
    shown = _plane(fit, window, _subject(fit, window))
    if min(shown.latency_us.shape) < 2:
        notice("info", "A surface needs two sizes along each axis. Raise the limits, or open Slice.")
        return
    show_scene(surface(shown))
    display.caption(f"Height is latency. {captions.wave_lines(shown)} Drag to turn it.", ["predicted"])


def _staircase(fit: Fitted, window: Window, base: dict[str, Any], configs: list[int]) -> pd.DataFrame:
    axis = window.axes[0]
    drawn = fit.compute(fit.landscape.line, base, axis, configs)
    timed = fit.timed.points(base, [axis.dim])
    sources: list[Source] = ["predicted", fit.results.setup.source] if len(timed) else ["predicted"]
    caption = captions.STAIRCASE + ("" if len(timed) else " No timed shape lies on this line.")
    display.chart(
        curves.staircase(drawn, timed, axis, fit.colours), caption, key="staircase", sources=sources
    )
    return drawn


def slice_view(fit: Fitted) -> None:
    window = choose_window(fit, 1)
    if configs := choose_configs(fit, window):
        _staircase(fit, window, window.base, configs)
    else:
        notice("info", "Choose a config to draw.")
    _explained_pick(fit, window, [max(window.axes[0].high // 2, 1)])
    dim = window.axes[0].dim
    if lines := [sizes | {"timed shapes": count} for sizes, count in fit.timed.lines(window.base, dim)]:
        with st.expander(plain(f"Slices along {dim} that have timed points")):
            display.table(pd.DataFrame(lines), "timed-slices")


def configs_view(fit: Fitted) -> None:
    window = choose_window(fit, 2)
    first, *rest = window.axes
    with st.container(horizontal=True):
        configs = choose_configs(fit, window)
        base = window.base | {a.dim: size_input(f"Curves at {a.dim}", f"at_{a.dim}", a.high) for a in rest}
    if len(configs) < 2:
        notice("info", "Choose two to four configs to set side by side.")
        return
    left, right = st.columns(2)
    with left:
        drawn = _staircase(fit, window, base, configs)
    with right:
        caption = "How many rounds the device needs to run every tile."
        display.chart(curves.waves(drawn, first, fit.colours), caption, key="waves")
    labels = fit.landscape.labels
    for column, config in zip(st.columns(len(configs) - 1), configs[1:] if rest else [], strict=False):
        with column:
            planes = _plane(fit, window, configs[0]), _plane(fit, window, config)
            figure = maps.ratio_map(*planes, fit.landscape.model.error)
            caption = f"{labels[config]} over {labels[configs[0]]}. {captions.RATIO}"
            display.chart(figure, caption, key=f"ratio_{config}", sources=["predicted"])
    facts = fit.landscape.config_facts(base | {first.dim: first.high}, configs, fit.results.resources)
    display.table(facts, "configs")
    st.caption(
        plain(f"At {first.dim}={first.high:,}. Resources are listed where we compiled the config for a GPU.")
    )
