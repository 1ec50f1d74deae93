"""Two tuning runs: latency on the shapes that both cover, and where the winner changed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from wavescope.comparison import Comparison, Metric
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.analysis.baselines import caveats, is_triton_moe, score_baselines, summarise
from wavescope.tuning.analysis.landscape import Landscape, Plane
from wavescope.tuning.model.model import Model
from wavescope.tuning.model.representative import representative_shapes
from wavescope.tuning.model.scoring import geometric_mean
from wavescope.tuning.run import runs
from wavescope.tuning.run.trace_compare import compare_traces
from wavescope.tuning.shapes.geometry import Shapes
from wavescope.tuning.shapes.labels import config_label, describe, stored_label
from wavescope.tuning.shapes.mapping import Shape

SAMPLES = 400
ROWS = 200
LEAST_OVERLAP = 10  # samples inside both runs' sizes; with fewer, all are used
LEAST_NOISE = 0.02
"""Two sessions on one device differ by this much even where each repeats perfectly."""


@dataclass(frozen=True, slots=True)
class Planes:
    """Two runs' picks over the sizes that both timed."""

    baseline: Plane
    candidate: Plane
    noise: float
    fixed: Shape
    devices: list[str]


def compare(store: Store, baseline: Run, candidate: Run) -> Comparison:
    if runs.TRACE in (baseline.task, candidate.task):
        return compare_traces(store, baseline, candidate)
    setups = [runs.find_setup(store, run.id) for run in (baseline, candidate)]
    if not (setups[0] and setups[1]):
        return Comparison([], notes=["One of the runs has stored nothing to compare."])
    if setups[0].mapping.dims != setups[1].mapping.dims:
        kernels = f"{setups[0].mapping.name} and {setups[1].mapping.name}"
        return Comparison(
            [], notes=[f"The runs time different kernels ({kernels}), so they share no shapes."]
        )
    old, new = (runs.find_model(store, run.id) for run in (baseline, candidate))
    parts = [_timed(*(runs.stored_trials(store, run.id) for run in (baseline, candidate)))]
    if old and new:
        parts.append(_predicted(old, new))
    elif not old and new and is_triton_moe(new):
        parts.append(_against_files(new, runs.stored_rows(store, baseline.id, "tuning_baselines")))
    notes = [note for part in parts for note in part.notes]
    if setups[0].device != setups[1].device:
        notes.insert(0, f"The baseline ran on {setups[0].device} and the candidate on {setups[1].device}.")
    if setups[0].kernel_hash and setups[1].kernel_hash and setups[0].kernel_hash != setups[1].kernel_hash:
        notes.append("The kernel's source differs between the runs.")
    metrics = [metric for part in parts for metric in part.metrics]
    tables = {title: table for part in parts for title, table in part.tables.items()}
    return Comparison(metrics, tables, notes if metrics else [*notes, "The runs share no shapes and no fit."])


def _timed(old: pd.DataFrame, new: pd.DataFrame) -> Comparison:
    """Only cells timed in both count: a run that tried more configs would otherwise look faster."""
    old, new = (rows[(rows["status"] == "ok") & (rows["latency_us"] > 0)] for rows in (old, new))
    both = old.merge(new, on=["shape", "config"], suffixes=("_a", "_b"))
    if both.empty:
        return Comparison([])
    a, b = (both.loc[both.groupby("shape")[f"latency_us_{side}"].idxmin()] for side in "ab")
    spreads = [np.nan_to_num(side[f"spread_{s}"].to_numpy(dtype=float)) for side, s in ((a, "a"), (b, "b"))]
    noise = np.maximum(np.hypot(*spreads), LEAST_NOISE)
    before, after = a["latency_us_a"].to_numpy(), b["latency_us_b"].to_numpy()
    shapes = [stored_label(text, describe) for text in a["shape"]]
    configs = [list(map(stored_label, side["config"])) for side in (a, b)]
    name = f"Best timed latency, geometric mean of {len(a):,} shared shapes"
    metric = Metric(name, "µs", geometric_mean(before), geometric_mean(after), float(np.median(noise)))
    return Comparison(
        [metric], {"Timed in both runs": _changes(shapes, configs, before, after, noise).head(ROWS)}
    )


def _changes(
    shapes: list[str], configs: list[list[str]], before: Any, after: Any, noise: Any
) -> pd.DataFrame:
    change = after / before - 1
    table = {
        "shape": shapes,
        "baseline_config": configs[0],
        "candidate_config": configs[1],
        "baseline_us": before,
        "candidate_us": after,
        "change_percent": 100 * change,
        "verdict": np.where(np.abs(change) <= noise, "within noise", np.where(change < 0, "better", "worse")),
    }
    return pd.DataFrame(table).iloc[np.argsort(-np.abs(np.log(after / before)), kind="stable")]


