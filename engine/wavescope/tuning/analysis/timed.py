"""Stored timings as a page shows them: on a plane or a line of shapes, and as tables."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from wavescope.tuning.model.observations import Observations
from wavescope.tuning.shapes.geometry import Flags
from wavescope.tuning.shapes.labels import columns_of, config_label, describe, stored_label
from wavescope.tuning.shapes.mapping import Shape

LINES_LISTED = 30


@dataclass(frozen=True, slots=True)
class Timed:
    observed: Observations

    def points(self, base: Shape, free: Sequence[str]) -> pd.DataFrame:
        """Timings at `base`, whatever their `free` dims: `size_0`..., `label` and `latency_us`."""
        observed, shapes = self.observed, self.observed.shapes
        on = self._specialized_as(base)
        for dim in set(shapes.mapping.dims) & base.keys() - set(free):
            on &= shapes.columns[dim] == base[dim]
        cell = rows, configs = np.nonzero(observed.ran & on[:, None])
        labels = np.array([config_label(config) for config in observed.configs], dtype=object)
        sizes = {f"size_{i}": shapes.columns[dim][rows] for i, dim in enumerate(free)}
        return pd.DataFrame({**sizes, "label": labels[configs], "latency_us": observed.latency_us[cell]})

    def lines(self, base: Shape, dim: str) -> list[tuple[dict[str, int], int]]:
        """Values of the other dims at which most shapes were timed, with how many; the best first."""
        shapes, on = self.observed.shapes, self._specialized_as(base)
        # A dim that always equalled its default follows the line, as seq_kv does in prefill.
        followers = [name for name, leader in shapes.mapping.shape_defaults.items() if leader == dim]
        tied = [name for name in (dim, *followers) if (shapes.columns[name] == shapes.columns[dim]).all()]
        fixed = [name for name in shapes.mapping.dims if name not in tied]
        if not fixed or not on.any():
            return []
        sizes = np.column_stack([shapes.columns[name][on] for name in fixed])
        values, counts = np.unique(sizes, axis=0, return_counts=True)
        order = np.lexsort((-values.prod(axis=1), -counts))[:LINES_LISTED]
        return [(dict(zip(fixed, map(int, values[i]), strict=True)), int(counts[i])) for i in order]

    def _specialized_as(self, base: Shape) -> Flags:
        wanted = self.observed.shapes.mapping.specialization(base)
        return self.observed.shapes.per_shape(lambda own: own == wanted)


def trials_view(trials: pd.DataFrame) -> pd.DataFrame:
    """Stored trials with a column for each shape key, and each latency against its shape's best."""
    (shape, shapes), (config, configs) = pd.factorize(trials["shape"]), pd.factorize(trials["config"])
    labels = np.array(list(map(stored_label, configs)), dtype=object)
    best = trials["latency_us"].where(trials["status"] == "ok").groupby(shape).transform("min")
    results: dict[str, Any] = {"config": labels[config], "latency_us": trials["latency_us"].to_numpy()}
    results["times_best"] = (trials["latency_us"] / best).to_numpy()
    results |= {name: trials[name].to_numpy() for name in ("spread", "repeats", "status", "reason")}
    keys = columns_of(list(map(json.loads, shapes))).rename(columns={n: f"variant_{n}" for n in results})
    return keys.take(shape).reset_index(drop=True).assign(**results)


def labelled(rows: pd.DataFrame) -> pd.DataFrame:
    """A stored table with labels in place of its JSON."""
    ways: dict[str, Any] = dict.fromkeys(("config", "picked", "best", "macro", "micro"), config_label)
    ways |= dict.fromkeys(("shape", "variant"), describe)
    labels = {n: [stored_label(text, way) for text in rows[n]] for n, way in ways.items() if n in rows}
    return rows.assign(**labels)
