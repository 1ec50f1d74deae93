"""The difference between two searches, in figures."""

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.variants.run.face import results
from wavescope_app.common.sections import Section
from wavescope_app.variants.figures import search as figures
from wavescope_app.variants.report import FRONTS_SHOWN, front_axes


def _speedups(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    old, new = results(store, baseline.id), results(store, candidate.id)
    if old.speeds.empty and new.speeds.empty:
        return []
    figure = figures.two_speedups({"baseline": old.speedups(), "candidate": new.speedups()})
    return [Section("Speed-up by shape", figure, figures.SPEEDUP_HELP, ["measured"])]


def _fronts(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    old, new = results(store, baseline.id), results(store, candidate.id)
    shared = {
        subgraph: shapes
        for subgraph in old.shared_subgraphs(new)
        if (shapes := [shape for shape in old.shapes_of(subgraph) if shape in new.shapes_of(subgraph)])
    }
    how = "Lower left is better. The originals differ only by noise, or by machine."
    return [
        Section(
            f"Fronts of {old.name(subgraph)}",
            figures.two_fronts(old.variants(subgraph), new.variants(subgraph), *front_axes(shapes)),
            how,
            ["measured"],
        )
        for subgraph, shapes in list(shared.items())[:FRONTS_SHOWN]
    ]


VIEWS = {"Speed-up": _speedups, "Fronts": _fronts}
