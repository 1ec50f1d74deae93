"""Why the cycles of two profiles may say nothing of which design is better."""

from collections.abc import Iterator

import pandas as pd

from wavescope.store.runs import Run

OVERHEAD = "(control and padding)"
_LEAST_SHARED = 1 / 6  # of the smaller design's names; unrelated designs share a few, such as `init`


def unfinished(role: str, run: Run) -> Iterator[str]:
    summary = run.summary
    if summary.get("finished") is False:
        yield f"The {role}'s design had not finished after {summary['cycles']:,} cycles, where it stops."
    elif any(note.endswith("up to the cut.") for note in summary.get("notes", ())):
        yield f"The {role}'s trace is cut off after {summary['cycles']:,} cycles."
    if summary.get("waits"):
        yield f"The {role}'s design hangs."


def other_work(baseline: Run, candidate: Run) -> Iterator[str]:
    old, new = baseline.summary, candidate.summary
    if bool(old.get("clock")) != bool(new.get("clock")):
        yield "One run counts a clock's cycles, and the other steps of time."
    if any(baseline.params.get(end) != candidate.params.get(end) for end in ("start", "end")):
        yield "The runs cover different windows of their traces."
    if "executions" in old.keys() & new.keys() and old["executions"] != new["executions"]:
        counts = f"{old['executions']:,} in the baseline and {new['executions']:,} in the candidate"
        yield f"The design does not run equally often from go to done: {counts}."
    before, after = map(_transfers, (baseline, candidate))
    done = [sum(side[bus] for bus in before.keys() & after.keys()) for side in (before, after)]
    # More work in no more cycles is better on any reading. Less work in fewer cycles may be a shorter test.
    if (done[1] - done[0]) * (new["cycles"] - old["cycles"]) > 0:
        yield (
            f"The runs do different amounts of work: their buses make {done[0]:,} transfers in the baseline "
            f"and {done[1]:,} in the candidate."
        )


def other_design(baseline: Run, candidate: Run, paths: pd.DataFrame) -> Iterator[str]:
    """`paths` are those of `path_changes`."""
    modes = {run.summary.get("mode") for run in (baseline, candidate)}
    if len(modes) > 1:  # with and without probes, one design has different names
        if "generic" in modes:
            yield "One run is read as a Calyx design and the other as plain RTL, so they count other cycles."
        return
    stacks = (paths["stack"][paths[side] > 0] for side in ("baseline", "candidate"))
    if "generic" in modes:  # signals' own names, such as `valid`, are the same everywhere
        old, new = (
            {stack.removeprefix("TOP;").partition(";")[2] for stack in side} - {""} for side in stacks
        )
    else:
        old, new = (set(";".join(side).split(";")) - {"", "main", OVERHEAD} for side in stacks)
    if len(old & new) < _LEAST_SHARED * min(len(old), len(new)):
        yield (
            f"The runs are of different designs: of the {len(old):,} named parts of the baseline, the "
            f"candidate has {len(old & new) or 'none'}."
        )


def _transfers(run: Run) -> dict[str, int]:
    return {
        bus["name"].removeprefix("TOP."): sum(channel["transfers"] for channel in bus["channels"])
        for bus in run.summary.get("buses", ())
    }
