"""What a run from source leaves in its memories, and whether two runs leave the same."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from wavescope.comparison import Comparison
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
