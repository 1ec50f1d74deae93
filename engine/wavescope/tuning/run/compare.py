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
from wavescope.tuning.shapes.mapping import BUILT_IN, KernelMapping, Shape
from wavescope.verdicts import LEAST_NOISE, judge

SAMPLES = 400
ROWS = 200
TIMED = "Timed in both runs"
LEAST_OVERLAP = 10  # samples inside both runs' sizes; with fewer, all are used


@dataclass(frozen=True, slots=True)
class Planes:
    """Two runs' picks over the sizes that both timed."""

    baseline: Plane
    candidate: Plane
    noise: float
    fixed: Shape
    devices: list[str]


def subject(run: Run) -> str:
    return "a profiler trace" if run.task == runs.TRACE else str(run.summary.get("kernel"))


def compare(store: Store, baseline: Run, candidate: Run) -> Comparison:
    if runs.TRACE in (baseline.task, candidate.task):
        return compare_traces(store, baseline, candidate)
    setups = [runs.find_setup(store, run.id) for run in (baseline, candidate)]
    if not (setups[0] and setups[1]):
        return Comparison([], doubts=["One of the runs has stored nothing to compare."])
    if setups[0].mapping.dims != setups[1].mapping.dims:
        kernels = f"{setups[0].mapping.name} and {setups[1].mapping.name}"
        return Comparison(
            [], doubts=[f"The runs time different kernels ({kernels}), so they share no shapes."]
        )
    old, new = (runs.find_model(store, run.id) for run in (baseline, candidate))
    parts = [_timed(*(runs.stored_trials(store, run.id) for run in (baseline, candidate)))]
    if old and new:
        predicted = _predicted(old, new)
        if not (predicted.doubts and parts[0].metrics):  # timings of the same shapes stand by themselves
            parts.append(predicted)
    elif not old and new and is_triton_moe(new):
        parts.append(_against_files(new, runs.stored_rows(store, baseline.id, "tuning_baselines")))
    notes = [note for part in parts for note in part.notes]
    if setups[0].device != setups[1].device:
        notes.insert(0, f"The baseline ran on {setups[0].device} and the candidate on {setups[1].device}.")
    if setups[0].kernel_hash and setups[1].kernel_hash and setups[0].kernel_hash != setups[1].kernel_hash:
        notes.append("The kernel's source differs between the runs.")
    metrics = [metric for part in parts for metric in part.metrics]
    tables = {title: table for part in parts for title, table in part.tables.items()}
    doubts = [
        *_other_kernel(setups[0].mapping, setups[1].mapping),
        *(d for part in parts for d in part.doubts),
    ]
    return Comparison(
        metrics, tables, notes, doubts if metrics or doubts else ["The runs share no shapes and no fit."]
    )


def _other_kernel(old: KernelMapping, new: KernelMapping) -> list[str]:
    """A built-in kernel's dims say what it computes. Any other is known by its name, if it has one."""
    known = any(old.dims == each.dims for each in BUILT_IN.values())
    if known or old.name == new.name or "kernel" in (old.name, new.name):
        return []
    return [f"The runs time different kernels, {old.name} and {new.name}."]


