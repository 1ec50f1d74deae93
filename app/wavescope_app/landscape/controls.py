"""Choose which part of shape space to look at."""

from dataclasses import dataclass
from typing import Any

import streamlit as st

from wavescope.tuning.analysis import landscape
from wavescope.tuning.analysis.landscape import Axis
from wavescope.tuning.shapes.labels import config_label, describe
from wavescope.tuning.shapes.mapping import MAX_SIZE, VENDOR
from wavescope_app.common import url
from wavescope_app.common.text import plain
from wavescope_app.landscape.data import Fitted


@dataclass(frozen=True, slots=True)
class Window:
    base: dict[str, Any]
    """The specialization, and the sizes that stay fixed."""
    axes: list[Axis]
    vendor: bool


def choose_specialization(fit: Fitted) -> int:
    specializations = fit.model.specializations
    if len(specializations) == 1:
        return 0
    differ = {
        name
        for specialization in specializations
        for name in specialization
        if any(v.get(name) != specialization[name] for v in specializations)
    }
    labels = [describe({name: value for name, value in v.items() if name in differ}) for v in specializations]
    width = 260 if max(map(len, labels)) < 50 else 600
    return url.choice("Variant", range(len(specializations)), "variant", show=labels.__getitem__, width=width)


def allow_vendor(fit: Fitted) -> bool:
    libraries = [VENDOR in config for config in fit.model.configs]
    return all(libraries) or (any(libraries) and url.toggle("Vendor library", "vendor", default=True))


def size_input(label: str, key: str, default: int) -> int:
    return url.number(plain(label), key, default=default, low=1, high=MAX_SIZE, width=110)


def choose_window(fit: Fitted, count: int) -> Window:
    """Draws one row of controls for a plane (`count` is 2) or a line (1)."""
    with st.container(horizontal=True, vertical_alignment="bottom"):
        specialization = choose_specialization(fit)
        dims, free = landscape.free_dims(fit.model, specialization), list[str]()
        for key in "xy"[: min(count, len(dims))]:
            free.append(url.choice(f"{key} axis", [dim for dim in dims if dim not in free], key, width=105))
        base = _fixed_sizes(fit, specialization, free)
        limits = st.container(horizontal=True, width="content")
        with st.container(width="content", gap=None):
            whole = url.toggle("All timed sizes", "whole")
            vendor = allow_vendor(fit)
        if whole:
            return Window(
                base, [landscape.measured_axis(fit.model, specialization, dim) for dim in free], vendor
            )
        if len(free) == 1:
            axes = [
                landscape.slice_axis(fit.model, base, free[0], landscape.timings_on(fit.observed, base, free))
            ]
        else:
            axes = fit.compute(landscape.first_waves, base, free)
        with limits:
            highs = [size_input(f"{axis.dim} up to", f"to_{axis.dim}", axis.high) for axis in axes]
    return Window(base, [Axis(dim, 1, high) for dim, high in zip(free, highs, strict=True)], vendor)


def _fixed_sizes(fit: Fitted, specialization: int, free: list[str]) -> dict[str, Any]:
    model = fit.model
    base = landscape.default_shape(model, specialization, free)
    if len(free) == 1 and fit.observed:
        # A slice opens where most shapes were timed, so that it has points to show.
        base |= next(
            iter(landscape.timed_lines(fit.observed, model.specializations[specialization], free)), ({}, 0)
        )[0]
    for index, dim in enumerate(model.mapping.dims):
        never_set = dim in model.mapping.shape_defaults and model.coverage.largest[:, index].max() == 1
        if dim in base and dim not in free and not never_set:
            base[dim] = size_input(dim, f"at_{dim}", base[dim])
    return {name: value for name, value in base.items() if name not in free}


def choose_configs(fit: Fitted, window: Window, default: int) -> list[int]:
    """Up to four configs; those that lead along the x axis come first."""
    model, axis = fit.model, window.axes[0]
    base = window.base | {other.dim: other.high for other in window.axes[1:]}
    leaders = fit.compute(landscape.leaders, base, axis, window.vendor)
    options = list(dict.fromkeys([*leaders, *range(len(model.configs))]))
    return url.choices(
        "Configs",
        options,
        "configs",
        default=leaders[:default],
        show=lambda i: config_label(model.configs[i]),
        most=4,
    )
