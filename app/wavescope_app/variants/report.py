"""A search, or two, as report sections."""

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.variants.run.face import MEMORY, Results, results
from wavescope_app.common.sections import Section
from wavescope_app.variants.figures import search as figures
from wavescope_app.variants.figures.graph import listing

FRONTS_SHOWN = 4


def front_axes(shapes: list[str]) -> tuple[str, str]:
    return shapes[0], shapes[-1] if len(shapes) > 1 else MEMORY


def _kept(search: Results) -> str:
    rows = search.nodes[search.nodes["kept"]].to_dict("records")
    return "\n\n".join(
        f"{row['variant']}: {row['rules'] or 'the original'}\n{listing(row['graph'])}" for row in rows
    )


def run_sections(store: Store, run: Run) -> list[Section]:
    search = results(store, run.id)
    sections = []
    if not (speedups := search.speedups()).empty:
        sections += [
            Section("Speed-up by shape", figures.speedups(speedups), figures.SPEEDUP_HELP, ["measured"]),
            Section("Measured latencies", speedups),
        ]
    if search.finalists()["chosen"].any():
        sections += [
            Section("Winners", figures.winners(search), figures.WINNERS_HELP, ["measured"]),
            Section("Kept variants", _kept(search)),
        ]
    for subgraph in search.subgraphs["subgraph"][:FRONTS_SHOWN]:
        figure = figures.front(search.variants(subgraph), *front_axes(search.shapes))
        sections.append(
            Section(f"Front of {search.name(subgraph)}", figure, figures.FRONT_HELP, ["measured"])
        )
    if not search.subgraphs.empty:
        sections.append(Section("Progress", figures.progress(search), figures.PROGRESS_HELP, ["measured"]))
    return sections
