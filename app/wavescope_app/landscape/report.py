"""A tuning run, or two, as figures and tables."""

from collections.abc import Mapping

import pandas as pd

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.analysis import landscape
from wavescope.tuning.model.model import Model
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.run import runs
from wavescope.tuning.shapes.labels import config_label, describe
from wavescope.tuning.shapes.mapping import Shape
from wavescope_app.common import theme
from wavescope_app.common.sections import Section, Source
from wavescope_app.landscape.figures import curves, maps
from wavescope_app.landscape.figures.surface import surface

TRIALS_SHOWN = 200
WINNERS = "Each colour is the config that the model picks there."
STAIRCASE = "Lines are predicted and dots were timed. Dotted rules end the first config's waves."
QUALITY = (
    "A fit on 70% of the sizes picked for the other 30%. At 1, the pick was the best config timed there."
)
SCATTER = "Each dot is a held-out shape. On the dotted line, the prediction is exact."
RATIO = "Blue is faster and orange is slower. Grey is inside the expected error."


def heatmap_caption(plane: landscape.Plane) -> str:
    return f"Darker is faster. Past each white line, {plane.ruler} needs one more wave."


def surface_caption(plane: landscape.Plane) -> str:
    return f"Height is latency. Past each white line, {plane.ruler} needs one more wave."


def config_colours(model: Model) -> dict[str, str]:
    """One colour a config across a run's charts, the most distinct going to those that win most."""
    return theme.colours(config_label(model.configs[index]) for index in landscape.by_importance(model))


def run_sections(store: Store, run: Run) -> list[Section]:
    setup = runs.find_setup(store, run.id)
    if not setup:
        return [Section("Results", "This run has stored nothing.")]
    model, trials = runs.find_model(store, run.id), runs.stored_trials(store, run.id)
    facts = [
        f"{setup.mapping.name} on {setup.device} ({setup.source})",
        setup.credit,
        *run.summary.get("notes", ()),
    ]
    sections = [Section("Timings", "\n".join(filter(None, [*facts, run.summary.get("why_not_fitted")])))]
    if model:
        colours = config_colours(model)
        sections += [*_maps(model, colours), _slice(model, trials, setup.source, colours)]
    elif len(trials):
        rows = landscape.trials_view(trials).sort_values("times_best").head(TRIALS_SHOWN)
        sections.append(Section("The fastest timings", rows))
    if len(holdout := runs.stored_holdout(store, run.id)):
        sections.append(
            Section("Picks on held-out shapes", curves.pick_quality(holdout), QUALITY, [setup.source])
        )
        sections.append(
            Section(
                "Predictions on held-out shapes",
                curves.prediction_scatter(holdout),
                SCATTER,
                [setup.source, "predicted"],
            )
        )
    if len(resources := runs.stored_resources(store, run.id)):
        sections.append(Section("Resources", landscape.labelled(resources), "From real compilation."))
    if len(baselines := runs.stored_baselines(store, run.id)):
        sections.append(Section("Baseline configs", landscape.labelled(baselines)))
    return sections


def _maps(model: Model, colours: Mapping[str, str]) -> list[Section]:
    dims = landscape.free_dims(model, 0)[:2]
    if len(dims) < 2:
        return []
    base = landscape.default_shape(model, 0, dims)
    x, y = landscape.first_waves(model, base, dims)
    plane, at = landscape.plane(model, base, x, y), where_fixed(base, dims)
    return [
        Section(f"Latency of the pick {at}", surface(plane), surface_caption(plane), ["predicted"]),
        Section(f"Wave boundaries {at}", maps.heatmap(plane), heatmap_caption(plane), ["predicted"]),
        Section(f"Winning configs {at}", maps.winners(plane, colours), WINNERS, ["predicted"]),
    ]


def _slice(model: Model, trials: pd.DataFrame, source: Source, colours: Mapping[str, str]) -> Section:
    observed = Observations.of(trials, model.mapping) if len(trials) else None
    dims = landscape.free_dims(model, 0)[:1]
    lines = landscape.timed_lines(observed, model.specializations[0], dims) if observed else []
    base = {**model.specializations[0], **lines[0][0]} if lines else landscape.default_shape(model, 0, dims)
    timed = landscape.timings_on(observed, base, dims)
    axis = landscape.slice_axis(model, base, dims[0], timed)
    drawn = landscape.line(model, base, axis, landscape.leaders(model, base, axis)[:3])
    sources: list[Source] = ["predicted", source] if len(timed) else ["predicted"]
    figure = curves.staircase(drawn, timed, axis, colours)
    return Section(f"A slice {where_fixed(base, dims)}", figure, STAIRCASE, sources)


def where_fixed(base: Shape, free: list[str]) -> str:
    fixed = describe({name: value for name, value in base.items() if name not in free})
    return f"at {fixed}" if fixed else ""
