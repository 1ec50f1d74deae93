"""What passes between a tuning job and its workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from wavescope.tuning.live.devices import Device
from wavescope.tuning.live.effort import Effort
from wavescope.tuning.shapes.gpus import Gpu
from wavescope.tuning.shapes.mapping import VENDOR, Config, KernelMapping, Shape
from wavescope.tuning.shapes.space import Space
from wavescope.tuning.tunables.user_kernel import UserFile


@dataclass(frozen=True, slots=True)
class Target:
    """What a worker should load."""

    kernel: str
    device: str
    effort: Effort
    settings: Mapping[str, str] = field(default_factory=dict)
    file: UserFile | None = None
    threads: int | None = None
    gpu: Gpu | None = None
    """Compile for this GPU, and run nothing."""
    scratch: str | None = None
    """A folder that the caller clears, since workers end by being killed."""
    index: int | None = None
    """Which GPU, where it is not the first."""


@dataclass(frozen=True, slots=True)
class LoadedKernel:
    """What the worker loaded."""

    device: Device
    mapping: KernelMapping
    space: Space
    configs: Sequence[Config]
    vendors: Sequence[Config] = ()
    kernel_hash: str = ""
    kernel_code: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    has_reference: bool = True
    autotuned: bool = False

    @property
    def specializations(self) -> Sequence[Shape]:
        return self.space.each_specialization()

    @classmethod
    def of(cls, facts: Mapping[str, Any]) -> "LoadedKernel":
        gpu = facts["device"]["gpu"]
        parsed: dict[str, Any] = {
            "device": Device(**facts["device"] | {"gpu": Gpu(**gpu) if gpu else None}),
            "mapping": KernelMapping.from_json(facts["mapping"]),
            "space": Space(**facts["space"]),
            "vendors": [{VENDOR: name} for name in facts["vendors"]],
        }
        return cls(**{each.name: (dict(facts) | parsed)[each.name] for each in fields(cls)})


@dataclass(frozen=True, slots=True)
class TimingOrder:
    """Check and time these configs on this shape. The answer is one `Trial` for each."""

    shape: Shape
    configs: Sequence[Config]
    dry_run: bool = False
    """Only launch them, to see which take their worker down. The answer is empty."""
    crashed: frozenset[str] = frozenset()
    """The keys of configs that must not be asked for a second opinion."""


@dataclass(frozen=True, slots=True)
class KeyQuery:
    """The answer is this shape's key in the kernel's `@triton.autotune`, as text."""

    shape: Shape


@dataclass(frozen=True, slots=True)
class Inspection:
    """Compile this config as it would be for this shape. The answer is its `Resources`."""

    shape: Shape
    config: Config
