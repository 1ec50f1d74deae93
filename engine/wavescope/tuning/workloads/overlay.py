"""A trace's matrix products on the latency landscape of a run of the same GPU and dtype."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from wavescope.tuning.analysis.landscape import Axis, Landscape, Plane
from wavescope.tuning.analysis.picking import assumptions
from wavescope.tuning.model.model import Model
from wavescope.tuning.shapes.labels import config_label
from wavescope.tuning.shapes.mapping import GEMM, MAX_SIZE
from wavescope.tuning.trials import Setup
from wavescope.tuning.workloads import sources
from wavescope.tuning.workloads.layers import Layers


@dataclass(frozen=True, slots=True)
class Overlay:
    rows: pd.DataFrame
    """Longest first. `measured_us` and `pick_us` are of one call."""
    notes: list[str]


def why_not(trace: Layers, model: Model, setup: Setup) -> str | None:
    """Why a run's predictions cannot stand beside the trace's times, if they cannot."""
    if model.mapping.dims != GEMM.dims:
        return f"It times {model.mapping.name}, not a GEMM."
    if trace.device is None:
        return "The trace has no GPU times."
    if device := sources.other_device(trace, setup):
        return device
    timed, used = sources.timed_dtypes(model.specializations), sources.dtypes_of(trace)
    if not shared_dtypes(trace, model):
        return f"It times {', '.join(timed) or 'an unstated dtype'}, and the trace has {', '.join(used)}."
    return None


def shared_dtypes(trace: Layers, model: Model) -> list[str]:
    """TF32 is a way to multiply float32, so a float32 run serves for it, with a note."""
    timed = sources.timed_dtypes(model.specializations)
    timed += [sources.TF32] * ("float32" in timed)
    return [dtype for dtype in sources.dtypes_of(trace) if dtype in timed]


def overlay(trace: Layers, model: Model, dtype: str, vendor: bool = True) -> Overlay:
    own = replace(trace, layers=[layer for layer in trace.layers if layer.shape.get("dtype") == dtype])
    calls, notes = sources.calls_of(own, model.mapping, model.specializations)
    shapes = [call.shape for call in calls]
    batch = model.batch(shapes)
    winner, pick_us = model.winners(batch, vendor)
    weight, measured_us = np.array([(call.weight, call.measured_us) for call in calls], float).T
    rows = pd.DataFrame(shapes).assign(
        calls=weight,
        time_us=weight * measured_us,
        measured_us=measured_us,
        pick_us=pick_us,
        speed_up=measured_us / pick_us,
        pick=[config_label(config) for config in model.configs_at(winner)],
        outside_timings=model.outside(batch),
    )
    if others := len(trace.layers) - len(calls):
        notes.append(f"Shapes of another dtype are not drawn: {others:,}.")
    return Overlay(rows, [*notes, *assumptions(model, shapes)])


def plane_under(landscape: Landscape, rows: pd.DataFrame, k: int, vendor: bool = True) -> Plane:
    """Over every m and n of the rows, for single products of this k."""
    x, y = (
        Axis(dim, max(int(rows[dim].min()) // 2, 1), min(int(rows[dim].max()) * 2, MAX_SIZE), log=True)
        for dim in "mn"
    )
    at_k = rows[rows["k"] == k].dropna(axis="columns").iloc[0]
    base = {"k": k, "batch": 1} | {key: at_k[key] for key in ("dtype", "layout") if key in at_k}
    return landscape.plane(base, x, y, vendor)
