"""A search as report sections."""

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.variants.run.face import MEMORY, Results, results, summary_of
from wavescope_app.common.sections import Section
from wavescope_app.variants import answers
from wavescope_app.variants.figures import search as figures
from wavescope_app.variants.figures import whole_model
from wavescope_app.variants.figures.graph import listing

FRONTS_SHOWN = 4


def front_axes(shapes: list[str]) -> tuple[str, str]:
    return shapes[0], shapes[-1] if len(shapes) > 1 else MEMORY


def _kept(search: Results) -> str:
    rows = search.nodes[search.nodes["kept"]].to_dict("records")
    return "\n\n".join(
        f"{row['variant']}: {row['rules'] or 'the original'}\n{listing(row['graph'])}" for row in rows
    )


def _speed(run: Run, search: Results) -> list[Section]:
    if (speedups := search.speedups()).empty:
        return []
    summary = summary_of(run)
    figure = figures.speedups(speedups, summary.shape_pattern if summary else "")
    answer = " ".join(answers.speed(search, summary))
    return [
        Section("Speed-up by shape", figure, figures.SPEEDUP_HELP, ["measured"], ("eager",), answer),
        *([Section("Notes", "\n".join(summary.notes))] if summary and summary.notes else []),
        Section("Measured latencies", speedups, terms=("noise",)),
    ]


def _model_front(run: Run, search: Results) -> list[Section]:
    if not (front := search.front).shapes:
        return []
    shape = front.shapes[-1]
    points, eager = front.at(shape), search.eager_at(shape, summary_of(run))
    figure = whole_model.front(
        points, eager, ("error", "latency_ms"), run.params.get("max_error"), front.chosen
    )
    layers = whole_model.layers(
        front.layers_of(front.chosen), whole_model.precision_colours(front.layers["precision"])
    )
    return [
        Section(f"Speed against error, at {shape}", figure, whole_model.FRONT_HELP, ["measured"], ("error",)),
        Section("Precisions of the chosen plan", layers, whole_model.LAYERS_HELP, terms=("precision",)),
        Section("Plans", points.drop(columns=["sample", "latency_us", "weight_bytes"])),
    ]


def run_sections(store: Store, run: Run) -> list[Section]:
    search = results(store, run.id)
    sections = _speed(run, search) + _model_front(run, search)
    if search.finalists()["chosen"].any():
        sections += [
            Section("Winners", figures.winners(search), figures.WINNERS_HELP, ["measured"]),
            Section("Kept variants", _kept(search)),
        ]
    for subgraph in search.subgraphs["subgraph"][:FRONTS_SHOWN]:
        figure = figures.front(search.variants(subgraph), *front_axes(search.shapes_of(subgraph)))
        sections.append(
            Section(f"Front of {search.name(subgraph)}", figure, figures.FRONT_HELP, ["measured"])
        )
    if not search.subgraphs.empty:
        sections.append(Section("Progress", figures.progress(search), figures.PROGRESS_HELP, ["measured"]))
    return sections
