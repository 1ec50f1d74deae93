"""Call a kernel's wrapper up to its launch, and keep the numbers that it would have launched with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from wavescope.kernels.gpu.autotuner import autotune_key
from wavescope.tuning.errors import NotLaunchedError
from wavescope.tuning.inference.trip_counts import trip_counts
from wavescope.tuning.shapes.mapping import Config, Shape
from wavescope.tuning.shapes.random_shapes import draw_sizes
from wavescope.tuning.shapes.space import Space, is_fixed
from wavescope.tuning.tunables.tunable import Tunable

if TYPE_CHECKING:
    from wavescope.kernels.gpu.launches import KernelCall

SHAPES = 24
CONFIGS_PER_SHAPE = 3
SMALL_OF = 8  # where tensors must be real, only the smallest of this many times as many shapes are made


@dataclass(frozen=True, slots=True)
class Observation:
    """One launch, with no tensor kept."""

    shape: Shape
    config: Config
    function: Callable[..., Any]
    grid: tuple[int, int, int]
    scalars: Mapping[str, Any]
    tensors: Mapping[str, tuple[str, tuple[int, ...]]]
    """The dtype and sizes of each tensor or descriptor."""
    trip_counts: Mapping[str, int]
    autotune_key: str


class _Reached(BaseException):
    """Ends the wrapper at the launch: what follows would read an output that was never written."""


def observe(kernel: Tunable, shape: Shape, config: Config, inputs: Sequence[Any]) -> Observation | None:
    """None if the kernel was not launched. Launches before it really run, unless the inputs are "meta"."""
    from wavescope.kernels.gpu.launches import intercepted

    real = not any(isinstance(value, torch.Tensor) and value.is_meta for value in inputs)
    found = []

    def handle(call: "KernelCall") -> Any:
        if not kernel.is_tuned(call, config):
            return call.start() if real else None
        found.append(_observation(kernel, shape, config, call))
        raise _Reached

    try:
        with intercepted(handle):
            kernel.bind(config, inputs)()
    except _Reached:
        return found[0]
    except NotLaunchedError:
        pass
    return None


def _observation(kernel: Tunable, shape: Shape, config: Config, call: "KernelCall") -> Observation:
    arguments = call.arguments
    bases = {name: getattr(value, "base", value) for name, value in arguments.items()}
    tensors = {
        name: (str(base.dtype).removeprefix("torch."), tuple(arguments[name].shape))
        for name, base in bases.items()
        if isinstance(base, torch.Tensor)
    }
    scalars = {name: v for name, v in arguments.items() if isinstance(v, int | str) and name not in config}
    x, y, z = (*call.grid, 1, 1)[:3]
    key = repr(autotune_key(kernel.autotuner, arguments)) if kernel.autotuner else ""
    counts = trip_counts(call.function, arguments)
    return Observation(shape, config, call.function, (x, y, z), scalars, tensors, counts, key)


class Observer:
    """Launches on random shapes of some spaces, with every config in turn."""

    def __init__(self, kernel: Tunable, spaces: Sequence[Space], device: str, vary_fixed: bool) -> None:
        """`vary_fixed` also doubles and triples sizes that do not vary, which tells them from constants."""
        self._kernel, self._spaces, self._device, self._vary_fixed = kernel, spaces, device, vary_fixed
        self._random = np.random.default_rng(0)
        self._configs: list[Config] = []
        self.error: Exception | None = None
        """The first that `inputs` or `run` raised. A prune or a size that a kernel refuses raises too."""
        self.not_launched: Shape | None = None
        """A shape of the first space at which the wrapper returned without launching the kernel."""

    def more(self) -> list[Observation]:
        found = []
        for shape in self._shapes():
            inputs = self._attempt(self._kernel.inputs_for, self._device, shape)
            for _ in range(CONFIGS_PER_SHAPE if inputs else 0):
                if not self._configs:
                    configs = self._kernel.configs
                    self._configs = [configs[index] for index in self._random.permutation(len(configs))]
                found.append(self._attempt(observe, self._kernel, shape, self._configs.pop(), inputs))
                if found[-1] is None and self._spaces[0].holds(shape):
                    self.not_launched = self.not_launched or shape
        return [each for each in found if each and min(each.grid) > 0]

    def _attempt(self, call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call(*arguments)
        except Exception as error:
            self.error = self.error or error
            return False

    def _shapes(self) -> list[Shape]:
        shapes: list[Shape] = []
        for turn in range(SHAPES if self._device == "meta" else SHAPES * SMALL_OF):
            space = self._spaces[turn % len(self._spaces)]
            shape = {name: draw_sizes(size, 1, self._random)[0] for name, size in space.sizes.items()}
            for name, size in space.sizes.items():
                if self._vary_fixed and is_fixed(size):
                    shape[name] *= int(self._random.choice([1, 1, 2, 3, 4]))
            specializations = space.each_specialization()
            shapes.append(shape | specializations[self._random.integers(len(specializations))])
        sizes = self._spaces[0].sizes
        return sorted(shapes, key=lambda shape: np.prod([float(shape[name]) for name in sizes]))[:SHAPES]
