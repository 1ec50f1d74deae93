"""A tuning run, or two, as figures and tables."""

from collections.abc import Mapping, Sequence

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.run import face
from wavescope_app.common import theme
from wavescope_app.common.sections import Section, Source
from wavescope_app.landscape.figures import curves, maps
from wavescope_app.landscape.figures.surface import surface
from wavescope_app.landscape.trace_report import trace_sections

TRIALS_SHOWN = 200
WINNERS = "Each colour is the config that the model picks there."
STAIRCASE = "Lines are predicted and dots were timed. Dotted rules end the first config's waves."
QUALITY = (
    "A fit on 70% of the sizes picked for the other 30%. At 1, the pick was the best config timed there."
)
SCATTER = "Each dot is a held-out shape. On the dotted line, the prediction is exact."
RATIO = "Blue is faster and orange is slower. Grey is inside the expected error."


def wave_lines(plane: face.Plane) -> str:
    return f"Past each white line, {plane.reference} needs one more wave."


def run_sections(store: Store, run: Run) -> list[Section]:
    if face.is_trace_run(run) and run.status == "done":
        return trace_sections(face.stored_profile(store, run.id))
    if not (stored := face.results(store, run.id)):
        return [Section("Results", "This run has stored nothing.")]
    setup, summary = stored.setup, face.Summary.of(run)
    facts = [f"{setup.mapping.name} on {setup.device} ({setup.source})", setup.credit, *summary.notes]
    sections = [Section("Timings", "\n".join(filter(None, [*facts, summary.why_not_fitted])))]
    if landscape := stored.landscape:
        colours = theme.colours(landscape.labels_by_importance())
        sections += [
            *_maps(landscape, colours),
            _slice(landscape, face.timed(store, run.id), setup.source, colours),
        ]
    elif stored.has_trials:
        rows = face.trials(store, run.id).sort_values("times_best").head(TRIALS_SHOWN)
        sections.append(Section("The fastest timings", rows))
    if len(holdout := face.held_out_picks(store, run.id)):
        quality, scatter = curves.pick_quality(holdout), curves.prediction_scatter(holdout)
        sections.append(Section("Picks on held-out shapes", quality, QUALITY, [setup.source]))
        sections.append(
            Section("Predictions on held-out shapes", scatter, SCATTER, [setup.source, "predicted"])
        )
    if len(stored.resources):
        sections.append(Section("Resources", face.labelled(stored.resources), "From real compilation."))
    if len(stored.baselines):
        sections.append(Section("Baseline configs", face.labelled(stored.baselines)))
    return sections


def _maps(landscape: face.Landscape, colours: Mapping[str, str]) -> list[Section]:
    dims = landscape.free_dims(0)[:2]
    if len(dims) < 2:
        return []
    base = landscape.default_shape(0, dims)
    x, y = landscape.first_waves(base, dims)
    plane = landscape.plane(base, x, y)
    at, lines = where_fixed(base, dims), wave_lines(plane)
    return [
        Section(f"Latency of the pick {at}", surface(plane), f"Height is latency. {lines}", ["predicted"]),
        Section(f"Wave boundaries {at}", maps.heatmap(plane), f"Darker is faster. {lines}", ["predicted"]),
        Section(f"Winning configs {at}", maps.winners(plane, colours), WINNERS, ["predicted"]),
    ]


def _slice(
    landscape: face.Landscape, timed: face.Timed, source: Source, colours: Mapping[str, str]
) -> Section:
    dim = landscape.free_dims(0)[0]
    base = landscape.default_shape(0, [dim])
    if lines := timed.lines(base, dim):
        base |= lines[0][0]
    points = timed.points(base, [dim])
    axis = landscape.slice_axis(base, dim, points)
    drawn = landscape.line(base, axis, landscape.leaders(base, axis)[:3])
    sources: list[Source] = ["predicted", source] if len(points) else ["predicted"]
    figure = curves.staircase(drawn, points, axis, colours)
    return Section(f"A slice {where_fixed(base, [dim])}", figure, STAIRCASE, sources)


def where_fixed(base: Mapping[str, object], free: Sequence[str] = ()) -> str:
    fixed = face.describe({name: value for name, value in base.items() if name not in free})
    return f"at {fixed}" if fixed else ""
