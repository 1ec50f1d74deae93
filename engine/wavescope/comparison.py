"""Two runs side by side: what differs in how they were made, and in what they found."""

import math
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from wavescope.engines import engine_of
from wavescope.jsontext import to_json
from wavescope.store.runs import Run
from wavescope.store.store import RunError, Store
from wavescope.verdicts import NO_VERDICT, Metric, Verdict, conclude

__all__ = ["Comparison", "Metric", "compare_results", "compare_settings", "same_subject", "settings_table"]

_HASH_DIGITS = 12  # enough to tell inputs apart, as with a commit
_UNFINISHED = {"queued": "has not started", "running": "is still running", "failed": "failed"}
_UNFINISHED |= {"cancelled": "was cancelled", "interrupted": "was interrupted"}


@dataclass(frozen=True, slots=True)
class Comparison:
    """An engine's account of two runs. Each table is keyed by its title, largest differences first.

    Each of `doubts` is a sentence on why the figures cannot be judged; any one withholds every verdict.
    `grounds` says what was checked of the runs' results.
    """

    metrics: Sequence[Metric]
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()
    doubts: Sequence[str] = ()
    grounds: str = ""

    def __post_init__(self) -> None:
        if self.doubts:
            metrics = [replace(metric, doubted=True, gates=False) for metric in self.metrics]
            tables = {
                title: table.assign(verdict=NO_VERDICT) if "verdict" in table else table
                for title, table in self.tables.items()
            }
            object.__setattr__(self, "metrics", metrics)
            object.__setattr__(self, "tables", tables)

    @property
    def verdict(self) -> Verdict:
        return conclude(self.metrics, self.doubts)[0]

    @property
    def answer(self) -> str:
        return conclude(self.metrics, self.doubts)[1]

    @property
    def reasons(self) -> str:
        """What follows `answer`."""
        return " ".join(filter(None, [*(self.doubts[1:] if self.doubts else [self.grounds]), *self.notes]))

    def regressions(self, threshold: float) -> list[Metric]:
        return [m for m in self.metrics if m.gates and m.verdict == "worse" and abs(m.change) > threshold]

    def metric_table(self) -> pd.DataFrame:
        """A change from 0 is no percentage, so its cell is empty."""
        rows = [
            (m.name, m.unit, m.baseline, m.candidate, 100 * m.change, 100 * m.noise, m.verdict)
            for m in self.metrics
        ]
        columns = ["metric", "unit", "baseline", "candidate", "change_percent", "noise_percent", "verdict"]
        return pd.DataFrame(rows, columns=columns).replace([math.inf, -math.inf], math.nan)


def compare_results(store: Store, baseline: Run, candidate: Run) -> Comparison:
    if baseline.kind != candidate.kind:
        raise RunError(
            f"{baseline.id} is a {baseline.kind} run and {candidate.id} is a {candidate.kind} run. "
            "Choose two runs of one kind."
        )
    compare: Callable[[Store, Run, Run], Comparison] = pkgutil.resolve_name(engine_of(baseline.kind).compare)
    found = compare(store, baseline, candidate)
    unfinished = [
        f"The {role} {_UNFINISHED[run.status]}, so only what it has stored is shown."
        for role, run in (("baseline", baseline), ("candidate", candidate))
        if run.status != "done"
    ]
    return replace(found, doubts=[*unfinished, *found.doubts])


def same_subject(one: Run, other: Run) -> bool:
    """Whether two runs seem to be of one kernel, model or design. It reads no table, so it suits a list."""
    subject: Callable[[Run], str] = pkgutil.resolve_name(engine_of(one.kind).subject)
    return one.kind == other.kind and subject(one) == subject(other)


def _settings(store: Store, run: Run) -> dict[str, str]:
    """Parameters, environment and input hashes, flattened to dotted names."""
    inputs = {file.name: file.sha256[:_HASH_DIGITS] for file in store.files(run.id) if file.role == "input"}
    tree = {"task": run.task, "seed": run.seed, **run.params, "environment": run.environment, "input": inputs}
    return dict(_flattened(tree))


def settings_table(store: Store, run_id: str) -> pd.DataFrame:
    return pd.DataFrame(_settings(store, store.run(run_id)).items(), columns=["setting", "value"])


def compare_settings(store: Store, baseline: Run, candidate: Run) -> pd.DataFrame:
    """Only the settings that differ."""
    old, new = _settings(store, baseline), _settings(store, candidate)
    rows = [(key, old.get(key, ""), new.get(key, "")) for key in old | new if old.get(key) != new.get(key)]
    return pd.DataFrame(rows, columns=["setting", "baseline", "candidate"])


def _flattened(tree: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value if isinstance(value, str) else to_json(value)
