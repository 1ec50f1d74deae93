"""A profiler trace as figures and tables, for its page and for its report."""

from typing import Any

import pandas as pd

from wavescope.tuning.run.face import COMPUTE, Profile, breakdown, duration
from wavescope_app.common.sections import Section
from wavescope_app.landscape.figures import traces

FEW = 8
TERMS = ("SM", "block", "wave", "resident blocks", "idle at most", "worth chasing", "bound by")
UPPER_BOUND = (
    "Idle time is an upper bound: the time in which some SMs had no block left, if blocks take equally long."
)
BOUNDS = (
    "Fuller waves do little for a tiny kernel, which is mostly its launch, or for one that waits on memory. "
    "A trace has no hardware counters, so the bound is judged from a kernel's time, grid, sizes and name."
)
STAKES = (
    "“Up to” is the most that a change could save in the whole trace. Two changes to one call do not add up."
)
CUT_OFF = "This trace is cut off, so every time here is too low."


def _named(row: "pd.Series[Any]") -> str:
    parts = [str(row[column]) for column in ("module", "operator", "inputs") if row.get(column)]
    return " ".join(parts) or str(row.get("kernel", "")).partition("<")[0] or "work outside any operator"


def savings_answer(profile: Profile) -> tuple[str, str]:
    totals, rows = profile.totals, breakdown.most_to_gain(profile.kernels, FEW)
    if totals.idle_bound_us is None:
        return "Waves are not known here, so neither is what fuller ones could save.", ""
    if rows.empty:
        return "No kernel would gain from fuller waves.", ""
    worth_us, first = totals.idle_worth_chasing_us or 0, rows.iloc[0]
    share = worth_us / totals.compute_time_us
    return (
        f"Fuller waves could save at most {duration(worth_us)}, or {share:.1%} of the "
        f"{duration(totals.compute_time_us)} that this GPU computed.",
        f"The most is in {_named(first)}: up to {duration(first['idle_at_most_us'])}. It launches "
        f"{first['blocks']:,.0f} blocks, on a GPU of {totals.sm_count} SMs.",
    )


def savings(profile: Profile) -> list[Section]:
    rows = breakdown.most_to_gain(profile.kernels, FEW)
    if rows.empty:
        return []
    how = f"{UPPER_BOUND} Tiny kernels, and those bound by memory, are left out."
    return [
        Section("The kernels where most could be saved", traces.time_bars(rows), how, ["imported"], TERMS),
        Section("Their waves", rows, terms=TERMS),
    ]


def bounds(profile: Profile) -> list[Section]:
    rows = breakdown.by_bound(profile.kernels)
    return (
        [Section("Compute kernels, by what holds them back", rows, BOUNDS, terms=TERMS)] if len(rows) else []
    )


def wall(profile: Profile) -> list[Section]:
    timeline = profile.totals.timeline
    if not timeline.span_us:
        return []
    how = "From the first work on the GPU to the last. What overlaps compute counts as compute."
    computed, idle = (time_us / timeline.span_us for time_us in (timeline.compute_us, timeline.gaps_us))
    span = duration(timeline.span_us)
    answer = f"Of {span}, the GPU computed for {computed:.0%} and had no work for {idle:.0%}."
    sections = [Section("Wall time", traces.wall_time(timeline.parts), how, ["imported"], ["gap"], answer)]
    if len(gaps := breakdown.gaps(profile.kernels)):
        sections.append(Section("Gaps, by the operator whose work ended them", gaps, terms=["gap"]))
    return sections


def time_by(profile: Profile, by: str, category: str = COMPUTE) -> list[Section]:
    if profile.kernels.empty:
        rows, what, column = breakdown.cpu_time(profile.operators, by), "CPU", "cpu_us"
        how = "An operator's time leaves out the operators that it calls."
    else:
        rows, what, column = breakdown.breakdown(profile.kernels, by, category), category, "time_us"
        mean = "Where a row has several launches, its waves are their mean, weighted by time."
        how = f"{UPPER_BOUND} {mean}" if category == COMPUTE else ""
    title = f"{what[0].upper()}{what[1:]} time by {by}"
    if rows.empty or not (total_us := rows[column].sum()):
        return [Section(title, "", answer=f"This trace holds no {what} time.")]
    name, most_us = _named(rows.iloc[0]), rows[column].iloc[0]
    answer = f"The most {what} time goes to {name}: {duration(most_us)}, or {most_us / total_us:.0%}."
    return [
        Section(title, traces.time_bars(rows), how, ["imported"], ["SM"], answer),
        Section(f"{title}, in full", rows, terms=TERMS),
    ]


def products(profile: Profile) -> pd.DataFrame:
    return profile.gemms[["operator", "m", "n", "k", "batch", "dtype", "layout", "calls", "time_us"]]


def trace_sections(profile: Profile) -> list[Section]:
    totals = profile.totals
    facts = [totals.headline, totals.device, totals.credit, *totals.notes]
    sentence, reasons = savings_answer(profile) if totals.compute_time_us else (f"{totals.headline}.", "")
    sections = [
        Section("", f"{CUT_OFF * totals.cut_off} {reasons}".strip(), answer=sentence),
        *savings(profile),
    ]
    if len(profile.advice):
        sections.append(Section("Advice", profile.advice, STAKES, terms=["stake"]))
    sections += [*bounds(profile), *wall(profile), *time_by(profile, "operator"), *time_by(profile, "shape")]
    sections += time_by(profile, "kernel") if len(profile.kernels) else []
    return [*sections, Section("About the trace", "\n".join(filter(None, facts)))]
