"""Timings as one table, whatever measured them, and the stamp that says where they hold."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal

import pyarrow as pa

from wavescope.tuning.shapes.mapping import Config, KernelMapping, Shape, key

Status = Literal["ok", "failed", "wrong"]
Source = Literal["measured", "imported", "predicted"]

UNNAMED_GPU = "Unnamed GPU"
LOST = "lost its worker: "  # starts the reason that users read of a crash or a hang
TRIAL_SCHEMA = pa.schema(
    [
        ("shape", pa.string()),
        ("config", pa.string()),
        ("latency_us", pa.float64()),
        ("spread", pa.float64()),
        ("repeats", pa.int32()),
        ("status", pa.string()),
        ("reason", pa.string()),
        ("crashed", pa.bool_()),
    ]
)


@dataclass(frozen=True, slots=True)
class Trial:
    """One config on one shape. A config that did not run or gave wrong output is a trial too."""

    shape: Shape
    config: Config
    latency_us: float | None
    spread: float | None = None
    """Relative noise: (80th - 20th percentile) / median of the repeats."""
    repeats: int = 1
    status: Status = "ok"
    reason: str | None = None
    crashed: bool = False
    """The config killed or hung its worker, so it is never run again, and never picked."""


@dataclass(frozen=True, slots=True)
class Setup:
    """What was timed, and where. Tables carry it as their stamp."""

    mapping: KernelMapping
    device: str
    sm_count: int
    """SMs, compute units or CPU threads; 0 where the timings do not say."""
    source: Source = "measured"
    versions: Mapping[str, str] = field(default_factory=dict)
    kernel_hash: str = ""
    credit: str = ""


def trials_table(trials: Iterable[Trial]) -> pa.Table:
    """Rows for `tuning_trials`; `.to_pandas()` of it is what `fit` takes."""
    rows = [asdict(trial) | {"shape": key(trial.shape), "config": key(trial.config)} for trial in trials]
    return pa.Table.from_pylist(rows, TRIAL_SCHEMA)