def _shared_specialization(old: Model, new: Model) -> tuple[int, int]:
    """One that both fitted, or else the candidate's first and the baseline's nearest to it."""
    shared = next((i for i, own in enumerate(new.specializations) if own in old.specializations), 0)
    return old.nearest_specialization(new.specializations[shared]), shared


def _noise(old: Model, new: Model) -> float:
    return max(float(np.hypot(old.error, new.error)), LEAST_NOISE)


def _predicted(old: Model, new: Model) -> Comparison:
    dims = new.mapping.dims
    rows = _shared_specialization(old, new)
    sides = list(zip((old, new), rows, strict=True))
    specializations = [model.specializations[row] for model, row in sides]
    sizes = np.concatenate([representative_shapes(model, row, SAMPLES).sizes for model, row in sides])
    low = np.maximum(old.coverage.smallest[rows[0]], new.coverage.smallest[rows[1]])
    high = np.minimum(old.coverage.largest[rows[0]], new.coverage.largest[rows[1]])
    inside = ((sizes >= low) & (sizes <= high)).all(axis=1)
    notes = (
        []
        if inside.sum() >= LEAST_OVERLAP
        else ["The runs' sizes hardly overlap, so the predictions extrapolate."]
    )
    if specializations[0] != specializations[1]:
        pair = " is set against ".join(map(describe, specializations))
        notes.append(f"No specialization is in both runs: {pair}.")
    sizes = np.unique(sizes[inside] if inside.sum() >= LEAST_OVERLAP else sizes, axis=0)
    columns = dict(zip(dims, sizes.T, strict=True))
    (was, before), (now, after) = (
        m.winners(Shapes.sweep(m.mapping, m.specializations[row], columns)) for m, row in sides
    )
    configs = [list(map(config_label, m.configs_at(won))) for m, won in ((old, was), (new, now))]
    shapes = [describe(dict(zip(dims, map(int, row), strict=True))) for row in sizes]
    table = _changes(shapes, configs, before, after, _noise(old, new))
    changed = table[table["baseline_config"] != table["candidate_config"]]
    notes.append(f"The predicted winner changed on {len(changed):,} of {len(table):,} shapes.")
    name = f"Predicted latency of the pick, geometric mean of {len(sizes):,} shapes"
    metric = Metric(name, "µs", geometric_mean(before), geometric_mean(after), _noise(old, new))
    return Comparison([metric], {"Where the predicted winner changed": changed.head(ROWS)}, notes)


def _against_files(model: Model, baselines: pd.DataFrame) -> Comparison:
    if baselines.empty:
        return Comparison([])
    scores = score_baselines(model, baselines)
    before, after = (geometric_mean(scores[f"{who}_predicted_us"].to_numpy()) for who in ("baseline", "pick"))
    metric = Metric(
        "Predicted latency, the files' configs against the picks", "µs", before, after, model.error
    )
    notes = [note for row in summarise(scores) for note in caveats(row["name"], row["not_timed"])]
    return Comparison(
        [metric], {"The files' configs": scores.sort_values("speed_up", ascending=False)}, notes
    )


def compared_planes(store: Store, baseline: Run, candidate: Run) -> Planes | None:
    old, new = (runs.find_model(store, run.id) for run in (baseline, candidate))
    if not (old and new) or old.mapping.dims != new.mapping.dims or len(new.mapping.dims) < 2:
        return None
    sides = list(zip(map(Landscape, (old, new)), _shared_specialization(old, new), strict=True))
    ours, row = sides[1]
    free = ours.free_dims(row)[:2]
    fixed = {
        d: v for d, v in ours.default_shape(row, free).items() if d in new.mapping.dims and d not in free
    }
    axes = []
    for dim in free:
        a, b = (side.timed_axis(row, dim) for side, row in sides)
        overlap = replace(b, low=max(a.low, b.low), high=min(a.high, b.high))
        axes.append(overlap if overlap.low * 2 <= overlap.high else b)
    was, now = (
        side.plane({**side.model.specializations[row], **fixed}, axes[0], axes[1]) for side, row in sides
    )
    devices = [runs.load_setup(store, run.id).device for run in (baseline, candidate)]
    return Planes(was, now, _noise(old, new), fixed, devices)
