"""The model as two tables: (macro, wave) to four coefficients, and (macro, wave, L anchor) to a micro."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from wavescope.tuning.geometry import Floats, Ints, Shapes
from wavescope.tuning.mapping import Config, KernelMapping, Shape, key
from wavescope.tuning.model import Model
from wavescope.tuning.probes import probe_shapes
from wavescope.tuning.waves import bucket, first_wave

PROBES = 2500
MIN_ROW_PROBES = 8
MIN_WIN_SHARE = 0.002
ANCHOR_RATIO = 4
COEFFICIENTS = ["gl_us", "g_us", "l_us", "constant_us"]


@dataclass(frozen=True)
class TwoTables:
    """One variant's tables. A row holds from its wave up to the macro's next; the last row extrapolates."""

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

    def ranked(self, shape: Shape) -> list[dict[str, Any]]:
        """A config for each macro, least predicted latency first."""
        macros = [json.loads(macro) for macro in self._by_macro]
        grids, loop_counts = Shapes.of(self.mapping, [shape]).launches(macros)
        options = []
        for macro, rows, grid, loops in zip(
            macros, self._by_macro.values(), grids[0], loop_counts[0], strict=True
        ):
            _, coefficients, anchors = [row for row in rows if row[0] <= np.ceil(grid / self.sm_count)][-1]
            _, micro = min((abs(np.log(anchor / loops)), micro) for anchor, micro in anchors.items())
            options.append((coefficients @ [grid * loops, grid, loops, 1], macro | json.loads(micro)))
        return [config for _, config in sorted(options, key=lambda option: option[0])]


def two_tables(model: Model, variant: int) -> TwoTables:
    """Tables for the macros that ever win, fitted to the model's own predictions."""
    probes = probe_shapes(model, variant, PROBES)
    cost = model.rank(probes, vendor=False)[1]
    macro_of, macros = pd.factorize(
        np.array([key(model.mapping.macro(c)) for c in model.configs], dtype=object)
    )
    wins = np.bincount(macro_of[cost.argmin(axis=1)], minlength=len(macros))
    waves, micros = [], []
    for index in np.flatnonzero(wins >= MIN_WIN_SHARE * PROBES):
        members = np.flatnonzero(macro_of == index)
        configs = model.some(members)
        for wave, coefficients, anchors in _rows(model, probes, configs, cost[:, members]):
            waves.append((macros[index], wave, *coefficients))
            micros += [
                (macros[index], wave, loops, key(model.mapping.micro(config))) for loops, config in anchors
            ]
    return TwoTables(
        model.mapping,
        model.sm_count,
        pd.DataFrame(waves, columns=["macro", "wave", *COEFFICIENTS]),
        pd.DataFrame(micros, columns=["macro", "wave", "loops", "micro"]),
    )


def _rows(
    model: Model, probes: Shapes, configs: Sequence[Config], cost: Floats
) -> Iterator[tuple[int, Floats, list[tuple[int, Config]]]]:
    from scipy.optimize import nnls  # slow to load, and most pages never get here

    offered = np.isfinite(cost).any(axis=1)
    cost, best = cost[offered], cost[offered].min(axis=1)
    grid, loops = (values[:, 0] for values in probes.take(offered).launches(configs[:1]))
    buckets = bucket(np.ceil(grid / model.sm_count))
    enough = np.flatnonzero(np.bincount(buckets) >= MIN_ROW_PROBES)
    starts = enough if len(enough) else np.zeros(1, dtype=np.intp)
    row_of = np.maximum(np.searchsorted(starts, buckets, side="right") - 1, 0)
    anchor: Ints = ANCHOR_RATIO ** np.round(np.log(loops) / np.log(ANCHOR_RATIO)).astype(np.intp)
    regret = np.minimum(np.log(cost / best[:, None]), 1)
    for row, start in enumerate(starts):
        own = row_of == row
        design = np.stack([grid * loops, grid, loops, np.ones_like(grid)], axis=1)[own] / best[own, None]
        scale = np.linalg.norm(design, axis=0)
        anchors = [
            (int(a), configs[regret[own & (anchor == a)].mean(axis=0).argmin()])
            for a in np.unique(anchor[own])
        ]
        yield (
            first_wave(int(start)) if row else 1,
            nnls(design / scale, np.ones(len(design)))[0] / scale,
            anchors,
        )
