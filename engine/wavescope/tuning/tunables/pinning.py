"""Make a kernel under `@triton.autotune` launch one config at a time, through its own wrapper."""

from collections.abc import Callable, Mapping
from typing import Any

from wavescope.kernels.gpu.autotuner import (
    Arguments,
    autotune_key,
    launch,
    reset_to_zero,
    take_over,
    valid_configs,
)
from wavescope.tuning.errors import NotLaunchedError
from wavescope.tuning.shapes.mapping import key


class PinnedRun:
    """A `Tunable.run`. The kernel's own prune, `reset_to_zero` and `pre_hook`s still apply."""

    def __init__(self, autotuner: Any, configs: Mapping[str, Any], wrapper: Callable[..., Any]) -> None:
        """`configs` are the kernel's own objects, by `key`."""
        self._autotuner = autotuner
        self._configs = configs
        self._wrapper = wrapper
        self._config: Any = None
        self._launches = 0
        self._found_valid: Any = None
        take_over(autotuner, self._launch)

    def __call__(self, /, *inputs: Any, **config: Any) -> Any:
        self._config = self._configs[key(config)]
        self._launches = 0
        output = self._wrapper(*inputs)
        if not self._launches:
            raise NotLaunchedError(f"`run` did not launch {self._autotuner.base_fn.__name__} at this shape")
        return output

    def _launch(self, positional: Arguments, keywords: Arguments) -> Any:
        autotuner, arguments = self._autotuner, positional | keywords
        if self._config is None:  # `inputs` or `reference` may launch the kernel before any config is pinned
            return launch(autotuner, valid_configs(autotuner, positional, keywords)[0], positional, keywords)
        # The prune's verdict is kept while the call stays the same, or it would be part of each timing.
        sizes = [
            getattr(v, "shape", v) for v in arguments.values() if isinstance(v, int) or hasattr(v, "shape")
        ]
        case = (id(self._config), autotune_key(autotuner, arguments), sizes)
        if case != self._found_valid:
            if self._config not in valid_configs(autotuner, positional, keywords):
                raise ValueError("the kernel's early_config_prune rules this config out here")
            self._found_valid = case
        if not self._launches:
            reset_to_zero(autotuner, self._config, arguments)
        self._launches += 1
        return launch(autotuner, self._config, positional, keywords)
