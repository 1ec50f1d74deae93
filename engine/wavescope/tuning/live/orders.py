"""What passes between a tuning job and its workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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

    @classmethod
    def of(cls, facts: Mapping[str, Any]) -> "LoadedKernel":
        gpu = facts["device"]["gpu"]
        return cls(
            Device(**facts["device"] | {"gpu": Gpu(**gpu) if gpu else None}),
            KernelMapping.from_json(facts["mapping"]),
            Space(**facts["space"]),
            facts["configs"],
            [{VENDOR: name} for name in facts["vendors"]],
            facts["kernel_hash"],
            facts["kernel_code"],
        )


@dataclass(frozen=True, slots=True)
class TimingOrder:
    """Check and time these configs on this shape. The answer is one `Trial` for each."""

    shape: Shape
    configs: Sequence[Config]


@dataclass(frozen=True, slots=True)
class Inspection:
    """Compile this config as it would be for this shape. The answer is its `Resources`."""

    shape: Shape
    config: Config
