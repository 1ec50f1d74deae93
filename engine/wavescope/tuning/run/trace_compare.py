"""Two profiler traces: the time won and lost, by operator and shape."""

from collections.abc import Iterator
from itertools import combinations

import pandas as pd

from wavescope.comparison import Comparison, Metric
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.run.trace_runs import is_trace_run, stored_profile
from wavescope.tuning.shapes.gpus import same_gpu
from wavescope.tuning.traces.names import short_name
from wavescope.tuning.traces.summary import Profile, Totals
from wavescope.verdicts import LEAST_NOISE, judge

NOISE = LEAST_NOISE  # a trace has no repeats to measure its own by
BY_OPERATOR, BY_SHAPE = "Time won and lost by operator", "Time won and lost by operator and shape"
_LEAST_SHARED = 1 / 4  # another batch size leaves a third of the pairs of sizes
BY_KERNEL = "Time won and lost by kernel"


def compare_traces(store: Store, baseline: Run, candidate: Run) -> Comparison:
    if other := next((run for run in (baseline, candidate) if not is_trace_run(run)), None):
        note = f"Run {other.id} is not a profiler trace. Compare two traces, or two runs of timings."
        return Comparison([], doubts=[note])
    if unread := next((run for run in (baseline, candidate) if run.status != "done"), None):
        return Comparison([], doubts=[f"Run {unread.id} has stored nothing to compare."])
    return difference(*(stored_profile(store, run.id) for run in (baseline, candidate)))


def difference(old: Profile, new: Profile) -> Comparison:
    """For each profiler step where both traces mark steps, so that their lengths may differ."""
    stepped = bool(old.totals.steps and new.totals.steps)
    steps = [profile.totals.steps if stepped else 1 for profile in (old, new)]
    on_gpu = bool(len(old.kernels) and len(new.kernels))
    sides = [_timed(old, on_gpu, steps[0]), _timed(new, on_gpu, steps[1])]
    first = ["category", "operator"] if on_gpu else ["operator"]
    tables = {BY_OPERATOR: _changes(sides, first)}
    if all((side["inputs"] != "").any() for side in sides):
        tables[BY_SHAPE] = _changes(sides, [*first, "inputs", "dtype"])
    unit = "µs a step" if stepped else "µs"
    if on_gpu:
        tables[BY_KERNEL] = _changes(sides, ["category", "kernel"])
        before, after = _figures(old.totals), _figures(new.totals)
        metrics = [
            Metric(
                name,
                unit,
                before[name] / steps[0],
                after[name] / steps[1],
                NOISE,
                gates=name == "compute kernels",
                phrase=f"the time in {name}",
            )
            for name in before
            if name in after
        ]
    else:
        metrics = [
            Metric(
                "CPU time in operators", unit, sides[0]["us"].sum(), sides[1]["us"].sum(), NOISE, gates=False
            )
        ]
    notes = list(_notes(old.totals, new.totals, on_gpu, BY_SHAPE in tables))
    return Comparison(metrics, tables, notes, list(_doubts(old, new)))


def _doubts(old: Profile, new: Profile) -> Iterator[str]:
    for role, totals in (("baseline", old.totals), ("candidate", new.totals)):
        if totals.cut_off:
            yield f"The {role}'s trace is cut off, so its times are too low."
    if bool(old.totals.steps) != bool(new.totals.steps) and max(old.totals.steps, new.totals.steps) > 1:
        yield "One trace holds several profiler steps and the other marks none, so their lengths may differ."
    # Compiling renames a model's operators and padding moves one size, but its weights keep the other two.
    before, after = (
        {
            pair
            for sizes in each.gemms[["m", "n", "k"]].to_numpy().tolist()
            for pair in combinations(sorted(sizes), 2)
        }
        for each in (old, new)
    )
    if before and after and len(before & after) < _LEAST_SHARED * min(len(before), len(after)):
        yield "The traces seem to be of different models: few of their matrix products have like sizes."


def _timed(profile: Profile, on_gpu: bool, steps: int) -> pd.DataFrame:
    rows = profile.kernels if on_gpu else profile.operators
    rows = rows.assign(calls=rows["calls"] / steps, us=rows["time_us" if on_gpu else "cpu_us"] / steps)
    return rows.assign(kernel=rows["kernel"].map(short_name)) if on_gpu else rows


def _figures(totals: Totals) -> dict[str, float]:
    figures = {
        "compute kernels": totals.compute_time_us,
        "communication kernels": totals.communication_time_us,
        "copies": totals.copy_time_us,
        "gaps with no GPU work": totals.timeline.gaps_us,
        "wall time on the GPU": totals.timeline.span_us,
    }
    return figures if totals.idle_bound_us is None else figures | {"idle SMs, at most": totals.idle_bound_us}


def _changes(sides: list[pd.DataFrame], keys: list[str]) -> pd.DataFrame:
    """Largest change first. What only one side ran counts as 0 on the other."""
    old, new = (side.groupby(keys)[["calls", "us"]].sum() for side in sides)
    both = old.add_prefix("baseline_").join(new.add_prefix("candidate_"), how="outer").fillna(0)
    change_us = (both["candidate_us"] - both["baseline_us"]).round(3)
    verdicts = map(judge, change_us, NOISE * both["baseline_us"])
    verdict = [{"better": "won", "worse": "lost"}.get(each, each) for each in verdicts]
    table = both.assign(change_us=change_us, verdict=verdict)
    columns = ["change_us", "verdict", "baseline_us", "candidate_us", "baseline_calls", "candidate_calls"]
    return table[columns].sort_values("change_us", key=abs, ascending=False, kind="stable").reset_index()


def _notes(old: Totals, new: Totals, on_gpu: bool, by_shape: bool) -> Iterator[str]:
    named = old.device and new.device
    if on_gpu and not (named and same_gpu(old.device, new.device) and old.sm_count == new.sm_count):
        one, other = (
            f"{each.device or 'an unnamed GPU'} ({each.sm_count or '?'} SMs)" for each in (old, new)
        )
        yield f"The baseline ran on {one} and the candidate on {other}."
    if not on_gpu:
        yield "Not both traces have GPU work, so these are the operators' CPU times."
    if old.steps and new.steps:
        yield f"Figures are for one profiler step: of {old.steps:,} before, and of {new.steps:,} after."
    else:
        yield "Not both traces mark steps with `profiler.step()`, so whole traces are compared."
    if not by_shape:
        yield "Not both traces have sizes, so shapes are not compared. Record with record_shapes=True."
