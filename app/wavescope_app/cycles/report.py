"""A cycle profile, or the difference between two, as the sections of a report."""

from collections.abc import Iterator

from wavescope.calyx.run import face as calyx
from wavescope.cycles.run import face
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope_app.common.sections import Section
from wavescope_app.cycles import answers
from wavescope_app.cycles.figures import calyx as calyx_figures
from wavescope_app.cycles.figures import flame, shares, timeline
from wavescope_app.cycles.figures import fpga as fpga_figures

TABLES = {
    "stages": ("Stages", "Shares of the time in which the design has traffic."),
    "buses": ("Buses", "Counts are in cycles of each bus's own clock, outside reset."),
    "latencies": ("Latency", "Cycles from the accepted address to the accepted last beat or response."),
    "violations": ("Broken rules", "The first 100 of each rule and signal."),
    "groups": ("Groups", "An activation is an unbroken run of cycles."),
    "instances": ("Instances", "Each cycle has one class for the whole design."),
    "controls": (
        "Control",
        "Control overhead is the cycles in which the statement is active and runs no group.",
    ),
    "arms": ("Par arms", "Critical counts the activations in which no other arm finished later."),
    "cells": ("Primitives", "Cycles in which a group drives the primitive, after sharing."),
    "executions": ("Executions", "Each run of the design from go to done."),
    "modules": ("Modules", "A module is active in a cycle if a signal in or below it changes."),
    "signals": ("Signals", "Changes are cycles in which the value differs from the cycle before."),
    "states": ("States", "State registers are found by name, or by having an enumerated type."),
    "handshakes": (
        "Handshakes",
        "For go and done, a transfer is a completion and a stall is the wait for it.",
    ),
}


def run_sections(store: Store, run: Run) -> list[Section]:
    profile = face.stored_profile(store, run.id)
    if not profile.cycles:
        return [Section("Profile", "This run has stored no profile.")]
    lanes = timeline.timeline_figure({run.name: face.timeline(store, run.id, face.Window(0, profile.cycles))})
    stacks = profile.stacks.query("view == 'calls'")
    flames = flame.flame_figure(stacks, "scaled", modules=profile.mode == "generic")
    sentence, reasons = (
        answers.split(profile.answer) if "buses" in profile.tables else answers.whole_run(profile)
    )
    sections = [
        Section("", reasons, answer=sentence),
        *(_source_sections(store, run, results) if (results := calyx.results(run)) else ()),
        *(Section("Note", str(note)) for note in profile.notes),
        Section("Timeline", lanes, timeline.HOW_TO_READ, ["measured"]),
        Section("Flame graph", flames, flame.HOW_TO_READ["scaled"], ["measured"]),
    ]
    tables = TABLES | {"lines": ("Source", "Cycles in which each line is active.")}
    tables["waits"] = "Who waits on whom", "From that cycle to the end of the trace."
    tables["transactions"] = "The slowest transactions", "Of each kind on each bus."
    tables["transitions"] = "State transitions", "How often each step was taken."
    for name, (title, meaning) in tables.items():
        if name in profile.tables:
            rows = face.table(store, run.id, name).drop(columns="track", errors="ignore")
            if name in shares.HOW_TO_READ:
                chart = shares.shares_figure(name, rows)
                sections.append(
                    Section(f"{title}, as a chart", chart, shares.HOW_TO_READ[name], ["measured"])
                )
            sections.append(Section(title, rows, meaning))
    return sections


def _fpga_sections(store: Store, run: Run, measured: calyx.Fpga) -> Iterator[Section]:
    yield Section("Time and area", "\n".join([measured.answer, *measured.warnings]), measured.caveat)
    designs = calyx.designs(store, run.id)
    if measured.searched and designs["time_us"].notna().any():
        figure = fpga_figures.front_figure(designs, max_luts=measured.max_luts)
        yield Section("The front", figure, fpga_figures.HOW_TO_READ_FRONT, ["measured"])
    yield Section("Designs", designs.dropna(axis="columns", how="all"), "Design 0 is the original.")
    steps = calyx.critical_path(store, run.id)
    if len(steps := steps[steps["design"].isin(designs.loc[designs["kept"], "design"])]):
        yield Section(
            "Critical path", fpga_figures.path_figure(steps), fpga_figures.HOW_TO_READ_PATH, ["measured"]
        )
        yield Section("Cells on the critical path", steps.drop(columns=["design", "step"]))


def _source_sections(store: Store, run: Run, results: calyx.Results) -> Iterator[Section]:
    """What a run from Calyx source adds to its profile."""
    improved = results.improvement
    measured = calyx.fpga(run)
    yield from _fpga_sections(store, run, measured) if measured else ()
    more = [text for _, text in improved.findings] + [calyx.NOT_MEASURED] * (not measured) if improved else []
    yield Section("Checks", "\n".join([*(text for _, text in results.checks), *more]))
    proven = "Proven means that it holds for every input, and not only for the data that was simulated."
    if not improved:
        advice = calyx.advice(store, run.id)
        stakes = "Cycles are those that the pattern takes up; they overlap, so they do not add up."
        yield Section("Advice", advice if len(advice) else "None.", f"{stakes} {proven}")
        return
    figure = calyx_figures.before_after_figure(improved.classes_before, improved.classes_after)
    yield Section("Before and after", figure, calyx_figures.HOW_TO_READ_BEFORE_AFTER)
    if improved.cycles_without:
        figure = calyx_figures.ablation_figure(improved.cycles_without, improved.cycles_after)
        yield Section("What each rewrite is worth", figure, calyx_figures.HOW_TO_READ_ABLATION)
    changes = calyx.changes(store, run.id)
    yield Section("Changes", changes if len(changes) else "None.", f"{proven} Only those were applied.")
