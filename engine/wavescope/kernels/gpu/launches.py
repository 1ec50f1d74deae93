"""See a Triton launch in place of starting it. This patches Triton's classes, and is not thread-safe."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from wavescope.kernels.gpu.autotuner import launch, reset_to_zero, valid_configs


@dataclass(frozen=True, slots=True)
class KernelCall:
    function: Callable[..., Any]
    """What `@triton.jit` decorates."""
    arguments: dict[str, Any]
    """By name, with options such as `num_warps`."""
    _grid: Any
    start: Callable[..., Any]
    """Goes on with the launch. With `warmup=True` it only compiles."""

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(map(int, self._grid(self.arguments) if callable(self._grid) else self._grid))


@contextmanager
def intercepted(handle: Callable[[KernelCall], Any]) -> Iterator[None]:
    """Every launch goes to `handle`, whether its kernel is compiled or interpreted."""

    def replacing(run: Callable[..., Any]) -> Callable[..., Any]:
        def replacement(kernel: Any, *values: Any, **keywords: Any) -> Any:
            parameters = inspect.signature(kernel.fn).parameters
            defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
            arguments = defaults | dict(zip(parameters, values, strict=False)) | keywords
            grid = arguments.pop("grid")
            del arguments["warmup"]
            return handle(
                KernelCall(kernel.fn, arguments, grid, lambda **more: run(kernel, *values, **keywords | more))
            )

        return replacement

    with (
        patch.object(JITFunction, "run", replacing(JITFunction.run)),
        patch.object(InterpretedFunction, "run", replacing(InterpretedFunction.run)),
    ):
        yield


@contextmanager
def first_configs() -> Iterator[None]:
    """Autotuned kernels take their first valid config, and remember nothing. Timing would need a GPU."""

    def run(autotuner: Any, *values: Any, **keywords: Any) -> Any:
        positional = dict(zip(autotuner.arg_names, values, strict=False))
        config = valid_configs(autotuner, positional, keywords)[0]
        reset_to_zero(autotuner, config, positional | keywords)
        return launch(autotuner, config, positional, keywords)

    with patch.object(Autotuner, "run", run):
        yield
