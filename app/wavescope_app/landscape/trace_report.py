"""A profiler trace as figures and tables, for its page and for its report."""

import pandas as pd

from wavescope.tuning.run.face import COMPUTE, Profile, breakdown
from wavescope_app.common.sections import Section
from wavescope_app.landscape.figures import traces

FEW = 8
UPPER_BOUND = (
    "Idle time is an upper bound: the time in which some SMs had no block left, if blocks take equally long."
)
BOUNDS = (
    "Fuller waves do little for a tiny kernel, which is mostly its launch, or for one that waits on memory. "
    "A trace has no hardware counters, so the bound is judged from a kernel's time, grid, sizes and name."
)
STAKES = "A stake is the most that a change could save over the whole trace. One call's stakes do not add up."


def savings(profile: Profile) -> list[Section]:
    rows = breakdown.most_to_gain(profile.kernels, FEW)
    if rows.empty:
        return []
    how = f"{UPPER_BOUND} Tiny kernels, and those bound by memory, are left out."
    return [
        Section("The kernels where most could be saved", traces.time_bars(rows), how, ["imported"]),
        Section("Their waves", rows),
    ]


def bounds(profile: Profile) -> list[Section]:
    rows = breakdown.by_bound(profile.kernels)
    return [Section("Compute kernels, by what holds them back", rows, BOUNDS)] if len(rows) else []


def wall(profile: Profile) -> list[Section]:
    if not profile.totals.timeline.span_us:
        return []
    how = "From the first work on the GPU to the last. What overlaps compute counts as compute."
    sections = [Section("Wall time", traces.wall_time(profile.totals.timeline.parts), how, ["imported"])]
    if len(gaps := breakdown.gaps(profile.kernels)):
        sections.append(Section("Gaps, by the operator whose work ended them", gaps))
    return sections


def time_by(profile: Profile, by: str, category: str = COMPUTE) -> list[Section]:
    if profile.kernels.empty:
        rows, title, how = (
            breakdown.cpu_time(profile.operators, by),
            f"CPU time by {by}",
            "Less the operators inside.",
        )
    else:
        rows, title = breakdown.breakdown(profile.kernels, by, category), f"{category.title()} time by {by}"
        mean = "Where a row has several launches, its waves are their mean, weighted by time."
        how = f"{UPPER_BOUND} {mean}" if category == COMPUTE else ""
    if rows.empty:
        return [Section(title, "None.")]
    return [Section(title, traces.time_bars(rows), how, ["imported"]), Section(f"{title}, in full", rows)]


def products(profile: Profile) -> pd.DataFrame:
    return profile.gemms[["operator", "m", "n", "k", "batch", "dtype", "layout", "calls", "time_us"]]


def trace_sections(profile: Profile) -> list[Section]:
    totals = profile.totals
    facts = [totals.headline, totals.device, totals.credit, *totals.notes]
    sections = [Section("Trace", "\n".join(filter(None, facts))), *savings(profile)]
    if len(profile.advice):
        sections.append(Section("Advice", profile.advice, STAKES))
    sections += [*bounds(profile), *wall(profile), *time_by(profile, "operator"), *time_by(profile, "shape")]
    return sections + (time_by(profile, "kernel") if len(profile.kernels) else [])
