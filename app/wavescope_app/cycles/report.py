"""A cycle profile, or the difference between two, as the sections of a report."""

from collections.abc import Iterator

from wavescope.calyx.run import face as calyx_queries
from wavescope.calyx.run.report import findings, improvement_findings
from wavescope.cycles.run import queries
from wavescope.cycles.run.timeline import Window, timeline
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope_app.common.sections import Section
from wavescope_app.cycles.figures import calyx
from wavescope_app.cycles.figures import flame as cycles_flame
from wavescope_app.cycles.figures import shares as cycles_shares
from wavescope_app.cycles.figures import timeline as cycles_timeline

TABLES = {
    "groups": ("Groups", "An activation is an unbroken run of cycles. Constant groups always took as long."),
    "instances": ("Instances", "Each cycle has one class for the whole design."),
    "controls": ("Control", "Own cycles are those in which the statement is active and runs no group."),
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
    cycles = queries.total_cycles(store, run.id)
    if not cycles:
        return [Section("Profile", "This run has stored no profile.")]
    generic, filled = run.summary.get("mode") == "generic", queries.filled_tables(store, run.id)
    lanes = cycles_timeline.timeline_figure({run.name: timeline(store, run.id, Window(0, cycles))})
    stacks = queries.table(store, run.id, "stacks").query("view == 'calls'")
    sections = [
        *(_source_sections(store, run) if "checks" in run.summary else ()),
        *(Section("Note", str(note)) for note in run.summary.get("notes", [])),
        Section("Timeline", lanes, cycles_timeline.HOW_TO_READ, ["measured"]),
        Section(
            "Flame graph",
            cycles_flame.flame_figure(stacks, "scaled", modules=generic),
            cycles_flame.HOW_TO_READ["scaled"],
            ["measured"],
        ),
    ]
    for name, (title, meaning) in (
        TABLES | {"lines": ("Source", "Cycles in which each line is active.")}
    ).items():
        if name in filled:
            rows = queries.table(store, run.id, name).drop(columns="track", errors="ignore")
            if name in cycles_shares.HOW_TO_READ:
                chart = cycles_shares.shares_figure(name, rows)
                sections.append(
                    Section(f"{title}, in cycles", chart, cycles_shares.HOW_TO_READ[name], ["measured"])
                )
            sections.append(Section(title, rows, meaning))
    return sections


def _source_sections(store: Store, run: Run) -> Iterator[Section]:
    """What a run from Calyx source adds to its profile."""
    summary, improved = run.summary, "cycles_before" in run.summary
    found = [*findings(summary["checks"]), *(improvement_findings(summary) if improved else ())]
    yield Section("Checks", "\n".join(text for _, text in found))
    proven = "Proven means that it holds for every input, and not only for the data that was simulated."
    if not improved:
        advice = calyx_queries.advice(store, run.id)
        stakes = "Cycles are those that the pattern takes up; they overlap, so they do not add up."
        yield Section("Advice", advice if len(advice) else "None.", f"{stakes} {proven}")
        return
    figure = calyx.before_after_figure(summary["before"]["classes"], summary["classes"])
    yield Section("Before and after", figure, calyx.HOW_TO_READ_BEFORE_AFTER)
    if summary["rules"]:
        figure = calyx.worth_figure(summary["rules"], summary["cycles_after"])
        yield Section("What each rewrite is worth", figure, calyx.HOW_TO_READ_WORTH)
    changes = calyx_queries.changes(store, run.id)
    yield Section("Changes", changes if len(changes) else "None.", f"{proven} Only those were applied.")
