"""The difference between two cycle profiles, in figures."""

from wavescope.cycles.run import queries
from wavescope.cycles.run.compare import path_changes
from wavescope.cycles.run.timeline import MAX_LANES, MAX_SHAPES, Window, timeline
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope_app.common.sections import Section
from wavescope_app.cycles.figures import flame as cycles_flame
from wavescope_app.cycles.figures import timeline as cycles_timeline


def _flame_graph(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    if not all(queries.total_cycles(store, run.id) for run in (baseline, candidate)):
        return []
    figure = cycles_flame.difference_figure(path_changes(store, baseline.id, candidate.id))
    return [Section("Differential flame graph", figure, cycles_flame.HOW_TO_READ_DIFFERENCE, ["measured"])]


def _timelines(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    runs = {"baseline": baseline, "candidate": candidate}
    cycles = [queries.total_cycles(store, run.id) for run in runs.values()]
    if not all(cycles):
        return []
    window = Window(0, max(cycles), max_shapes=MAX_SHAPES // 2, max_lanes=MAX_LANES // 2)
    timelines = {f"{role}: {run.name}": timeline(store, run.id, window) for role, run in runs.items()}
    zoom = "For finer bins as you zoom, open one run and choose the other under “Beside”."
    figure = cycles_timeline.timeline_figure(timelines)
    return [Section("Both timelines", figure, f"{cycles_timeline.HOW_TO_READ} {zoom}", ["measured"])]


VIEWS = {"Flame graph": _flame_graph, "Timelines": _timelines}
