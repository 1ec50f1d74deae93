"""A search, or two, as report sections."""

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.variants.compare import common_subgraphs
from wavescope.variants.queries import MEMORY, Found, found
from wavescope_app.figures import variants as figures
from wavescope_app.figures.variants_graph import listing
from wavescope_app.reports.sections import Section

_FRONTS_SHOWN = 4


def _axes(shapes: list[str]) -> tuple[str, str]:
    return shapes[0], shapes[-1] if len(shapes) > 1 else MEMORY


def _kept(search: Found) -> str:
    rows = search.nodes[search.nodes["kept"]].to_dict("records")
    return "\n\n".join(
        f"{row['variant']}: {row['rules'] or 'the original'}\n{listing(row['graph'])}" for row in rows
    )


def run_sections(store: Store, run: Run) -> list[Section]:
    search, sections = found(store, run.id), []
    if not (speedups := search.speedups()).empty:
        sections += [
            Section("Speed-up by shape", figures.speedups(speedups), figures.SPEEDUP_HELP),
            Section("Measured latencies", speedups.round(3)),
        ]
    if search.finalists()["chosen"].any():
        sections += [
            Section("Winners", figures.winners(search), figures.WINNERS_HELP),
            Section("Kept variants", _kept(search)),
        ]
    for subgraph in search.subgraphs["subgraph"][:_FRONTS_SHOWN]:
        figure = figures.front(search.variants(subgraph), *_axes(search.shapes))
        sections.append(Section(f"Front of {search.name(subgraph)}", figure, figures.FRONT_HELP))
    if not search.subgraphs.empty:
        sections.append(Section("Progress", figures.progress(search), figures.PROGRESS_HELP))
    return sections


def comparison_sections(store: Store, baseline: Run, candidate: Run) -> list[Section]:
    old, new, sections = found(store, baseline.id), found(store, candidate.id), []
    if not (old.speeds.empty and new.speeds.empty):
        figure = figures.two_speedups({"baseline": old.speedups(), "candidate": new.speedups()})
        sections.append(Section("Speed-up by shape", figure, figures.SPEEDUP_HELP))
    shapes = [shape for shape in old.shapes if shape in new.shapes]
    for subgraph in common_subgraphs(old, new)[: _FRONTS_SHOWN if shapes else 0]:
        figure = figures.two_fronts(old.variants(subgraph), new.variants(subgraph), *_axes(shapes))
        how = "Measured fronts; lower left is better. The originals differ only by noise, or by machine."
        sections.append(Section(f"Fronts of {old.name(subgraph)}", figure, how))
    return sections
