"""Where a design's cycles go: timeline, flame graph, statistics and source."""

from collections.abc import Callable

import streamlit as st

from wavescope.store.runs import Run
from wavescope_app.common import url
from wavescope_app.common.display import export_button, metrics
from wavescope_app.common.runs import pick_run
from wavescope_app.common.text import notice
from wavescope_app.common.views import switch
from wavescope_app.cycles import calyx_forms, calyx_results
from wavescope_app.cycles import views as cycles_views
from wavescope_app.cycles.data import stored
from wavescope_app.cycles.timeline import timeline_view
from wavescope_app.cycles.trace_forms import clock_form, trace_form

_FROM_SOURCE = ("source", "improve")
_EMPTY = "No profiles yet. Upload a trace or a Calyx program below, or run `wavescope profile trace.vcd`."


def render() -> None:
    run = pick_run("cycles", new_run=_new_run, exports=_exports, empty=_EMPTY)
    if run is None:
        return
    cycles = stored(run).cycles
    with st.container(horizontal=True, vertical_alignment="center", gap="large"):
        if cycles:
            _headline(run, cycles)
        if run.task == "trace" and not run.active and "classes" not in run.summary:
            clock_form(run)
    for note in run.summary.get("notes", []):
        notice("info", str(note))
    if run.task in _FROM_SOURCE:
        calyx_results.checks(run)
    if views := _views(run, cycles):
        switch(views)


def _new_run() -> None:
    forms = {"A trace": trace_form, "A Calyx program": calyx_forms.source_form}
    forms[url.choice("Start from", list(forms), "new", style="buttons", hide_label=True)]()


def _headline(run: Run, cycles: int) -> None:
    summary = run.summary
    figures = {"Cycles" if summary.get("clock") else "Time steps": f"{cycles:,}"}
    if classes := summary.get("classes"):
        figures["Lost to control"] = f"{summary['control_share']:.1%}"
        figures |= {name.capitalize(): f"{classes[name] / cycles:.1%}" for name in ("work", "padding")}
        if summary["executions"] > 1:
            figures["Runs from go to done"] = f"{summary['executions']:,}"
    else:
        figures["Signals that change"] = (
            f"{summary.get('active_signals', 0):,} of {summary.get('signals', 0):,}"
        )
        figures["Clock"] = str(summary.get("clock") or "none").rpartition(".")[2]
    metrics(figures)


def _views(run: Run, cycles: int) -> dict[str, Callable[[], None]]:
    views: dict[str, Callable[[], None]] = {}
    if cycles and run.task == "improve":
        views["Advice"] = lambda: calyx_results.advice(run)
    if cycles:
        filled = stored(run).filled
        views["Timeline"] = lambda: timeline_view(run, cycles)
        views["Flame graph"] = lambda: cycles_views.flame_view(run)
        views["Statistics"] = lambda: cycles_views.statistics_view(run, filled)
        if "lines" in filled:
            views["Source"] = lambda: cycles_views.source_view(run, cycles)
        if "area" in filled:
            views["Area"] = lambda: cycles_views.area_view(run, cycles)
    if cycles and run.task == "source":
        views["Advice"] = lambda: calyx_results.advice(run)
    if run.task in _FROM_SOURCE and not run.active:
        views["Edit"] = lambda: calyx_forms.edit_form(run)
    return views


def _exports(run: Run) -> None:
    present = set(stored(run).stacks["view"])
    for view, names in cycles_views.STACK_VIEWS.items():
        if view in present:
            of, suffix = ("", ".folded") if view == "calls" else (f" ({names})", f"-{view}.folded")
            export_button(run, f"Folded stacks{of}", "folded", suffix, view=view)
            export_button(run, f"Folded stacks, scaled{of}", "folded-scaled", f"-scaled{suffix}", view=view)
    export_button(run, "Perfetto trace", "perfetto", ".pftrace")
    export_button(run, "VCD of activity", "vcd", ".vcd")
    export_button(run, "All tables as CSV", "csv", ".zip")


render()
