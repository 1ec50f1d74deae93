"""The difference between two tuning runs, in maps."""

from wavescope.comparison import compare_results
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.run.face import compared_planes, is_trace_run
from wavescope_app.common.sections import Section
from wavescope_app.landscape.figures import maps, traces
from wavescope_app.landscape.report import RATIO, where_fixed


def _differences(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    if is_trace_run(candidate):
        return _won_and_lost(store, baseline, candidate)
    if not (planes := compared_planes(store, baseline, candidate)):
        return []
    at = where_fixed(planes.fixed)
    ratio = maps.ratio_map(planes.baseline, planes.candidate, planes.noise)
    changed = maps.changed_winners(planes.baseline, planes.candidate)
    return [
        Section(
            f"The candidate's best latency, as a multiple of the baseline's, {at}",
            ratio,
            RATIO,
            ["predicted"],
        ),
        Section(f"Where the best config changed {at}", changed, "Hover for both configs.", ["predicted"]),
    ]


def _won_and_lost(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    tables = list(compare_results(store, baseline, candidate).tables.items())
    how = "Blue is time won, orange is time lost, and grey is within noise. Tables lists every row."
    return [
        Section(title, traces.change_bars(rows), how, ["imported"]) for title, rows in tables[:2] if len(rows)
    ]


def _side_by_side(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    if not (planes := compared_planes(store, baseline, candidate)):
        return []
    figure = maps.side_by_side(planes.baseline, planes.candidate, planes.devices)
    how = "Both are on one colour scale; darker is faster. White lines are wave boundaries."
    return [Section(f"The best config's latency {where_fixed(planes.fixed)}", figure, how, ["predicted"])]


VIEWS = {"Differences": _differences, "Side by side": _side_by_side}
