"""Where a design's cycles go: timeline, flame graph, statistics and source."""

from collections.abc import Callable

import streamlit as st

from wavescope.calyx.run import face as calyx
from wavescope.cycles.run import face
from wavescope.store.runs import Run
from wavescope_app.common import url
from wavescope_app.common.data import cached
from wavescope_app.common.display import caption, export_button
from wavescope_app.common.runs import pick_run
from wavescope_app.common.text import notice
from wavescope_app.common.views import switch
from wavescope_app.cycles import bus_views, calyx_forms, calyx_results, fpga, views
from wavescope_app.cycles.area import area_view
from wavescope_app.cycles.memories import memories_view
from wavescope_app.cycles.timeline import timeline_view
from wavescope_app.cycles.trace_forms import settings_view, trace_form

_EMPTY = "No profiles yet. Upload a trace or a Calyx program below, or run `wavescope profile trace.vcd`."
_NOTE_TERMS = ("probe", "frame", "stack")


def render() -> None:
    run = pick_run("cycles", new_run=_new_run, exports=_exports, empty=_EMPTY)
    if run is None:
        return
    profile = cached(face.stored_profile, run)
    checks = results.checks if (results := calyx.results(run)) else ()
    with st.container():
        for level, text in checks:
            if level != "info":
                notice(level, text)
    if shown := _views(run, profile):
        switch(shown, {"Advice": "Improvement"} if run.task == "improve" else {})
    for note in (*profile.notes, *(text for level, text in checks if level == "info")):
        caption(str(note), terms=[term for term in _NOTE_TERMS if term in str(note)])


def _new_run() -> None:
    forms = {"A trace": trace_form, "A Calyx program": calyx_forms.source_form}
    forms[url.choice("Start from", list(forms), "new", style="buttons", hide_label=True)]()


def _views(run: Run, profile: face.StoredProfile) -> dict[str, Callable[[], None]]:
    shown: dict[str, Callable[[], None]] = {}
    if profile.cycles:
        if "buses" in profile.tables:
            shown["Bottleneck"] = lambda: bus_views.bottleneck_view(run, profile)
            shown["Buses"] = lambda: bus_views.buses_view(run)
        shown["Timeline"] = lambda: timeline_view(run, profile)
        if "transitions" in profile.tables:
            shown["State machines"] = lambda: bus_views.states_view(run)
        shown["Flame graph"] = lambda: views.flame_view(profile)
        shown["Statistics"] = lambda: views.statistics_view(run, profile)
        if "lines" in profile.tables:
            shown["Source"] = lambda: views.source_view(run, profile.cycles)
        if calyx.final_memories(run):
            shown["Final memories"] = lambda: memories_view(run)
        if "area" in profile.tables:
            shown["Area"] = lambda: area_view(run, profile.cycles)
        if run.task != "trace":
            advice = {"Advice": lambda: calyx_results.advice(run)}
            shown = advice | shown if run.task == "improve" else shown | advice
        if measured := calyx.fpga(run):
            shown = {"Time and area": lambda: fpga.time_view(run, measured)} | shown
    if run.task != "trace" and not run.active:
        shown["Edit"] = lambda: calyx_forms.edit_form(run)
    elif not run.active and not profile.classes:
        shown["Clock and buses"] = lambda: settings_view(run, profile)
    return shown


def _exports(run: Run) -> None:
    present = set(cached(face.stored_profile, run).stacks["view"])
    for view, names in views.STACK_VIEWS.items():
        if view in present:
            of, suffix = ("", ".folded") if view == "calls" else (f" ({names})", f"-{view}.folded")
            export_button(run, f"Flame graph data{of}, parallel work in full", "folded", suffix, view=view)
            export_button(
                run,
                f"Flame graph data{of}, parallel work shared",
                "folded-scaled",
                f"-scaled{suffix}",
                view=view,
            )
    export_button(run, "Perfetto trace", "perfetto", ".pftrace")
    export_button(run, "VCD of activity", "vcd", ".vcd")
    export_button(run, "All tables as CSV", "csv", ".zip")


render()
