"""The difference between two cycle profiles, in figures."""

from wavescope.cycles.run import face
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope_app.common.sections import Section
from wavescope_app.cycles.figures import buses, flame, timeline

_BUS_CHANGES = 16  # the largest; their table has all


def _flame_graph(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    if not all(face.total_cycles(store, run.id) for run in (baseline, candidate)):
        return []
    figure = flame.difference_figure(face.path_changes(store, baseline.id, candidate.id))
    return [Section("Differential flame graph", figure, flame.HOW_TO_READ_DIFFERENCE, ["measured"])]


def _timelines(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    runs = {"baseline": baseline, "candidate": candidate}
    cycles = [face.total_cycles(store, run.id) for run in runs.values()]
    if not all(cycles):
        return []
    window = face.Window(0, max(cycles)).shared_by(len(runs))
    timelines = {f"{role}: {run.name}": face.timeline(store, run.id, window) for role, run in runs.items()}
    zoom = "For finer bins as you zoom, open one run and choose the other under “Beside”."
    figure = timeline.timeline_figure(timelines)
    return [Section("Both timelines", figure, f"{timeline.HOW_TO_READ} {zoom}", ["measured"])]


def _differences(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    return [*_buses(store, baseline, candidate), *_flame_graph(store, baseline, candidate)]


def _buses(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    changes = face.bus_changes(store, baseline.id, candidate.id).dropna().query("measure != 'stalled'")
    if changes.empty:
        return []
    how = "Throughput is transfers a cycle. Blue is more throughput, or less latency."
    figure = buses.changes_figure(changes.head(_BUS_CHANGES))
    return [Section("Changes in throughput and latency", figure, how, ["measured"])]


VIEWS = {"Flame graph": _differences, "Timelines": _timelines}
