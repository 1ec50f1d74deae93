"""One shape, typed in one box, and the part of shape space to show around it."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from wavescope.errors import WavescopeError
from wavescope.tuning.run.face import MAX_SIZE, Axis, describe
from wavescope_app.common import url
from wavescope_app.common.glossary import explain
from wavescope_app.common.text import plain
from wavescope_app.landscape.data import Fitted

_SIZES, _FRAMED = "sizes", "framed"
_AXES = {"x": "Horizontal axis", "y": "Vertical axis"}
_SHAPE_HELP = "Type the sizes by name or in order, and press Enter. A click on a map sets them too."


@dataclass(frozen=True, slots=True)
class Window:
    shape: dict[str, Any]
    base: dict[str, Any]
    """What stays fixed along the axes."""
    axes: list[Axis]
    vendor: bool
    configs: list[int]
    options: DeltaGenerator
    """Where a view adds its own rarely used controls."""

    @property
    def point(self) -> list[int]:
        return [self.shape[axis.dim] for axis in self.axes]


def choose_specialization(fit: Fitted) -> int:
    labels, keys = fit.landscape.specialization_labels, fit.landscape.model.specialization_keys
    if len(labels) == 1:
        return 0
    width = 230 if max(map(len, labels)) < 50 else 460
    terms = [term for term in ("dtype", "layout", "head_dim", "causal") if term in keys]
    options, hint = range(len(labels)), explain("specialization", *terms)
    return url.choice(
        "Types and settings", options, "variant", show=labels.__getitem__, width=width, help=hint
    )


def allow_vendor(fit: Fitted) -> bool:
    libraries = fit.landscape.model.is_vendor
    if all(libraries) or not any(libraries):
        return bool(all(libraries))
    return url.toggle("Vendor library may win", "vendor", default=True, help=explain("vendor"))


def choose_window(fit: Fitted, count: int, *, with_configs: bool = False) -> Window:
    """Draws one row of controls for a plane (`count` is 2) or a line (1)."""
    landscape, problem = fit.landscape, None
    try:
        typed = _typed_sizes(fit)
    except WavescopeError as error:  # raised once its box is drawn
        typed, problem = {}, error
    with st.container(horizontal=True, vertical_alignment="bottom"):
        chooser = st.container(key="chosen_configs") if with_configs else None
        box = st.container(width=250 if with_configs and len(landscape.settable_dims) < 4 else "stretch")
        specialization = choose_specialization(fit)
        vendor = with_configs or allow_vendor(fit)
        options = st.popover("Options", icon=":material/tune:")
    with options:
        vendor = allow_vendor(fit) if with_configs and count == 1 else vendor
        free = _free_dims(landscape.free_dims(specialization), count)
        base = landscape.base_of(typed, specialization, free) if typed else _usual(fit, specialization, free)
        axes = _axes(fit, specialization, base, free, typed)
    if typed:
        shape = base | landscape.model.mapping.complete(typed)
    else:
        shape = base | {a.dim: _linked_size(a.dim, a.middle) for a in axes}
    with box:
        terms = [dim for dim in landscape.model.mapping.dims if dim in ("m", "topk", "seq_q")]
        hint = f"{_SHAPE_HELP}\n\n{explain('shape', *terms)}"
        url.text("Your shape", _SIZES, default=sizes_text(fit, shape), help=hint)
    with chooser or nullcontext():
        configs = _choose_configs(fit, base, axes) if with_configs else []
    if problem:
        raise problem
    return Window(shape, base, axes, vendor, configs, options)


def _free_dims(dims: list[str], count: int) -> list[str]:
    free: list[str] = []
    for key, label in list(_AXES.items())[: min(count, len(dims))]:
        free.append(url.choice(label, [dim for dim in dims if dim not in free], key))
    return free


def sizes_text(fit: Fitted, shape: dict[str, Any]) -> str:
    return describe({dim: shape[dim] for dim in fit.landscape.settable_dims if dim in shape})


def _typed_sizes(fit: Fitted) -> dict[str, Any]:
    """A dtype or a layout in the text moves to the list beside the box."""
    if not (text := st.query_params.get(_SIZES, "").strip()):
        return {}
    before = url.int_param("variant", 0)
    before = before if before in range(len(fit.landscape.specialization_labels)) else 0
    sizes, specialization = fit.landscape.read_shape(text, before)
    if specialization is not None:
        url.update(variant=specialization, **{_SIZES: describe(sizes)})
    return sizes


def move_to(fit: Fitted, window: Window, point: list[int]) -> None:
    """After a click. The axes are noted with the new text, so that the map stays as it is."""
    moved = window.base | {axis.dim: int(size) for axis, size in zip(window.axes, point, strict=False)}
    text = sizes_text(fit, moved)
    url.update(**{_SIZES: text, _FRAMED: [text, *(f"{axis.dim}={axis.high}" for axis in window.axes)]})


def _linked_size(dim: str, default: int) -> int:
    """A link may give each size by itself."""
    return min(max(url.int_param(f"pick_{dim}", url.int_param(f"at_{dim}", default)), 1), MAX_SIZE)


def _usual(fit: Fitted, specialization: int, free: list[str]) -> dict[str, Any]:
    """A slice opens where most shapes were timed, so that it has points to show, or else as the maps do."""
    landscape = fit.landscape
    base, plane = landscape.default_shape(specialization, free), landscape.free_dims(specialization)[:2]
    if len(free) == 1 and (lines := fit.timed.lines(base, free[0])):
        base |= lines[0][0]
    elif len(free) == 1:
        base |= {a.dim: a.middle for a in fit.compute(landscape.first_waves, base, plane) if a.dim in base}
    base = {name: value for name, value in base.items() if name not in free}
    return base | {dim: _linked_size(dim, base[dim]) for dim in landscape.settable_dims if dim in base}


def _axes(
    fit: Fitted, specialization: int, base: dict[str, Any], free: list[str], typed: dict[str, Any]
) -> list[Axis]:
    landscape = fit.landscape
    if url.toggle("All timed sizes, on log axes", "whole"):
        return [landscape.timed_axis(specialization, dim) for dim in free]
    if len(free) == 1:
        axes = [landscape.slice_axis(base, free[0], fit.timed.points(base, free))]
    else:
        axes = fit.compute(landscape.first_waves, base, free)
    text, *noted = st.query_params.get_all(_FRAMED) or [""]
    kept = dict(each.partition("=")[::2] for each in noted) if text == st.query_params.get(_SIZES) else {}
    limited = []
    for axis in axes:
        usual = axis.reaching(typed.get(axis.dim, 1)).high
        usual = int(high) if (high := kept.get(axis.dim, "")).isdecimal() and len(high) < 11 else usual
        label, key = plain(f"{axis.dim} up to"), f"to_{axis.dim}"
        limited.append(
            Axis(axis.dim, 1, url.number(label, key, default=usual, low=1, high=MAX_SIZE, width=200))
        )
    return limited


def _choose_configs(fit: Fitted, base: dict[str, Any], axes: list[Axis]) -> list[int]:
    """Up to four configs. The list starts with those that lead along the x axis."""
    leaders = fit.compute(
        fit.landscape.leaders, base | {other.dim: other.high for other in axes[1:]}, axes[0]
    )
    options = list(dict.fromkeys([*leaders, *range(len(fit.landscape.labels))]))
    return url.choices(
        "Configs, up to four",
        options,
        "configs",
        default=fit.compute(fit.landscape.rivals, base, axes),
        show=lambda config: typeable(fit.landscape.labels[config]),
        most=4,
        help=explain("config", "warp", "stage"),
    )


def typeable(label: str) -> str:
    """A list filters by what is typed, and keyboards have no ×."""
    return label.replace("×", "x")