def _wrong_results(old: pd.DataFrame, new: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Notes and doubts. A wrong config is never picked, so only a shape with no right one is a doubt."""
    notes, doubts = [], []
    for role, own, other in (("candidate", new, old), ("baseline", old, new)):
        broken = own[own["status"] == "wrong"].merge(other[other["status"] == "ok"], on=["shape", "config"])
        lost = broken["shape"][~broken["shape"].isin(own["shape"][own["status"] == "ok"])].unique()
        if len(lost):
            where = (
                f"{stored_label(lost[0], describe)}{f' and {len(lost) - 1:,} more shapes' * (len(lost) > 1)}"
            )
            doubts.append(f"The {role} gives wrong results with every config at {where}.")
        elif len(broken):
            notes.append(
                f"Timings with a wrong result in the {role} only, which are left out: {len(broken):,}."
            )
    return notes, doubts


def _timed(old: pd.DataFrame, new: pd.DataFrame) -> Comparison:
    """Only cells timed in both count: a run that tried more configs would otherwise look faster."""
    notes, doubts = _wrong_results(old, new)
    old, new = (rows[(rows["status"] == "ok") & (rows["latency_us"] > 0)] for rows in (old, new))
    both = old.merge(new, on=["shape", "config"], suffixes=("_a", "_b"))
    if both.empty:
        return Comparison([], {}, notes, doubts)
    a, b = (both.loc[both.groupby("shape")[f"latency_us_{side}"].idxmin()] for side in "ab")
    spreads = [np.nan_to_num(side[f"spread_{s}"].to_numpy(dtype=float)) for side, s in ((a, "a"), (b, "b"))]
    noise = np.maximum(np.hypot(*spreads), LEAST_NOISE)
    before, after = a["latency_us_a"].to_numpy(), b["latency_us_b"].to_numpy()
    shapes = [stored_label(text, describe) for text in a["shape"]]
    configs = [list(map(stored_label, side["config"])) for side in (a, b)]
    name = f"Best timed latency, geometric mean of {len(a):,} shared shapes"
    means = geometric_mean(before), geometric_mean(after)
    metric = Metric(
        name, "µs", *means, float(np.median(noise)), phrase="the mean of the best timed latencies"
    )
    return Comparison(
        [metric], {TIMED: _changes(shapes, configs, before, after, noise).head(ROWS)}, notes, doubts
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
        "verdict": list(map(judge, change, np.broadcast_to(noise, change.shape))),
    }
    return pd.DataFrame(table).iloc[np.argsort(-np.abs(np.log(after / before)), kind="stable")]


def _shared_specialization(old: Model, new: Model) -> tuple[int, int]:
    """The baseline's and the candidate's: one that both fitted, or else two that do not contradict."""
    pairs = [(old.nearest_specialization(own), row) for row, own in enumerate(new.specializations)]

    def unlike(pair: tuple[int, int]) -> tuple[bool, bool]:
        was, now = old.specializations[pair[0]], new.specializations[pair[1]]
        return bool(_other_problem(was, now)[1]), was != now

    return min(pairs, key=unlike)


def _nothing_to_pick(old: Model, new: Model) -> list[str]:
    sides = zip(("baseline", "candidate"), (old, new), _shared_specialization(old, new), strict=True)
    return [
        f"The {role} has no config to pick: each one crashed or gave a wrong result on some shape."
        for role, model, row in sides
        if not model.coverage.eligible[row].any()
    ]


def _noise(old: Model, new: Model) -> float:
    return max(float(np.hypot(old.error, new.error)), LEAST_NOISE)


def _predicted(old: Model, new: Model) -> Comparison:
    dims = new.mapping.dims
    rows = _shared_specialization(old, new)
    if doubts := _nothing_to_pick(old, new):
        return Comparison([], doubts=doubts)
    sides = list(zip((old, new), rows, strict=True))
    specializations = [model.specializations[row] for model, row in sides]
    sizes = np.concatenate([representative_shapes(model, row, SAMPLES).sizes for model, row in sides])
    low = np.maximum(old.coverage.smallest[rows[0]], new.coverage.smallest[rows[1]])
    high = np.minimum(old.coverage.largest[rows[0]], new.coverage.largest[rows[1]])
    inside = ((sizes >= low) & (sizes <= high)).all(axis=1)
    notes, doubts = _other_problem(*specializations)
    if inside.sum() < LEAST_OVERLAP:
        doubts.append("The runs' sizes hardly overlap, so the predictions are guesses beyond what was timed.")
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
    means = geometric_mean(before), geometric_mean(after)
    metric = Metric(name, "µs", *means, _noise(old, new), phrase="the picks' mean predicted latency")
    return Comparison([metric], {"Where the predicted winner changed": changed.head(ROWS)}, notes, doubts)


def _other_problem(old: Shape, new: Shape) -> tuple[list[str], list[str]]:
    """Notes and doubts. Timings that do not state their dtype may well have the other run's."""
    if clash := [name for name in old if name in new and old[name] != new[name]]:
        was, now = (describe({name: side[name] for name in clash}) for side in (old, new))
        return [], [f"The runs compute different things: the baseline has {was} and the candidate {now}."]
    return [
        f"Only the {role} states {describe(extra)}; the other run is taken to have the same."
        for role, own, other in (("baseline", old, new), ("candidate", new, old))
        if (extra := {name: value for name, value in own.items() if name not in other})
    ], []


def _against_files(model: Model, baselines: pd.DataFrame) -> Comparison:
    if baselines.empty:
        return Comparison([])
    scores = score_baselines(model, baselines)
    before, after = (geometric_mean(scores[f"{who}_predicted_us"].to_numpy()) for who in ("baseline", "pick"))
    metric = Metric(
        "Predicted latency, the files' configs against the picks",
        "µs",
        before,
        after,
        model.error,
        phrase="from the files' configs to the picks, predicted latency",
    )
    notes = [note for row in summarise(scores) for note in caveats(row["name"], row["not_timed"])]
    return Comparison(
        [metric], {"The files' configs": scores.sort_values("speed_up", ascending=False)}, notes
    )


def compared_planes(store: Store, baseline: Run, candidate: Run) -> Planes | None:
    old, new = (runs.find_model(store, run.id) for run in (baseline, candidate))
    if not (old and new) or old.mapping.dims != new.mapping.dims or len(new.mapping.dims) < 2:
        return None
    if _nothing_to_pick(old, new):
        return None
    sides = list(zip(map(Landscape, (old, new)), _shared_specialization(old, new), strict=True))
    ours, row = sides[1]
    free = ours.free_dims(row)[:2]
    both = {}
    for dim in new.mapping.dims:
        a, b = (side.timed_axis(row, dim) for side, row in sides)
        overlap = replace(b, low=max(a.low, b.low), high=min(a.high, b.high))
        both[dim] = overlap if overlap.low * (2 if dim in free else 1) <= overlap.high else b
    usual, axes = ours.default_shape(row, free), [both[dim] for dim in free]
    fixed = {d: min(max(usual[d], a.low), a.high) for d, a in both.items() if d in usual and d not in free}
    was, now = (
        side.plane({**side.model.specializations[row], **fixed}, axes[0], axes[1]) for side, row in sides
    )
    devices = [runs.load_setup(store, run.id).device for run in (baseline, candidate)]
    return Planes(was, now, _noise(old, new), fixed, devices)
