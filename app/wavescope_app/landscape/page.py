"""Which tile config is fastest for each shape."""

import re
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
from wavescope_app.landscape.answers import TITLES
from wavescope_app.landscape.configs import configs_view
from wavescope_app.landscape.data import Fitted, fitted
from wavescope_app.landscape.forms import new_run
from wavescope_app.landscape.trace_views import trace_page
from wavescope_app.landscape.workload import workload

EMPTY = "No tuning runs yet. Import timings or a trace, or tune a kernel below, or run `wavescope tune gemm`."
# What an import left out or reread stands above the views. Other notes stand below them.
_ABOUT_THE_INPUT = re.compile(r"Columns? |Rows with ")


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
    summary = Summary.of(run)
    if summary.why_not_fitted:
        notice("info", f"{summary.why_not_fitted} The timings are here to browse.")
    if unread := [note for note in summary.notes if _ABOUT_THE_INPUT.match(note)]:
        display.caption(" ".join(unread), ["imported"])
    switch(views, TITLES)
    about(run, stored.setup)


def views_of(run: Run, stored: Results, fit: Fitted | None) -> dict[str, Callable[[], None]]:
    views: dict[str, Callable[[], None]] = {}
    summary = Summary.of(run)
    if summary.tokens:
        views["vLLM file"] = partial(tables.vllm_view, run)
    if summary.gain:
        views["Gain"] = partial(tables.gain_view, summary.gain, stored.setup)
    if fit:
        views |= {"Maps": partial(explore.best_view, fit), "Configs": partial(configs_view, fit)}
        views |= {"Workload": partial(workload, [run]), "Slice": partial(explore.slice_view, fit)}
        if len(stored.setup.mapping.dims) > 1:
            views["Surface"] = partial(explore.surface_view, fit)
        views |= {"Accuracy": partial(tables.accuracy_view, fit), "Tables": partial(tables.tables_view, fit)}
    if stored.has_trials:
        views["Timings"] = partial(tables.timings_view, run, stored.setup, fit)
    if summary.measure_next:
        views["Measure next"] = partial(tables.next_view, summary.measure_next)
    if len(stored.resources):
        views["Resources"] = partial(tables.resources_view, summary, stored)
    if len(stored.baselines):
        views["Baselines"] = partial(tables.baselines_view, stored)
    return views


def about(run: Run, setup: Setup) -> None:
    units = "threads" if run.environment.get("backend") == "cpu" else "SMs"
    wave = f"It has {setup.sm_count} {units}, so it runs {setup.sm_count} tiles at a time: one wave."
    wave = wave if setup.sm_count > 1 and run.task != "occupancy" else ""
    # The check reads the kernel's file where the run says it is, and a visitor's bundle can name any.
    stale = mismatches(setup, run) if trusted() or run.origin != "bundle" else []
    notes = [note for note in Summary.of(run).notes if not _ABOUT_THE_INPUT.match(note)]
    text = " ".join(
        [f"This run is of {setup.mapping.name} on {setup.device}.", wave, setup.credit, *notes, *stale]
    )
    display.caption(text, [setup.source], ["SM", "tile", "wave"])


def exports(run: Run) -> None:
    if Summary.of(run).tokens:
        display.export_button(run, "vLLM file", "vllm", ".json", name=tuned_file_name(run))
    if fit := fitted(run):
        display.export_button(run, "Python picker and Triton hook", "python", ".py")
        display.export_button(run, "Configs to precompile", "precompile", "-precompile.json")
        display.export_button(run, "Lookup tables (JSON)", "tables", "-tables.json")
        if fit.results.serves_moe:
            display.export_button(run, "vLLM file", "vllm", "-vllm.json")
            display.export_button(run, "SGLang file", "sglang", "-sglang.json")


render()
