"""The views of a fitted model: maps, the surface, a slice, and configs side by side."""

from typing import Any

import pandas as pd
import streamlit as st

from wavescope.tuning.analysis import landscape
from wavescope.tuning.analysis.landscape import Plane
from wavescope.tuning.analysis.picking import pick
from wavescope.tuning.shapes.geometry import Launch
from wavescope.tuning.shapes.labels import config_label
from wavescope.tuning.shapes.mapping import VENDOR, key
from wavescope_app.common import display, url
from wavescope_app.common.clicks import follow_clicks
from wavescope_app.common.sections import Source
from wavescope_app.common.text import notice, plain
from wavescope_app.landscape import report as captions
from wavescope_app.landscape.controls import Window, choose_configs, choose_window, size_input
from wavescope_app.landscape.data import Fitted, stored
from wavescope_app.landscape.figures import curves, maps
from wavescope_app.landscape.figures.surface import surface
from wavescope_app.landscape.scene import show_scene


def _plane(fit: Fitted, window: Window, config: int | None = None) -> Plane:
    return fit.compute(landscape.plane, window.base, window.axes[0], window.axes[1], window.vendor, config)


def _subject(fit: Fitted, window: Window) -> int | None:
    """The pick at each shape, or one config everywhere, whose waves are then all of one tile."""
    order = list(dict.fromkeys([*_plane(fit, window).labels, *range(len(fit.model.configs))]))
    chosen = url.choice(
        "Latency of",
        [-1, *order],
        "of",
        show=lambda i: "Latency of the pick at each shape" if i < 0 else config_label(fit.model.configs[i]),
        hide_label=True,
    )
    return None if chosen < 0 else chosen


def landscape_view(fit: Fitted) -> None:
    window = choose_window(fit, 2)
    picks, dims = _plane(fit, window), [axis.dim for axis in window.axes]
    middle = [int(sizes[len(sizes) // 2]) for sizes in (picks.xs, picks.ys)]
    x, y = (url.int_param(f"pick_{dim}", size) for dim, size in zip(dims, middle, strict=True))
    timed = landscape.timings_on(fit.observed, window.base, dims)

    def remember(sizes: list[int]) -> None:
        for dim, size in zip(dims, sizes, strict=False):
            url.set_param(f"pick_{dim}", int(size))

    left, right = st.columns([9, 11])
    with left:
        charted = st.container()
        shown = _plane(fit, window, _subject(fit, window))
        with charted:
            dots = " White dots were timed." if len(timed) else ""
            display.chart(
                maps.heatmap(shown, timed, (x, y)),
                captions.heatmap_caption(shown) + dots,
                key="heatmap",
                sources=["predicted"],
            )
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
            sizes = {
                axis.dim: size_input(f"Pick for {axis.dim}", f"pick_{axis.dim}", size) for axis, size in axes
            }
        with st.container():
            chosen = pick(fit.model, window.base | sizes, window.vendor)
            st.text("\n".join(chosen.explain()), width="stretch")
            st.code(key(chosen.config), language="json", wrap_lines=True)


def surface_view(fit: Fitted) -> None:
    window = choose_window(fit, 2)
    shown = _plane(fit, window, _subject(fit, window))
    if min(shown.latency_us.shape) < 2:
        notice("info", "A surface needs two sizes along each axis. Raise the limits, or open Slice.")
        return
    show_scene(surface(shown))
    display.caption(f"{captions.surface_caption(shown)} Drag to turn it.", ["predicted"])


def _staircase(fit: Fitted, window: Window, base: dict[str, Any], configs: list[int]) -> pd.DataFrame:
    axis = window.axes[0]
    drawn, timed = (
        fit.compute(landscape.line, base, axis, configs),
        landscape.timings_on(fit.observed, base, [axis.dim]),
    )
    sources: list[Source] = ["predicted", fit.setup.source] if len(timed) else ["predicted"]
    caption = captions.STAIRCASE + ("" if len(timed) else " No timed shape lies on this line.")
    display.chart(
        curves.staircase(drawn, timed, axis, fit.colours), caption, key="staircase", sources=sources
    )
    return drawn


def slice_view(fit: Fitted) -> None:
    window = choose_window(fit, 1)
    if configs := choose_configs(fit, window, 2):
        _staircase(fit, window, window.base, configs)
    else:
        notice("info", "Choose a config to draw.")
    _explained_pick(fit, window, [max(window.axes[0].high // 2, 1)])
    specialization, dim = fit.model.mapping.specialization(window.base), window.axes[0].dim
    if fit.observed and (lines := landscape.timed_lines(fit.observed, specialization, [dim])):
        with st.expander(plain(f"Slices along {dim} that have timed points")):
            display.table(
                pd.DataFrame([sizes | {"timed shapes": count} for sizes, count in lines]), "timed-slices"
            )


def configs_view(fit: Fitted) -> None:
    window = choose_window(fit, 2)
    first, line = window.axes[0], {}
    with st.container(horizontal=True):
        configs = choose_configs(fit, window, 2)
        for axis in window.axes[1:]:
            line[axis.dim] = size_input(f"Curves at {axis.dim}", f"at_{axis.dim}", axis.high)
    if len(configs) < 2:
        notice("info", "Choose two to four configs to set side by side.")
        return
    left, right = st.columns(2)
    with left:
        drawn = _staircase(fit, window, window.base | line, configs)
    with right:
        caption = "How many rounds the device needs to run every tile."
        display.chart(curves.waves(drawn, first, fit.colours), caption, key="waves")
    labels = [config_label(fit.model.configs[index]) for index in configs]
    for column, config, label in zip(st.columns(len(configs) - 1), configs[1:], labels[1:], strict=True):
        if len(window.axes) == 2:
            with column:
                figure = maps.ratio_map(
                    _plane(fit, window, configs[0]), _plane(fit, window, config), fit.model.error
                )
                caption = f"{label} over {labels[0]}. {captions.RATIO}"
                display.chart(figure, caption, key=f"ratio_{config}", sources=["predicted"])
    display.table(_facts(fit, window.base | line | {first.dim: first.high}, configs), "configs")
    st.caption(
        plain(f"At {first.dim}={first.high:,}. Resources are listed where we compiled the config for a GPU.")
    )


def _facts(fit: Fitted, shape: dict[str, Any], configs: list[int]) -> pd.DataFrame:
    model, resources = fit.model, stored(fit.run).resources
    own = resources[resources["variant"] == key(model.mapping.specialization(shape))].drop_duplicates(
        "config", keep="last"
    )
    rows = []
    for index in configs:
        config = model.configs[index]
        row: dict[str, Any] = {"config": key(config), "predicted_us": model.predict([shape], [config]).item()}
        if VENDOR not in config:
            launch = Launch.of(model.mapping, shape, config, model.sm_count)
            row |= {name: getattr(launch, name) for name in ("grid", "loops", "waves", "last_wave_fill")}
        rows.append(row | {"shapes_timed": int(model.coverage.timings[index])})
    table = pd.DataFrame(rows)
    return landscape.labelled(
        table.merge(own.drop(columns="variant"), how="left", on="config") if len(own) else table
    )
