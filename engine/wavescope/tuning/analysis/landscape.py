"""A model's latency over a plane or along a line of shapes, with the timings that lie there."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from wavescope.tuning.model.model import Model
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.model.representative import representative_shapes
from wavescope.tuning.shapes import formulas
from wavescope.tuning.shapes.geometry import Flags, Floats, Ints, Shapes, wave_counts
from wavescope.tuning.shapes.labels import columns_of, config_label, describe, stored_label
from wavescope.tuning.shapes.mapping import MAX_SIZE, VENDOR, Shape

PLANE_STEPS = 64
LINE_STEPS = 400
WAVES_SHOWN = 6
_FIXED_BY_A_MODEL = ("experts", "topk", "kv_heads")


@dataclass(frozen=True, slots=True)
class Axis:
    dim: str
    low: int
    high: int
    log: bool = False

    def sizes(self, steps: int) -> Floats:
        """Multiples of 8 where there is room, since ragged sizes are another, slower landscape."""
        if self.log:
            raw = np.geomspace(self.low, self.high, steps)
            unit = np.where(raw < 16, 1, np.maximum(2 ** (np.floor(np.log2(raw)) - 3), 8))
            return np.unique(np.round(raw / unit) * unit)
        step = max(np.ceil((self.high - self.low + 1) / steps), 1)
        step = step if self.high < 64 else max(2 ** np.ceil(np.log2(step)), 8)
        sizes = np.arange(np.ceil(self.low / step), self.high // step + 1, dtype=float) * float(step)
        return sizes if len(sizes) else np.array([float(self.high)])


@dataclass(frozen=True, slots=True)
class Plane:
    """Matrices are [y, x]."""

    x: Axis
    y: Axis
    xs: Floats
    ys: Floats
    config: Ints
    latency_us: Floats
    waves: Floats
    """NaN where a vendor library runs."""
    ruler: str
    ruler_waves: Floats
    """Waves of one tile config, the `ruler`, everywhere: boundaries of several would cross and break."""
    outside: Flags
    labels: Mapping[int, str]
    """Of the configs in the plane, largest region first."""


def _sweep(model: Model, base: Shape, sizes: Mapping[str, Floats]) -> Shapes:
    return Shapes.sweep(
        model.mapping,
        {**model.specializations[model.nearest_specialization(model.mapping.specialization(base))], **base},
        sizes,
    )


def plane(
    model: Model, base: Shape, x: Axis, y: Axis, vendor: bool = True, config: int | None = None
) -> Plane:
    """The pick at each shape, or else one config."""
    xs, ys = x.sizes(PLANE_STEPS), y.sizes(PLANE_STEPS)
    across, up = np.meshgrid(xs, ys)
    batch = _sweep(model, base, {x.dim: across.ravel(), y.dim: up.ravel()})
    if config is None:
        winner, latency_us = model.winners(batch, vendor)
    else:
        winner, latency_us = np.full(len(batch), config), model.predict(batch, [model.configs[config]])
    used, position, area = np.unique(winner, return_inverse=True, return_counts=True)
    waves = wave_counts(batch.launches(model.configs_at(used))[0], model.sm_count)
    waves[:, [VENDOR in model.configs[int(i)] for i in used]] = np.nan
    order = np.argsort(-area, kind="stable")
    ruler = next((i for i in order if VENDOR not in model.configs[used[i]]), order[0])
    labels = {int(i): config_label(model.configs[int(i)]) for i in used[order]}
    return Plane(
        x,
        y,
        xs,
        ys,
        winner.reshape(across.shape),
        latency_us.reshape(across.shape),
        waves[np.arange(len(batch)), position].reshape(across.shape),
        labels[used[ruler]],
        waves[:, ruler].reshape(across.shape),
        model.outside(batch).reshape(across.shape),
        labels,
    )


def line(model: Model, base: Shape, axis: Axis, configs: Sequence[int]) -> pd.DataFrame:
    """`size`, `config` (its index), `label`, `predicted_us`, `grid` and `waves` along the axis."""
    sizes = axis.sizes(LINE_STEPS)
    batch, chosen = _sweep(model, base, {axis.dim: sizes}), model.configs_at(configs)
    grid = np.where([VENDOR in config for config in chosen], np.nan, batch.launches(chosen)[0]).T.ravel()
    return pd.DataFrame(
        {
            "size": np.tile(sizes, len(chosen)),
            "config": np.repeat(configs, len(sizes)),
            "label": np.repeat([config_label(config) for config in chosen], len(sizes)),
            "predicted_us": model.predict(batch, chosen).T.ravel(),
            "grid": grid,
            "waves": wave_counts(grid, model.sm_count),
        }
    )


def leaders(model: Model, base: Shape, axis: Axis, vendor: bool = True) -> list[int]:
    """Candidates along a line: those that win most first, then by their mean distance from the pick."""
    cost = model.rank(_sweep(model, base, {axis.dim: axis.sizes(PLANE_STEPS)}), vendor)[1]
    wins = np.bincount(cost.argmin(axis=1), minlength=cost.shape[1])
    nearness = (cost.min(axis=1, keepdims=True) / cost).mean(axis=0)
    return [int(i) for i in np.lexsort((-nearness, -wins)) if nearness[i] > 0]


def by_importance(model: Model) -> list[int]:
    """Every config: the winners of the first view, then those that win most on shapes like the timed ones."""
    dims = free_dims(model, 0)[:2]
    base = default_shape(model, 0, dims)
    grid = np.meshgrid(*(axis.sizes(PLANE_STEPS // 2) for axis in first_waves(model, base, dims)))
    view = _sweep(model, base, dict(zip(dims, map(np.ravel, grid), strict=True)))
    first, later = (
        np.bincount(model.winners(batch)[0], minlength=len(model.configs))
        for batch in (view, representative_shapes(model, 0, 400))
    )
    return [int(index) for index in np.lexsort((-model.coverage.timings, -later, -first))]


def default_shape(model: Model, specialization: int, free: Sequence[str]) -> dict[str, Any]:
    """Typical sizes, as powers of two where those lie in the timed range, less dims tied to another."""
    shape, coverage, dims = model.typical_shape(specialization), model.coverage, model.mapping.dims
    inducing = model.residuals.inducing_points
    for index, dim in enumerate(dims):
        # A long inner loop makes each wave's step stand out from the fixed costs.
        deepen = 4 if dim in formulas.names(model.mapping.loops) - formulas.names(model.mapping.grid) else 1
        rounded = int(2 ** np.ceil(np.log2(shape[dim]))) * deepen
        shape[dim] = rounded if rounded <= coverage.largest[specialization, index] else shape[dim]
        leader = model.mapping.shape_defaults.get(dim, "")
        if (
            dim not in free
            and leader in dims
            and (inducing[:, index] == inducing[:, dims.index(leader)]).all()
        ):
            del shape[dim]
    return shape


def slice_axis(model: Model, base: Shape, dim: str, timed: pd.DataFrame) -> Axis:
    """The first waves, stretched to take in the nearest timed points."""
    axis = first_waves(model, base, [dim])[0]
    sizes = np.unique(timed["size_0"])
    high = max(axis.high, int(sizes[min(3, len(sizes) - 1)] * 1.05)) if len(sizes) else axis.high
    return Axis(dim, 1, min(high, MAX_SIZE))


def free_dims(model: Model, specialization: int) -> list[str]:
    """The dims, with those that the timings vary first."""
    varies = model.coverage.smallest[specialization] < model.coverage.largest[specialization]
    order = sorted(
        zip(model.mapping.dims, varies, strict=True), key=lambda d: (not d[1], d[0] in _FIXED_BY_A_MODEL)
    )
    return [dim for dim, _ in order]


def measured_axis(model: Model, specialization: int, dim: str, log: bool = True) -> Axis:
    index = model.mapping.dims.index(dim)
    low, high = (
        int(model.coverage.smallest[specialization, index]),
        int(model.coverage.largest[specialization, index]),
    )
    return (
        Axis(dim, low, high, log) if low < high else Axis(dim, max(low // 4, 1), min(high * 4, MAX_SIZE), log)
    )


def first_waves(model: Model, base: Shape, dims: Sequence[str]) -> list[Axis]:
    """Linear axes that reach the first few waves, where the steps are large enough to see."""
    specialization = model.nearest_specialization(model.mapping.specialization(base))
    limits = np.array([measured_axis(model, specialization, dim).high for dim in dims])
    least = 4 * model.coverage.smallest[specialization, [model.mapping.dims.index(dim) for dim in dims]]
    ladder = np.minimum(np.maximum(np.outer(2.0 ** np.arange(2, 24), [1, 1.5]).reshape(-1, 1), least), limits)
    batch = _sweep(model, base, dict(zip(dims, ladder.T, strict=True)))
    winner = model.winners(batch, vendor=all(VENDOR in config for config in model.configs))[0]
    grid = batch.launches(model.configs)[0][np.arange(len(batch)), winner]
    # Small shapes pick small tiles, so the count must stay high from there on.
    enough = np.minimum.accumulate(grid[::-1])[::-1] >= max(WAVES_SHOWN * model.sm_count, 64)
    return [
        Axis(dim, 1, int(high))
        for dim, high in zip(dims, ladder[enough.argmax() if enough.any() else -1], strict=True)
    ]


def timings_on(observed: Observations | None, base: Shape, free: Sequence[str]) -> pd.DataFrame:
    """Timings whose shape equals `base` but for the `free` dims: `size_0`..., `label` and `latency_us`."""
    if observed is None:
        return pd.DataFrame(columns=[*(f"size_{i}" for i in range(len(free))), "label", "latency_us"])
    shapes = observed.shapes
    specialization = shapes.mapping.specialization(base)
    on = np.array([own == specialization for own in shapes.specializations], dtype=bool)[
        shapes.specialization
    ]
    for dim in set(shapes.mapping.dims) & base.keys() - set(free):
        on &= shapes.columns[dim] == base[dim]
    rows, configs = np.nonzero(np.isfinite(observed.usable_us[on]))
    labels = np.array([config_label(config) for config in observed.configs], dtype=object)
    sizes = {f"size_{i}": shapes.columns[dim][on][rows] for i, dim in enumerate(free)}
    return pd.DataFrame(
        {**sizes, "label": labels[configs], "latency_us": observed.latency_us[on][rows, configs]}
    )


def timed_lines(
    observed: Observations, specialization: Shape, free: Sequence[str]
) -> list[tuple[dict[str, int], int]]:
    """Values of the other dims at which most shapes were timed, with how many; the best first."""
    shapes = observed.shapes
    on = np.array([own == specialization for own in shapes.specializations], dtype=bool)[
        shapes.specialization
    ]
    fixed = fixed_dims(shapes, free)
    if not fixed or not on.any():
        return []
    values, counts = np.unique(
        np.stack([shapes.columns[d][on] for d in fixed], axis=1), axis=0, return_counts=True
    )
    order = np.lexsort((-values.prod(axis=1), -counts))[:30]
    return [(dict(zip(fixed, map(int, values[i]), strict=True)), int(counts[i])) for i in order]


def fixed_dims(shapes: Shapes, free: Sequence[str]) -> list[str]:
    """The other dims, less any that always equalled the dim it defaults to, as seq_kv does in prefill."""
    defaults = shapes.mapping.shape_defaults
    return [
        dim
        for dim in shapes.mapping.dims
        if dim not in free
        if not (defaults.get(dim) in free and (shapes.columns[dim] == shapes.columns[defaults[dim]]).all())
    ]


def trials_view(trials: pd.DataFrame) -> pd.DataFrame:
    """Stored trials with a column for each shape key, and each latency against its shape's best."""
    (shape, shapes), (config, configs) = pd.factorize(trials["shape"]), pd.factorize(trials["config"])
    labels = np.array([config_label(json.loads(text)) for text in configs], dtype=object)
    best = trials["latency_us"].where(trials["status"] == "ok").groupby(shape).transform("min")
    results: dict[str, Any] = {"config": labels[config], "latency_us": trials["latency_us"].to_numpy()}
    results["times_best"] = (trials["latency_us"] / best).to_numpy()
    results |= {name: trials[name].to_numpy() for name in ("spread", "repeats", "status", "reason")}
    keys = columns_of([json.loads(text) for text in shapes]).rename(
        columns={n: f"variant_{n}" for n in results}
    )
    return keys.take(shape).reset_index(drop=True).assign(**results)


def labelled(rows: pd.DataFrame) -> pd.DataFrame:
    """A stored table with labels in place of its JSON."""
    ways: dict[str, Any] = dict.fromkeys(("config", "picked", "best"), config_label)
    ways |= dict.fromkeys(("shape", "variant"), describe)
    return rows.assign(
        **{n: [stored_label(text, way) for text in rows[n]] for n, way in ways.items() if n in rows}
    )
