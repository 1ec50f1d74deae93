"""A kernel as the measuring worker holds it, whether built in or a user's."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from wavescope.tuning.shapes.mapping import VENDOR, Config, KernelMapping, Shape
from wavescope.tuning.shapes.space import Space
from wavescope.tuning.tunables.kernel_code import hash_of

if TYPE_CHECKING:
    from wavescope.kernels.gpu.launches import KernelCall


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
    reference: Callable[..., Any] | None
    vendor: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    tolerance: float | None = None
    autotuner: Any = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Which of the kernel's arguments hold each key of the shape."""
    notes: Sequence[str] = ()
    """What the user should know of how the kernel was understood."""

    @property
    def kernel_hash(self) -> str:
        return hash_of(self.sources)

    def inputs_for(self, device: str, shape: Shape) -> Sequence[Any]:
        inputs = self.inputs(device, **shape)
        return inputs if isinstance(inputs, tuple | list) else (inputs,)

    def bind(self, config: Config, inputs: Sequence[Any]) -> Callable[[], Any]:
        if VENDOR in config:
            library = self.vendor[config[VENDOR]]
            return lambda: library(*inputs)
        return lambda: self.run(*inputs, **config)

    def is_tuned(self, call: "KernelCall", config: Config) -> bool:
        """Whether a launch is of the kernel that takes the config, and not another in the same wrapper."""
        if self.autotuner:
            return call.function is self.autotuner.base_fn
        passed = [value for value in call.arguments.values() if isinstance(value, int | float | str)]
        return all(value in passed for value in config.values() if value is not None)

    def with_source_of(self, function: Callable[..., Any]) -> "Tunable":
        """Count the file of a kernel that is imported from a library."""
        source = "".join(inspect.findsource(function)[0]).encode()
        if source.splitlines() in map(bytes.splitlines, self.sources.values()):
            return self
        return replace(self, sources=self.sources | {function.__module__.replace(".", "/") + ".py": source})


def combinations(**choices: Sequence[int]) -> list[dict[str, int]]:
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
