"""A kernel as the measuring worker holds it, whether built in or a user's."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wavescope.tuning.shapes.mapping import VENDOR, Config, KernelMapping
from wavescope.tuning.shapes.space import Space
from wavescope.tuning.tunables.kernel_code import hash_of


@dataclass(frozen=True, slots=True, kw_only=True)
class Tunable:
    """The fields mean what they do in `KernelSpec`; `run` always takes the config as keywords."""

    mapping: KernelMapping
    space: Space
    configs: Sequence[Config]
    sources: dict[str, bytes]
    """The files that the kernel's code is in."""
    inputs: Callable[..., Any]
    run: Callable[..., Any]
    reference: Callable[..., Any]
    vendor: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    tolerance: float | None = None

    @property
    def kernel_hash(self) -> str:
        return hash_of(self.sources)

    def bind(self, config: Config, inputs: Sequence[Any]) -> Callable[[], Any]:
        if VENDOR in config:
            library = self.vendor[config[VENDOR]]
            return lambda: library(*inputs)
        return lambda: self.run(*inputs, **config)


def combinations(**choices: Sequence[int]) -> list[dict[str, int]]:
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
