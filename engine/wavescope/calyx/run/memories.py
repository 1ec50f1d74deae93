"""What a run from source leaves in its memories, and whether two runs leave the same."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from wavescope.calyx.fpga.devices import RESOURCE_LABELS
from wavescope.calyx.run.fpga_report import spread
from wavescope.comparison import Comparison, Metric
from wavescope.cycles.run import compare as profiles
from wavescope.store.runs import Run
from wavescope.store.store import Store

DIFFERENCES = "Final memories, where they differ"
_WORDS_LISTED = 1000


def final_memories(run: Run) -> dict[str, list[Any]]:
    """The words of each `@external` memory, in address order. A word that is unknown is None."""
    memories = run.summary.get("memories", {})
    return {name: np.array(words, dtype=object).ravel().tolist() for name, words in memories.items()}


def subject(run: Run) -> str:
    return " ".join(sorted(run.summary.get("memories", ()))) or profiles.subject(run)


def compare(store: Store, baseline: Run, candidate: Run) -> Comparison:
    """Fewer cycles count only for the same results. Memories name a design better than its groups do."""
    old, new = final_memories(baseline), final_memories(candidate)
    rows = [
        (name, address, *map(_text, words))
        for name in old
        if name in new and old[name] != new[name]
        for address, words in enumerate(zip_longest(old[name], new[name], fillvalue=""))
        if words[0] != words[1]
    ]
    shared = [name for name in old if name in new]
    found = profiles.compare(store, baseline, candidate, same_design=bool(shared))
    if not found.metrics:
        return found
    found = _in_time(found, baseline.summary.get("fpga"), candidate.summary.get("fpga"))
    doubts = [*found.doubts, *_miscompiled(baseline, candidate)]
    if old and new and old.keys() != new.keys():
        memories = f"the baseline has {', '.join(old)} and the candidate {', '.join(new)}"
        doubts.append(f"The programs have different memories: {memories}.")
    elif rows:
        doubts.append(_other_results(store, baseline, candidate, rows))
    if not shared:
        grounds = "Results were not compared, as that takes two runs from Calyx source with final memories."
        return replace(found, doubts=doubts, grounds=grounds)
    if not rows:
        grounds = f"Both leave the same final memories: {', '.join(shared)}."
        return replace(found, doubts=doubts, grounds=grounds)
    table = pd.DataFrame(rows[:_WORDS_LISTED], columns=["memory", "address", "baseline", "candidate"])
    return replace(found, doubts=doubts, tables={DIFFERENCES: table, **found.tables})


def _in_time(found: Comparison, old: dict[str, Any] | None, new: dict[str, Any] | None) -> Comparison:
    """Where both were measured on one FPGA, microseconds decide, and no longer cycles."""
    if not (old or new):
        return found
    if not (old and new and old["time_us"] and new["time_us"] and old["device"] == new["device"]):
        note = "Only cycles are compared, since the runs do not both have a time on the same FPGA."
        return replace(found, notes=[*found.notes, note])
    noise = max(spread(old), spread(new))
    metrics = [
        Metric("time", "µs", old["time_us"], new["time_us"], noise, phrase="the time on the FPGA"),
        Metric("clock rate", "MHz", old["mhz"], new["mhz"], noise, lower_is_better=False, gates=False),
        *(Metric(label, label, old[name], new[name], gates=False) for name, label in RESOURCE_LABELS.items()),
    ]
    return replace(found, metrics=[*metrics, *(replace(metric, gates=False) for metric in found.metrics)])


def _text(word: object) -> str:
    return "unknown" if word is None else str(word)


def _miscompiled(baseline: Run, candidate: Run) -> Iterator[str]:
    for role, run in (("baseline", baseline), ("candidate", candidate)):
        if run.summary.get("checks", {}).get("miscompiled"):
            yield f"The {role} is miscompiled, so its cycles are those of a design that gives wrong results."


def _other_results(store: Store, baseline: Run, candidate: Run, rows: list[Any]) -> str:
    name, address, before, after = rows[0]
    count = f" {len(rows):,} words differ in all." * (len(rows) > 1)
    data = {
        file.sha256
        for run in (baseline, candidate)
        for file in store.files(run.id)
        if file.name == run.params.get("data")
    }
    cause = " They also start from different data." * (len(data) > 1)
    word = (
        f"{name}[{address}] is {before or 'absent'} in the baseline and {after or 'absent'} in the candidate"
    )
    return f"The runs leave different final memories: {word}.{count}{cause}"
