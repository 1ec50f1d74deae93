"""What we rely on inside `triton.autotune`. Exported pickers carry this file, so it imports no Triton."""

import sys
from collections.abc import Callable
from typing import Any

Arguments = dict[str, Any]


def autotuner_of(kernel: Any) -> Any:
    """The autotuner under any `@triton.heuristics`, or None."""
    while not hasattr(kernel, "configs") and hasattr(kernel, "fn"):
        kernel = kernel.fn
    return kernel if hasattr(kernel, "configs") else None


def calling_autotuner() -> Any:
    """The autotuner that is calling a prune function, or None. Triton does not pass it."""
    frame: Any = sys._getframe(1)
    while frame and not hasattr(frame.f_locals.get("self"), "early_config_prune"):
        frame = frame.f_back
    return frame and frame.f_locals["self"]


def valid_configs(autotuner: Any, positional: Arguments, keywords: Arguments) -> list[Any]:
    """What the kernel's own prune leaves. A picker's hook does not count: it would leave its pick alone."""
    prune = getattr(autotuner.early_config_prune, "own_prune", autotuner.early_config_prune)
    if prune is None or getattr(prune, "__qualname__", "").startswith("triton_hook."):  # an older picker's
        return list(autotuner.configs)
    return list(prune(list(autotuner.configs), positional, **keywords))


def autotune_key(autotuner: Any, arguments: Arguments) -> tuple[Any, ...]:
    """Triton chooses once for each value of this."""
    dtypes = [value.dtype for value in arguments.values() if hasattr(value, "dtype")]
    return (*[arguments.get(name) for name in autotuner.keys], *dtypes)


def reset_to_zero(autotuner: Any, config: Any, arguments: Arguments) -> None:
    """Triton does this after timing, and so skips it where it times nothing."""
    autotuner.pre_hook(arguments | config.all_kwargs(), reset_only=True)


def set_timing(autotuner: Any, wanted: bool) -> None:
    """Triton 3.6 times even a lone config, and would keep that timing in its cache on disk."""
    if wanted:
        vars(autotuner).pop("do_bench", None)
    else:
        autotuner.do_bench = lambda call, quantiles: [0.0] * len(quantiles)
        autotuner.cache_results = False


def launch(autotuner: Any, config: Any, positional: Arguments, keywords: Arguments) -> Any:
    """Launch one config, as the autotuner does once it has chosen."""
    autotuner.best_config = config
    if config.pre_hook:
        config.pre_hook(positional | keywords | config.all_kwargs())
    return autotuner.fn.run(*positional.values(), **keywords, **config.all_kwargs())


def is_refusal(error: BaseException) -> bool:
    """Whether the autotuner would pass over a config that raised this, before it has written anything."""
    return type(error).__name__ in ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError")


def take_over(autotuner: Any, run: Callable[[Arguments, Arguments], Any]) -> None:
    """From now on a launch of the kernel calls `run(positional, keywords)`, and nothing is timed."""
    names = autotuner.arg_names
    autotuner.run = lambda *values, **keywords: run(dict(zip(names, values, strict=False)), keywords)
