"""The model as two tables: (macro, wave) to four coefficients, and (macro, wave, L anchor) to a micro."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from wavescope.tuning.model.model import Model
from wavescope.tuning.model.representative import representative_shapes
from wavescope.tuning.model.waves import bucket, first_wave
from wavescope.tuning.shapes.geometry import Floats, Ints, Shapes, wave_count, wave_counts
from wavescope.tuning.shapes.mapping import KernelMapping, Shape, key

SAMPLES = 2500
MIN_ROW_SAMPLES = 8  # twice the coefficients; a thinner bucket joins the one before it
MIN_WIN_SHARE = 0.002  # a macro that wins less often is not worth a row in every lookup
ANCHOR_RATIO = 2
COEFFICIENTS = ["gl_us", "g_us", "l_us", "constant_us"]
# A macro's row matters most where the macro is close to winning, but must not make it win elsewhere.
WEIGHT_POWER = 6
LEAST_WEIGHT = 0.05


@dataclass(frozen=True, slots=True)
class Lookup:
    config: dict[str, Any]
    predicted_us: float
    wave: int
    """The first wave of the row that was read."""
    anchor: int


@dataclass(frozen=True)
class TwoTables:
    """For one specialization. A row holds from its wave up to the macro's next; the last extrapolates."""

    mapping: KernelMapping
    sm_count: int
    waves: pd.DataFrame
    """`macro` (JSON), `wave` and the coefficients of GL, G, L and 1."""
    micros: pd.DataFrame
    """`macro`, `wave`, `loops` (the anchor) and `micro` (JSON)."""

    @cached_property
    def _by_macro(self) -> dict[str, list[tuple[int, Floats, dict[int, str]]]]:
        anchors: dict[tuple[str, int], dict[int, str]] = {}
        for macro, wave, loops, micro in self.micros.to_numpy().tolist():
            anchors.setdefault((macro, wave), {})[loops] = micro
        rows: dict[str, list[tuple[int, Floats, dict[int, str]]]] = {}
        for macro, wave, *coefficients in self.waves.to_numpy().tolist():
            rows.setdefault(macro, []).append((wave, np.array(coefficients), anchors[macro, wave]))
        return rows

    def lookups(self, shape: Shape) -> list[Lookup]:
        """Both tables' answer for each macro, least predicted latency first."""
        macros = [json.loads(macro) for macro in self._by_macro]
        launches = np.vstack(Shapes.of(self.mapping, [shape]).launches(macros))
        found = []
        for macro, rows, grid, loops in zip(macros, self._by_macro.values(), *launches, strict=True):
            waves = wave_count(grid, self.sm_count)
            wave, coefficients, anchors = [row for row in rows if row[0] <= waves][-1]
            _, anchor = min((abs(np.log(anchor / loops)), anchor) for anchor in anchors)
            predicted_us = float(coefficients @ [grid * loops, grid, loops, 1])
            found.append(Lookup(macro | json.loads(anchors[anchor]), predicted_us, wave, anchor))
        return sorted(found, key=lambda lookup: lookup.predicted_us)

    def ranked(self, shape: Shape) -> list[dict[str, Any]]:
        return [lookup.config for lookup in self.lookups(shape)]


def two_tables(model: Model, specialization: int) -> TwoTables:
    """Tables for the macros that ever win, fitted to the model's own predictions."""
    samples = representative_shapes(model, specialization, SAMPLES)
    predicted, cost = model.rank(samples, vendor=False)
    macro_of, macros = pd.factorize(pd.Index([key(model.mapping.macro(c)) for c in model.configs]))
    wins = np.bincount(macro_of[cost.argmin(axis=1)], minlength=len(macros))
    kept = np.flatnonzero(wins >= min(MIN_WIN_SHARE * SAMPLES, wins.max()))
    members = [np.flatnonzero(macro_of == index) for index in kept]
    grid, loops = samples.launches(model.configs_at(own[0] for own in members))
    best_micros = np.column_stack([own[cost[:, own].argmin(axis=1)] for own in members])
    latency_us = np.take_along_axis(predicted, best_micros, axis=1)
    weight = (predicted.min(axis=1, keepdims=True) / latency_us) ** WEIGHT_POWER + LEAST_WEIGHT
    waves, micros = [], []
    for column, own in enumerate(members):
        on = np.isfinite(latency_us[:, column])
        cell = on, column
        rows = _rows(
            grid[cell], loops[cell], latency_us[cell], weight[cell], cost[on][:, own], model.sm_count
        )
        for wave, coefficients, anchors in rows:
            waves.append((macros[kept[column]], wave, *coefficients))
            micros += [
                (macros[kept[column]], wave, anchor, key(model.mapping.micro(model.configs[own[best]])))
                for anchor, best in anchors.items()
            ]
    return TwoTables(
        model.mapping,
        model.sm_count,
        pd.DataFrame(waves, columns=["macro", "wave", *COEFFICIENTS]),
        pd.DataFrame(micros, columns=["macro", "wave", "loops", "micro"]),
    )


def _rows(
    grid: Floats, loops: Floats, latency_us: Floats, weight: Floats, cost: Floats, sm_count: int
) -> Iterator[tuple[int, Floats, dict[int, int]]]:
    """One macro's rows: first wave, coefficients, and each anchor's best column of `cost`."""
    buckets = bucket(wave_counts(grid, sm_count))
    enough = np.flatnonzero(np.bincount(buckets) >= MIN_ROW_SAMPLES)
    starts = enough if len(enough) else np.zeros(1, dtype=np.intp)
    row_of = np.maximum(np.searchsorted(starts, buckets, side="right") - 1, 0)
    anchor: Ints = ANCHOR_RATIO ** np.round(np.log(loops) / np.log(ANCHOR_RATIO)).astype(np.intp)
    regret = weight[:, None] * np.minimum(np.log(cost / cost.min(axis=1, keepdims=True)), 1)
    relative = np.stack([grid * loops, grid, loops, np.ones_like(grid)], axis=1) / latency_us[:, None]
    for row, start in enumerate(starts):
        own = row_of == row
        anchors = {
            int(a): int(regret[own & (anchor == a)].sum(axis=0).argmin()) for a in np.unique(anchor[own])
        }
        yield first_wave(int(start)) if row else 1, _non_negative(relative[own], weight[own]), anchors


def _non_negative(relative: Floats, weight: Floats) -> Floats:
    """Weighted least squares towards 1."""
    from scipy.optimize import nnls  # slow to load, and a pick from the full model has no use for it

    scale = np.sqrt(weight @ relative**2)
    coefficients: Floats = nnls(relative / scale * np.sqrt(weight)[:, None], np.sqrt(weight))[0] / scale
    return coefficients
