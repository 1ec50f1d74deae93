"""A tuning run, or two, as figures and tables."""

from collections.abc import Mapping, Sequence

import pandas as pd

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.run import face
from wavescope_app.common import theme
from wavescope_app.common.sections import Section, Source
from wavescope_app.landscape import answers
from wavescope_app.landscape.figures import curves, maps
from wavescope_app.landscape.figures.surface import surface
from wavescope_app.landscape.trace_report import trace_sections

TRIALS_SHOWN = 200
WINNERS = "Each colour is the best config for those sizes."
HEAD_TO_HEAD = (
    "Each shape has its winner's colour. Figures and deeper colours say how much longer the next takes."
)
QUALITY = (
    "We fitted on 70% of the sizes, and picked for the rest. At 100%, the pick was the best config timed."
)
SCATTER = "Each dot is a shape that the fit never saw. On the dotted line, the prediction is exact."
RATIO = "The candidate is faster where blue and slower where orange. Grey is within noise."
GAIN = "The shapes that take longest in all: each one's latency times its weight."


def wave_lines(plane: face.Plane) -> str:
    return f"Past each white line, {plane.reference} needs one more wave."


def wave_rules(line: pd.DataFrame) -> str:
    tiled = line.dropna(subset="waves")["label"]
    return f"Past each dotted rule, {tiled.iloc[0]} needs one more wave." if len(tiled) else ""


def run_sections(store: Store, run: Run) -> list[Section]:
    if face.is_trace_run(run) and run.status == "done":
        return trace_sections(face.stored_profile(store, run.id))
    if not (stored := face.results(store, run.id)):
        return [Section("Results", "This run has stored nothing.")]
    setup, summary = stored.setup, face.Summary.of(run)
    facts = [f"{setup.mapping.name} on {setup.device} ({setup.source})", setup.credit, *summary.notes]
    sections = _gain(summary, setup)
    if landscape := stored.landscape:
        colours = theme.colours(landscape.labels_by_importance())
        sentence, reasons = answers.accuracy(summary)
        sections += [
            Section("", reasons, answer=sentence, terms=("shape", "config", "pick", "tile", "wave")),
            *_maps(landscape, setup, colours),
            _slice(landscape, face.timed(store, run.id), setup.source, colours),
        ]
    elif stored.has_trials:
        rows = face.trials(store, run.id).sort_values("times_best").head(TRIALS_SHOWN)
        sections.append(Section("The fastest timings", rows))
    if len(holdout := face.held_out_picks(store, run.id)):
        quality, scatter = curves.pick_quality(holdout), curves.prediction_scatter(holdout)
        sections.append(Section("Picks on shapes that the fit never saw", quality, QUALITY, [setup.source]))
        sections.append(Section("Predictions on those shapes", scatter, SCATTER, [setup.source, "predicted"]))
    if len(stored.resources):
        sections.append(Section("Resources", face.labelled(stored.resources), "From real compilation."))
    if len(stored.baselines):
        sections.append(Section("Baseline configs", face.labelled(stored.baselines)))
    return [
        *sections,
        Section("About the timings", "\n".join(filter(None, [*facts, summary.why_not_fitted]))),
    ]


def _gain(summary: face.Summary, setup: face.Setup) -> list[Section]:
    if summary.tokens:
        return [Section("The file's configs", file_rows(summary), face.OTHER_BACKENDS)]
    if not summary.gain:
        return []
    (sentence, reasons), rows = answers.gain(summary.gain), summary.gain.rows(setup.mapping.dims)
    figure = curves.workload_bars(rows, "measured")
    return [Section("Your shapes", figure, f"{GAIN} {reasons}", ["measured"], answer=sentence)]


def file_rows(summary: face.Summary) -> pd.DataFrame:
    rows = pd.DataFrame(summary.tokens).dropna(axis="columns", how="all")
    return rows.assign(config=rows["config"].map(face.config_label))


def _maps(landscape: face.Landscape, setup: face.Setup, colours: Mapping[str, str]) -> list[Section]:
    dims = landscape.free_dims(0)[:2]
    if len(dims) < 2:
        return []
    base = landscape.default_shape(0, dims)
    x, y = landscape.first_waves(base, dims)
    plane = landscape.plane(base, x, y)
    at, lines = where_fixed(base, dims), wave_lines(plane)
    shape = base | {x.dim: x.middle, y.dim: y.middle}
    pick = landscape.pick(shape, vendor=True)
    sentence, why = answers.best_config(pick, where_fixed(shape).removeprefix("at "), setup)
    winners, terms = maps.winners(plane, colours, [x.middle, y.middle]), answers.config_terms(pick.config)
    sections = [
        Section(f"The best config {at}", winners, f"{WINNERS} {why}", ["predicted"], terms, sentence),
        Section(f"Its latency {at}", maps.heatmap(plane), f"Darker is faster. {lines}", ["predicted"]),
        Section("The same as a surface", surface(plane), f"Height is latency. {lines}", ["predicted"]),
    ]
    if len(rivals := landscape.rivals(base, [x, y])) > 1:
        race = landscape.head_to_head(base, [x, y], rivals)
        each = " ".join(f"{label} {race.sentence(place)}" for place, label in enumerate(race.labels))
        figure, how = maps.head_to_head(race, [x, y], colours), f"{HEAD_TO_HEAD} {each}"
        sections.append(
            Section(f"Leading configs side by side {at}", figure, how, ["predicted"], answer=race.answer)
        )
    return sections


def _slice(
    landscape: face.Landscape, timed: face.Timed, source: Source, colours: Mapping[str, str]
) -> Section:
    dim = landscape.free_dims(0)[0]
    base = landscape.default_shape(0, [dim])
    if lines := timed.lines(base, dim):
        base |= lines[0][0]
    points = timed.points(base, [dim])
    axis = landscape.slice_axis(base, dim, points)
    drawn = landscape.line(base, axis, landscape.rivals(base, [axis]))
    sources: list[Source] = ["predicted", source] if len(points) else ["predicted"]
    figure = curves.staircase(drawn, points, axis, colours)
    sentence, _ = answers.next_step(drawn, dim, 1)
    return Section(f"A slice {where_fixed(base, [dim])}", figure, wave_rules(drawn), sources, answer=sentence)


def where_fixed(base: Mapping[str, object], free: Sequence[str] = ()) -> str:
    fixed = face.describe({n: v for n, v in base.items() if n not in free and (n, v) != ("batch", 1)})
    return f"at {fixed}" if fixed else ""
