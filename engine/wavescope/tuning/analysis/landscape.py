"""A model's latency over a plane or along a line of shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from wavescope.tuning.analysis.head_to_head import HeadToHead
from wavescope.tuning.analysis.picking import Pick, check_keys, pick
from wavescope.tuning.analysis.reading import read_sizes
from wavescope.tuning.analysis.timed import labelled
from wavescope.tuning.analysis.workload import matching
from wavescope.tuning.errors import TuningError
from wavescope.tuning.model.model import Model
from wavescope.tuning.model.representative import representative_shapes
from wavescope.tuning.model.two_tables import two_tables
from wavescope.tuning.shapes import formulas
from wavescope.tuning.shapes.geometry import Flags, Floats, Ints, Launch, Shapes, wave_counts
from wavescope.tuning.shapes.labels import config_label, describe
from wavescope.tuning.shapes.mapping import COUNTS, MAX_SIZE, VENDOR, Shape, key
from wavescope.verdicts import LEAST_NOISE

PLANE_STEPS = 64
LINE_STEPS = 400
WAVES_SHOWN = 6  # later steps are too small a share of the latency to see
LEAST_GRID_SHOWN = 64  # six waves of a CPU's few cores would be a handful of sizes
_FAR_BEHIND = 4  # how slow a config counts as where it is no candidate
_LEAST_GAIN = 0.002  # of the mean latency, for a config to be worth a colour on the map
_FIXED_BY_A_MODEL = ("experts", "topk", "kv_heads")


@dataclass(frozen=True, slots=True)
class Axis:
    dim: str
    low: int
    high: int
    log: bool = False

    def sizes(self, steps: int) -> Floats:
        """Multiples of 8 where there is room, since unaligned sizes are another, slower landscape."""
        if self.log:
            raw = np.geomspace(self.low, self.high, steps)
            unit = np.where(raw < 16, 1, np.maximum(2 ** (np.floor(np.log2(raw)) - 3), 8))
            return np.unique(np.round(raw / unit) * unit)
        step = max(np.ceil((self.high - self.low + 1) / steps), 1)
        step = step if self.high < 64 else max(2 ** np.ceil(np.log2(step)), 8)
        sizes = np.arange(np.ceil(self.low / step), self.high // step + 1, dtype=float) * float(step)
        return sizes if len(sizes) else np.array([float(self.high)])

    @property
    def middle(self) -> int:
        sizes = self.sizes(PLANE_STEPS)
        return int(sizes[(len(sizes) - 1) // 2])

    def reaching(self, size: int) -> "Axis":
        """Doubled until the size lies inside it."""
        doublings = np.floor(np.log2(size / self.high)) + 1 if size >= self.high else 0
        return replace(self, high=min(self.high * 2 ** int(doublings), MAX_SIZE))


@dataclass(frozen=True, slots=True)
class Cells:
    """The shapes of a map."""

    x: Axis
    y: Axis
    xs: Floats
    ys: Floats

    @staticmethod
    def of(x: Axis, y: Axis) -> "Cells":
        return Cells(x, y, x.sizes(PLANE_STEPS), y.sizes(PLANE_STEPS))


@dataclass(frozen=True, slots=True)
class Plane(Cells):
    """Matrices are [y, x]."""

    labels: Mapping[int, str]
    """Of the configs in the plane, largest region first."""
    reference: str
    """The tile config whose wave boundaries are drawn: those of several would cross and break."""
    config: Ints
    latency_us: Floats
    waves: Floats
    """NaN where a vendor library runs."""
    reference_waves: Floats
    outside: Flags


@dataclass(frozen=True)
class Landscape:
    """Configs and specializations are indices into the model's. `base` holds what a view keeps fixed."""

    model: Model

    @cached_property
    def labels(self) -> list[str]:
        return [config_label(config) for config in self.model.configs]

    @property
    def specialization_labels(self) -> list[str]:
        """Each by the keys in which they differ."""
        every = self.model.specializations
        differ = [
            n for n in self.model.specialization_keys if any(s.get(n) != every[0].get(n) for s in every)
        ]
        return [describe({name: value for name, value in own.items() if name in differ}) for own in every]

    @property
    def settable_dims(self) -> list[str]:
        """All but the optional ones that no timing set."""
        mapping, largest = self.model.mapping, self.model.coverage.largest.max(axis=0)
        return [
            d for d, size in zip(mapping.dims, largest, strict=True) if size > 1 or d in mapping.required_dims
        ]

    def plane(self, base: Shape, x: Axis, y: Axis, vendor: bool = True, config: int | None = None) -> Plane:
        """The pick at each shape, or else one config."""
        model = self.model
        xs, ys = x.sizes(PLANE_STEPS), y.sizes(PLANE_STEPS)
        across, up = np.meshgrid(xs, ys)
        batch = self._sweep(base, {x.dim: across.ravel(), y.dim: up.ravel()})
        if config is None:
            winner, latency_us = model.winners(batch, vendor)
        else:
            winner, latency_us = np.full(len(batch), config), model.predict(batch, [model.configs[config]])
        used, position, area = np.unique(winner, return_inverse=True, return_counts=True)
        waves = wave_counts(self._grids(batch, used), model.sm_count)
        order = np.argsort(-area, kind="stable")
        reference = order[model.is_vendor[used[order]].argmin()]
        labels = {int(index): self.labels[index] for index in used[order]}
        own_waves = waves[np.arange(len(batch)), position]
        per_shape: list[Any] = [winner, latency_us, own_waves, waves[:, reference], model.outside(batch)]
        cells = (values.reshape(across.shape) for values in per_shape)
        return Plane(x, y, xs, ys, labels, labels[used[reference]], *cells)

    def line(self, base: Shape, axis: Axis, configs: Sequence[int]) -> pd.DataFrame:
        """`size`, `config`, `label`, `predicted_us` and `waves` along the axis."""
        sizes = axis.sizes(LINE_STEPS)
        batch = self._sweep(base, {axis.dim: sizes})
        columns = {
            "size": np.tile(sizes, len(configs)),
            "config": np.repeat(configs, len(sizes)),
            "label": np.repeat([self.labels[index] for index in configs], len(sizes)),
            "predicted_us": self.model.predict(batch, self.model.configs_at(configs)).T.ravel(),
            "waves": wave_counts(self._grids(batch, np.array(configs)), self.model.sm_count).T.ravel(),
        }
        return pd.DataFrame(columns)

    def leaders(self, base: Shape, axis: Axis, vendor: bool = True) -> list[int]:
        """Candidates along a line: those that win most first, then by their mean distance from the pick."""
        cost = self.model.rank(self._sweep(base, {axis.dim: axis.sizes(PLANE_STEPS)}), vendor)[1]
        wins = np.bincount(cost.argmin(axis=1), minlength=cost.shape[1])
        nearness = (cost.min(axis=1, keepdims=True) / cost).mean(axis=0)
        return [int(i) for i in np.lexsort((-nearness, -wins)) if nearness[i] > 0]

    def labels_by_importance(self) -> list[str]:
        """The winners of the first view, then the configs that win most on shapes like the timed ones."""
        dims = self.free_dims(0)[:2]
        base = self.default_shape(0, dims)
        view = self._cells(base, self.first_waves(base, dims), PLANE_STEPS // 2)
        first, later = (
            np.bincount(self.model.winners(batch)[0], minlength=len(self.labels))
            for batch in (view, representative_shapes(self.model, 0, LINE_STEPS))
        )
        return [self.labels[index] for index in np.lexsort((-self.model.coverage.timings, -later, -first))]

    def default_shape(self, specialization: int, free: Sequence[str]) -> dict[str, Any]:
        """Typical sizes, as powers of two where those lie in the timed range, less dims tied to another."""
        model, mapping = self.model, self.model.mapping
        shape = model.typical_shape(specialization)
        timed = dict(zip(mapping.dims, model.residuals.inducing_points.T, strict=False))
        for dim, largest in zip(mapping.dims, model.coverage.largest[specialization], strict=True):
            # A long inner loop makes each wave's step stand out from the fixed costs.
            deepen = 4 if dim in formulas.names(mapping.loops) - formulas.names(mapping.grid) else 1
            rounded = int(2 ** np.ceil(np.log2(shape[dim]))) * deepen
            shape[dim] = rounded if rounded <= largest else shape[dim]
            leader = mapping.shape_defaults.get(dim, "")
            if dim not in free and leader in timed and (timed[dim] == timed[leader]).all():
                del shape[dim]
        return shape

    def free_dims(self, specialization: int) -> list[str]:
        """The dims, with those that the timings vary first."""
        dims, coverage = self.model.mapping.dims, self.model.coverage
        fixed = coverage.smallest[specialization] == coverage.largest[specialization]
        return [dims[index] for index in np.lexsort((np.isin(dims, _FIXED_BY_A_MODEL), fixed))]

    def timed_axis(self, specialization: int, dim: str) -> Axis:
        """A log axis over the timed sizes, or around the only one."""
        cell = specialization, self.model.mapping.dims.index(dim)
        low, high = int(self.model.coverage.smallest[cell]), int(self.model.coverage.largest[cell])
        if low == high:
            low, high = max(low // 4, 1), min(high * 4, MAX_SIZE)
        return Axis(dim, low, high, log=True)

    def first_waves(self, base: Shape, dims: Sequence[str]) -> list[Axis]:
        """Linear axes that reach the first few waves, where the steps are large enough to see."""
        model = self.model
        specialization = model.nearest_specialization(model.mapping.specialization(base))
        limits = np.array([self.timed_axis(specialization, dim).high for dim in dims])
        least = 4 * model.coverage.smallest[specialization, [model.mapping.dims.index(dim) for dim in dims]]
        ladder = np.outer(2.0 ** np.arange(2, 24), [1, 1.5]).reshape(-1, 1).clip(least, limits)
        batch = self._sweep(base, dict(zip(dims, ladder.T, strict=True)))
        winner = model.winners(batch, vendor=bool(model.is_vendor.all()))[0]
        grid = batch.launches(model.configs)[0][np.arange(len(batch)), winner]
        # Small shapes pick small tiles, so the count must stay high from there on.
        enough = np.minimum.accumulate(grid[::-1])[::-1] >= max(
            WAVES_SHOWN * model.sm_count, LEAST_GRID_SHOWN
        )
        highs = ladder[enough.argmax() if enough.any() else -1]
        return [Axis(dim, 1, int(high)) for dim, high in zip(dims, highs, strict=True)]

    def slice_axis(self, base: Shape, dim: str, points: pd.DataFrame) -> Axis:
        """The first waves, extended to take in the four nearest of `Timed.points`."""
        reach = int(np.unique(points["size_0"])[:4].max(initial=0) * 1.05)
        return Axis(dim, 1, min(max(self.first_waves(base, [dim])[0].high, reach), MAX_SIZE))

    def read_shape(self, text: str, specialization: int) -> tuple[dict[str, Any], int | None]:
        """The sizes in a user's text, with usual ones for the rest, and any specialization that it names."""
        model, mapping = self.model, self.model.mapping
        typed = read_sizes(text, self.settable_dims, mapping.required_dims)
        check_keys(model, typed)
        named = None
        if asked := mapping.specialization(typed):
            named = model.nearest_specialization({**model.specializations[specialization], **asked})
            named = (
                named
                if matching(asked, [model.specializations[named]])
                else model.nearest_specialization(asked)
            )
            if not matching(asked, [model.specializations[named]]):
                timed = "; ".join(filter(None, map(describe, model.specializations[:8])))
                raise TuningError(f"{describe(asked)} was not timed. Timed: {timed or 'one kind of shape'}.")
        usual = self.default_shape(specialization if named is None else named, mapping.required_dims)
        from_counts = ("m", "experts") * (COUNTS in typed)
        sizes = {dim: usual[dim] for dim in mapping.required_dims if dim not in from_counts}
        sizes |= {name: value for name, value in typed.items() if name not in asked}
        full = mapping.complete(sizes)
        return {name: full[name] for name in full if name in sizes or name in from_counts}, named

    def base_of(self, sizes: Shape, specialization: int, free: Sequence[str]) -> dict[str, Any]:
        """What stays fixed as `free` vary. A size that was left out goes on following its default."""
        mapping = self.model.mapping
        moving = [
            dim for dim, leader in mapping.shape_defaults.items() if leader in free and dim not in sizes
        ]
        fixed = {d: v for d, v in mapping.complete(sizes).items() if d not in (*free, *moving, COUNTS)}
        return fixed | dict(self.model.specializations[specialization])

    def pick(self, shape: Shape, vendor: bool) -> Pick:
        return pick(self.model, shape, vendor)

    def contenders(self, shape: Shape, vendor: bool) -> list[int]:
        """The candidates at one shape, the pick first."""
        cost = self.model.rank(self.model.batch([shape]), vendor)[1][0]
        return [int(index) for index in np.argsort(cost, kind="stable") if np.isfinite(cost[index])]

    def rivals(self, base: Shape, axes: Sequence[Axis], most: int = 3) -> list[int]:
        """Configs worth setting side by side: the best single tile, then those that best make up for it.

        Where none does so by more than noise, the rival is the vendor library or the next best.
        """
        model, batch = self.model, self._cells(base, axes, PLANE_STEPS // 4)
        cost = model.rank(batch)[1]
        behind = np.log(np.minimum(cost / cost.min(axis=1, keepdims=True), _FAR_BEHIND))
        offered = np.flatnonzero(np.isfinite(cost).any(axis=0))
        order = [
            int(i) for i in offered[np.lexsort((behind.mean(axis=0)[offered], model.is_vendor[offered]))]
        ]
        chosen = order[:1]
        while len(chosen) < most:
            gain = behind[:, chosen].min(axis=1, keepdims=True) - behind
            gain = np.where((gain > max(model.error, LEAST_NOISE)) & ~model.is_vendor, gain, 0).mean(axis=0)
            if gain.max() < _LEAST_GAIN:
                break
            chosen.append(int(gain.argmax()))
        spare = sorted(order[1:], key=lambda index: not model.is_vendor[index])
        return chosen if len(chosen) > 1 else chosen + spare[:1]

    def head_to_head(self, base: Shape, axes: Sequence[Axis], configs: Sequence[int]) -> HeadToHead:
        """Over the cells of a map, row by row; or along one axis; or with none, at one shape."""
        batch = self._cells(base, axes, PLANE_STEPS) if axes else self.model.batch([base])
        return HeadToHead.of(self.model, batch, configs, [axis.dim for axis in axes])

    def tables(self, specialization: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        both = two_tables(self.model, specialization)
        return labelled(both.waves), labelled(both.micros)

    def config_facts(self, shape: Shape, configs: Sequence[int], resources: pd.DataFrame) -> pd.DataFrame:
        """Each config's launch at one shape, with its row of `resources` where it was compiled."""
        model = self.model
        rows = []
        for index, config in zip(configs, model.configs_at(configs), strict=True):
            row = {"config": key(config), "predicted_us": model.predict([shape], [config]).item()}
            if VENDOR not in config:
                launch = Launch.of(model.mapping, shape, config, model.sm_count)
                row |= {"tiles": launch.grid, "steps_a_tile": launch.loops, "waves": launch.waves}
                row["last_wave_full_percent"] = 100 * launch.last_wave_fill
            rows.append(row | {"timed_on_shapes": int(model.coverage.timings[index])})
        own = resources[resources["variant"] == key(model.mapping.specialization(shape))]
        own = own.drop_duplicates("config", keep="last").drop(columns="variant")
        return labelled(
            pd.DataFrame(rows).merge(own, how="left", on="config") if len(own) else pd.DataFrame(rows)
        )

    def _cells(self, base: Shape, axes: Sequence[Axis], steps: int) -> Shapes:
        grid = np.meshgrid(*(axis.sizes(steps) for axis in axes))
        return self._sweep(base, {axis.dim: sizes.ravel() for axis, sizes in zip(axes, grid, strict=True)})

    def _sweep(self, base: Shape, sizes: Mapping[str, Floats]) -> Shapes:
        nearest = self.model.nearest_specialization(self.model.mapping.specialization(base))
        return Shapes.sweep(self.model.mapping, {**self.model.specializations[nearest], **base}, sizes)

    def _grids(self, batch: Shapes, configs: Ints) -> Floats:
        return np.where(
            self.model.is_vendor[configs], np.nan, batch.launches(self.model.configs_at(configs))[0]
        )
