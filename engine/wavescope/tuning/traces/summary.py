"""What reading a trace is given, and what it gives. Importing this needs no JSON decoder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, field, fields
from typing import Any

import pandas as pd

from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes.labels import duration

CATEGORIES = COMPUTE, COMMUNICATION, COPY = ("compute", "communication", "copy")
BOUNDS = ARITHMETIC, FEW_BLOCKS, UNKNOWN, MEMORY, TINY = (
    "arithmetic",
    "few blocks",
    "not known",
    "memory",
    "tiny",
)
GAINS_FROM_WAVES = (ARITHMETIC, FEW_BLOCKS, UNKNOWN)
SHAPE_COLUMNS = ("m", "n", "k", "batch", "dtype", "layout")


class SeveralDevicesError(TuningError):
    def __init__(self, message: str, devices: Sequence[str]) -> None:
        super().__init__(message)
        self.devices = devices


@dataclass(frozen=True, slots=True)
class TraceOptions:
    rank: int | None = None
    device: str | None = None
    gpu: str | None = None
    sms: int | None = None

    def arguments(self) -> list[str]:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return [word for name, value in given.items() for word in (f"--{name}", str(value))]


@dataclass(frozen=True, slots=True)
class Timeline:
    """From the first work on the GPU to the last. Each moment counts once, for the first part that ran."""

    compute_us: float = 0
    communication_us: float = 0
    copy_us: float = 0
    gaps_us: float = 0

    @property
    def parts(self) -> dict[str, float]:
        names = "compute", "communication alone", "copies alone", "gaps with no work"
        return dict(zip(names, astuple(self), strict=True))

    @property
    def span_us(self) -> float:
        return sum(self.parts.values())


@dataclass(frozen=True, slots=True, kw_only=True)
class Totals:
    """A run's summary. Times are sums over kernels, which may overlap; `timeline` has wall time."""

    kernels: int = 0
    kernel_time_us: float = 0
    gemm_calls: int = 0
    compute_time_us: float = 0
    communication_time_us: float = 0
    copy_time_us: float = 0
    idle_bound_us: float | None = None
    """Compute time, weighted by the share of SMs that had no block. None where no waves are known."""
    idle_worth_chasing_us: float | None = None
    """The part of it in kernels that are neither tiny nor bound by memory."""
    timeline: Timeline = field(default_factory=Timeline)
    device: str = ""
    sm_count: int = 0
    devices: Sequence[str] = ()
    rank: int | None = None
    steps: int = 0
    cut_off: bool = False
    notes: Sequence[str] = ()
    credit: str = ""

    @classmethod
    def from_summary(cls, summary: Mapping[str, Any]) -> "Totals":
        known: dict[str, Any] = {
            each.name: summary[each.name] for each in fields(cls) if each.name in summary
        }
        known["timeline"] = Timeline(**summary.get("timeline", {}))
        return cls(**known)

    @property
    def wall_time(self) -> str:
        wall = self.timeline
        parts = ", ".join(f"{name} {time_us / wall.span_us:.0%}" for name, time_us in wall.parts.items())
        return f"{duration(wall.span_us)} on {self.device or 'an unnamed GPU'}: {parts}."

    @property
    def headline(self) -> str:
        if not self.kernels:
            return f"No GPU kernels; {self.gemm_calls:,} matrix products"
        text = f"{self.kernels:,} kernel{'s' * (self.kernels > 1)} in {duration(self.kernel_time_us)}"
        if self.idle_bound_us is None or not self.compute_time_us:
            return text
        return f"{text}; SMs idle for at most {self.idle_bound_us / self.compute_time_us:.1%} of compute"


@dataclass(frozen=True, slots=True)
class Profile:
    """The tables are those of `store/schema`, whose names start with `tuning_trace_`."""

    totals: Totals
    kernels: pd.DataFrame
    operators: pd.DataFrame
    gemms: pd.DataFrame
    advice: pd.DataFrame
