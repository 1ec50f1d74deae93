"""Which tile config is fastest for each shape."""

from collections.abc import Callable
from functools import partial

from wavescope.store.runs import Run
from wavescope.tuning.run.face import (
    Results,
    Setup,
    Summary,
    is_trace_run,
    mismatches,
    results,
    tuned_file_name,
)
from wavescope_app.common import display
from wavescope_app.common.data import cached, trusted
from wavescope_app.common.runs import pick_run
from wavescope_app.common.text import notice
from wavescope_app.common.views import switch
from wavescope_app.landscape import explore, tables
from wavescope_app.landscape.data import Fitted, fitted
from wavescope_app.landscape.forms import new_run
from wavescope_app.landscape.trace_views import trace_page
from wavescope_app.landscape.workload import workload

EMPTY = "No tuning runs yet. Import timings or a trace, or tune a kernel below, or run `wavescope tune gemm`."


def render() -> None:
    run = pick_run("tuning", new_run=new_run, exports=exports, empty=EMPTY)
    if run is None:
        return
    if is_trace_run(run):
        trace_page(run)
        return
    stored = cached(results, run)
    if not (stored and (views := views_of(run, stored, fitted(run)))):
        notice(
            "info", f"This run has stored no timings{' yet' if run.active else '. New run starts another'}."
        )
        return
    headline(run, stored.setup)
    switch(views)


def views_of(run: Run, stored: Results, fit: Fitted | None) -> dict[str, Callable[[], None]]:
    views: dict[str, Callable[[], None]] = {}
    if Summary.of(run).tokens:
        views["vLLM file"] = partial(tables.vllm_view, Summary.of(run))
    if fit:
        if len(stored.setup.mapping.dims) > 1:
            views |= {"Maps": partial(explore.maps_view, fit), "Surface": partial(explore.surface_view, fit)}
        views |= {"Slice": partial(explore.slice_view, fit), "Configs": partial(explore.configs_view, fit)}
        views |= {"Workload": partial(workload, [run]), "Accuracy": partial(tables.accuracy_view, fit)}
        views["Tables"] = partial(tables.tables_view, fit)
    if stored.has_trials:
        views["Timings"] = partial(tables.timings_view, run, stored.setup, fit)
    if measure_next := Summary.of(run).measure_next:
        views["Measure next"] = partial(tables.next_view, measure_next)
    if len(stored.resources):
        views["Resources"] = partial(tables.resources_view, Summary.of(run), stored)
    if len(stored.baselines):
        views["Baselines"] = partial(tables.baselines_view, stored)
    return views


def headline(run: Run, setup: Setup) -> None:
    facts = Summary.of(run)
    figures = {f"{setup.mapping.name} on": setup.device.partition(" (")[0][:34]}
    if facts.shapes:
        figures["Shapes × configs"] = f"{facts.shapes:,} × {facts.configs:,}"
    if held := facts.held_out:
        figures["On unseen shapes, our pick reaches"] = f"{held['score']:.1%} of the best"
        figures["One config for all reaches"] = f"{held['best_single_config']:.1%}"
        figures["Median prediction error"] = f"{facts.error:.1%}"
    display.metrics(figures)
    units = "threads" if run.environment.get("backend") == "cpu" else "SMs"
    wave = f"With {setup.sm_count} {units}, this device runs {setup.sm_count} tiles at a time: one wave."
    wave = wave if setup.sm_count > 1 and run.task != "occupancy" else ""
    # The check reads the kernel's file where the run says it is, and a visitor's bundle can name any.
    stale = mismatches(setup, run) if trusted() or run.origin != "bundle" else []
    notes = " ".join([wave, setup.credit, *facts.notes, *stale])
    display.caption(notes, [setup.source])
    if facts.why_not_fitted:
        notice("info", f"{facts.why_not_fitted} The timings are here to browse.")


def exports(run: Run) -> None:
    if Summary.of(run).tokens:
        display.export_button(run, "vLLM file", "vllm", ".json", name=tuned_file_name(run))
    if fit := fitted(run):
        display.export_button(run, "Python picker and Triton hook", "python", ".py")
        display.export_button(run, "Configs to precompile", "precompile", "-precompile.json")
        display.export_button(run, "The two tables", "tables", "-tables.json")
        if fit.results.serves_moe:
            display.export_button(run, "vLLM file", "vllm", "-vllm.json")
            display.export_button(run, "SGLang file", "sglang", "-sglang.json")


render()
