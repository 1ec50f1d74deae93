"""The difference between two tuning runs, in maps."""

from dataclasses import dataclass, replace

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.analysis import landscape
from wavescope.tuning.analysis.landscape import Plane
from wavescope.tuning.run import runs
from wavescope.tuning.run.compare import model_noise, shared_specializations
from wavescope_app.common.sections import Section
from wavescope_app.landscape.figures import maps
from wavescope_app.landscape.report import RATIO, where_fixed


@dataclass(frozen=True, slots=True)
class _Planes:
    """Both runs' picks over the sizes that both timed."""

    baseline: Plane
    candidate: Plane
    noise: float
    at: str


def _planes(store: Store, baseline: Run, candidate: Run) -> _Planes | None:
    old, new = (runs.find_model(store, run.id) for run in (baseline, candidate))
    if not (old and new) or old.mapping.dims != new.mapping.dims or len(new.mapping.dims) < 2:
        return None
    specializations = shared_specializations(old, new)
    rows = [
        model.specializations.index(specialization)
        for model, specialization in zip((old, new), specializations, strict=True)
    ]
    dims = landscape.free_dims(new, rows[1])[:2]
    sizes = {d: v for d, v in landscape.default_shape(new, rows[1], dims).items() if d in new.mapping.dims}
    axes = []
    for dim in dims:
        a, b = landscape.measured_axis(old, rows[0], dim), landscape.measured_axis(new, rows[1], dim)
        overlap = replace(b, low=max(a.low, b.low), high=min(a.high, b.high))
        axes.append(overlap if overlap.low * 2 <= overlap.high else b)
    was, now = (
        landscape.plane(model, {**specialization, **sizes}, axes[0], axes[1])
        for model, specialization in zip((old, new), specializations, strict=True)
    )
    return _Planes(was, now, model_noise(old, new), where_fixed(sizes, dims))


def _differences(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    if not (planes := _planes(store, baseline, candidate)):
        return []
    ratio = maps.ratio_map(planes.baseline, planes.candidate, planes.noise)
    changed = maps.changed_winners(planes.baseline, planes.candidate)
    return [
        Section(f"Candidate's latency over the baseline's {planes.at}", ratio, RATIO, ["predicted"]),
        Section(f"Where the winner changed {planes.at}", changed, "Hover for both configs.", ["predicted"]),
    ]


def _side_by_side(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    if not (planes := _planes(store, baseline, candidate)):
        return []
    devices = [runs.load_setup(store, run.id).device for run in (baseline, candidate)]
    figure = maps.side_by_side(planes.baseline, planes.candidate, devices)
    how = "Both are on one colour scale; darker is faster. White lines are wave boundaries."
    return [Section(f"Latency of the pick {planes.at}", figure, how, ["predicted"])]


VIEWS = {"Differences": _differences, "Side by side": _side_by_side}
