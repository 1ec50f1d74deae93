"""A stored search's plans for the whole model, each with its measured latency, error and memory."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from wavescope.store.store import Store

_PRECISION = re.compile(r"(\w+?)(?:g(\d+))?-(\w+)")
_MEASURES = {
    "error": ("error", "{:.2g}"),
    "kl": ("KL divergence", "{:.2g}"),
    "top_token": ("same top token", "{:.1%}"),
    "worst_cosine": ("worst cosine", "{:.5f}"),
}


def plan_file(point: int) -> str:
    return f"plan-{point}.json"


def precision_words(precision: str) -> str:
    """`int8g32-int16` becomes "int8 weights in groups of 32, int16 activations"."""
    if not (parts := _PRECISION.fullmatch(precision)):
        return precision
    weights, group, activations = parts.groups()
    if weights == activations and not group:
        return weights
    return f"{weights} weights{f' in groups of {group}' if group else ''}, {activations} activations"


def accuracy_texts(point: Mapping[Any, Any]) -> dict[str, str]:
    """A plan's measures of error, under the glossary's names."""
    return {name: form.format(point[key]) for key, (name, form) in _MEASURES.items() if pd.notna(point[key])}


@dataclass(frozen=True)
class ModelFront:
    """Empty unless the search had an error bound. `schema/2/variants.sql` documents the columns."""

    points: pd.DataFrame
    speeds: pd.DataFrame
    layers: pd.DataFrame

    @property
    def shapes(self) -> list[str]:
        return list(self.speeds["shape"].unique())

    @property
    def chosen(self) -> int:
        return int(self.points.sort_values("chosen", ascending=False, kind="stable")["point"].iloc[0])

    def at(self, shape: str) -> pd.DataFrame:
        """The points, with `latency_ms` at this shape and `weight_mb`."""
        rows = self.points.merge(self.speeds[self.speeds["shape"] == shape], on="point")
        return rows.assign(latency_ms=rows["latency_us"] / 1e3, weight_mb=rows["weight_bytes"] / 2**20)

    def layers_of(self, point: int) -> pd.DataFrame:
        return self.layers[self.layers["point"] == point]

    def shares(self, point: int) -> pd.DataFrame:
        """What `share` of the weights has each `precision` at each `shape`, the largest first."""
        rows = self.layers_of(point).groupby(["sample", "shape", "precision"])["weights"].sum().reset_index()
        rows["share"] = rows["weights"] / rows.groupby("sample")["weights"].transform("sum")
        return rows.sort_values(["sample", "share"], ascending=[True, False])


def model_front(store: Store, run_id: str) -> ModelFront:
    orders = {"points": "point", "point_speeds": "sample, point", "layers": "point, sample, place"}
    sql = "SELECT * EXCLUDE (run_id) FROM variant_{} WHERE run_id = ? ORDER BY {}"
    with store.read() as db:
        return ModelFront(*(db.query(sql.format(*pair), run_id) for pair in orders.items()))
