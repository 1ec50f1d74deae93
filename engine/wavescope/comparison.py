"""Two runs side by side: what differs in how they were made, and in what they found."""

import math
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from wavescope.engines import engine_of
from wavescope.jsontext import to_json
from wavescope.store.runs import Run
from wavescope.store.store import RunError, Store

_HASH_DIGITS = 12  # enough to tell inputs apart, as with a commit


@dataclass(frozen=True, slots=True)
class Metric:
    """One figure of both runs. `noise` is the relative change that measurement alone can cause.

    Only metrics with `gates` set can fail `wavescope compare --fail-above`.
    """

    name: str
    unit: str
    baseline: float
    candidate: float
    noise: float = 0.0
    lower_is_better: bool = True
    gates: bool = True

    @property
    def change(self) -> float:
        """The candidate's change, as a share of the baseline."""
        difference = self.candidate - self.baseline
        if difference == 0:
            return 0.0
        return difference / abs(self.baseline) if self.baseline else difference * math.inf

    @property
    def verdict(self) -> Literal["same", "within noise", "better", "worse", "unknown"]:
        if math.isnan(self.change):
            return "unknown"
        if self.change == 0:
            return "same"
        if abs(self.change) <= self.noise:
            return "within noise"
        return "better" if (self.change < 0) == self.lower_is_better else "worse"


@dataclass(frozen=True, slots=True)
class Comparison:
    """An engine's account of two runs. Each table is keyed by its title, largest differences first."""

    metrics: Sequence[Metric]
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def regressions(self, threshold: float) -> list[Metric]:
        return [m for m in self.metrics if m.gates and m.verdict == "worse" and abs(m.change) > threshold]

    def metric_table(self) -> pd.DataFrame:
        rows = [
            (m.name, m.unit, m.baseline, m.candidate, 100 * m.change, 100 * m.noise, m.verdict)
            for m in self.metrics
        ]
        columns = ["metric", "unit", "baseline", "candidate", "change_percent", "noise_percent", "verdict"]
        return pd.DataFrame(rows, columns=columns)


def compare_results(store: Store, baseline: Run, candidate: Run) -> Comparison:
    if baseline.kind != candidate.kind:
        raise RunError(
            f"{baseline.id} is a {baseline.kind} run and {candidate.id} is a {candidate.kind} run. "
            "Choose two runs of one kind."
        )
    compare: Callable[[Store, Run, Run], Comparison] = pkgutil.resolve_name(engine_of(baseline.kind).compare)
    return compare(store, baseline, candidate)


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
