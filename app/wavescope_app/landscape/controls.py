"""Choose which part of shape space to look at."""

from dataclasses import dataclass
from typing import Any

import streamlit as st

from wavescope.tuning.run.face import MAX_SIZE, Axis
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
    labels = fit.landscape.specialization_labels
    if len(labels) == 1:
        return 0
    width = 260 if max(map(len, labels)) < 50 else 600
    return url.choice("Specialization", range(len(labels)), "variant", show=labels.__getitem__, width=width)


def allow_vendor(fit: Fitted) -> bool:
    libraries = fit.landscape.model.is_vendor
    return all(libraries) or (any(libraries) and url.toggle("Vendor library", "vendor", default=True))


def size_input(label: str, key: str, default: int) -> int:
    return url.number(plain(label), key, default=default, low=1, high=MAX_SIZE, width=110)


def choose_window(fit: Fitted, count: int) -> Window:
    """Draws one row of controls for a plane (`count` is 2) or a line (1)."""
    landscape = fit.landscape
    with st.container(horizontal=True, vertical_alignment="bottom"):
        specialization = choose_specialization(fit)
        dims = landscape.free_dims(specialization)
        free: list[str] = []
        for key in "xy"[: min(count, len(dims))]:
            free.append(url.choice(f"{key} axis", [dim for dim in dims if dim not in free], key, width=105))
        base = _fixed_sizes(fit, specialization, free)
        limits = st.container(horizontal=True, width="content")
        with st.container(width="content", gap=None):
            whole = url.toggle("All timed sizes", "whole")
            vendor = allow_vendor(fit)
        if whole:
            return Window(base, [landscape.timed_axis(specialization, dim) for dim in free], vendor)
        if len(free) == 1:
            axes = [landscape.slice_axis(base, free[0], fit.timed.points(base, free))]
        else:
            axes = fit.compute(landscape.first_waves, base, free)
        with limits:
            axes = [Axis(a.dim, 1, size_input(f"{a.dim} up to", f"to_{a.dim}", a.high)) for a in axes]
    return Window(base, axes, vendor)


def _fixed_sizes(fit: Fitted, specialization: int, free: list[str]) -> dict[str, Any]:
    base = fit.landscape.default_shape(specialization, free)
    if len(free) == 1 and (lines := fit.timed.lines(base, free[0])):
        base |= lines[0][0]  # a slice opens where most shapes were timed, so that it has points to show
    base = {name: value for name, value in base.items() if name not in free}
    settable = [dim for dim in fit.landscape.settable_dims if dim in base]
    return base | {dim: size_input(dim, f"at_{dim}", base[dim]) for dim in settable}


def choose_configs(fit: Fitted, window: Window) -> list[int]:
    """Up to four configs; those that lead along the x axis come first."""
    labels = fit.landscape.labels
    base = window.base | {other.dim: other.high for other in window.axes[1:]}
    leaders = fit.compute(fit.landscape.leaders, base, window.axes[0], window.vendor)
    options = list(dict.fromkeys([*leaders, *range(len(labels))]))
    return url.choices("Configs", options, "configs", default=leaders[:2], show=labels.__getitem__, most=4)
