"""Lets an autotuned Triton kernel take a pick, and time nothing."""

import warnings
from collections.abc import Callable
from typing import Any

from wavescope.kernels.gpu.autotuner import (
    Arguments,
    autotune_key,
    autotuner_of,
    calling_autotuner,
    is_refusal,
    launch,
    reset_to_zero,
    set_timing,
    take_over,
    valid_configs,
)
from wavescope.tuning.exporters.picker.ranking import Ranked, Ranker
from wavescope.tuning.exporters.picker.stamp import check_kernel
from wavescope.tuning.exporters.picker.tables import Picker

ShapeOf = Callable[[Arguments], Any]
_REMEMBERED_SHAPES = 1 << 16


class Hook:
    """An `early_config_prune` that leaves one config. Triton calls it once for each autotune key.

    `shape` maps a dict of the kernel's arguments to the keywords of `pick`. `prune` is the kernel's own.
    """

    def __init__(self, picker: Picker, shape: ShapeOf | None = None, prune: Any = None) -> None:
        self.own_prune = prune
        self.shape = shape or self._shape_of
        self._data = picker.data
        self._ranker = Ranker(picker)
        self._sources = _sources(picker.data)
        self._warned: set[str] = set()
        self._checked = False

    def __call__(self, configs: list[Any], named_args: Arguments, /, **keywords: Any) -> list[Any]:
        autotuner, arguments = calling_autotuner(), named_args | keywords
        valid = list(self.own_prune(configs, named_args, **keywords) if self.own_prune else configs)
        shape = self.shape(arguments)
        best = [valid[ranked.position] for ranked in self.rank(autotuner, valid, shape, arguments)[:1]]
        if autotuner:
            set_timing(autotuner, not best)
        if autotuner and best:
            if hidden := self._hidden(autotuner, shape, arguments):
                self._warn(
                    f"The autotune key of {autotuner.base_fn.__name__} leaves out {', '.join(hidden)}, so "
                    "the first pick serves every size. To pick for each, call attach(kernel) instead."
                )
            if keywords.get("warmup") is False:
                reset_to_zero(autotuner, best[0], arguments)
        return best or valid

    def rank(self, autotuner: Any, configs: list[Any], shape: Any, arguments: Arguments) -> list[Ranked]:
        if not self._checked:
            self._checked = True
            check_kernel(self._data["stamp"], getattr(autotuner, "base_fn", None))
        ranking = self._ranker.rank(shape, [config.all_kwargs() for config in configs], arguments)
        if not ranking:
            needed = ", ".join(self._data["macro_keys"])
            why = "failed in tuning, or is larger than any that ran" + f", or lacks {needed}" * bool(needed)
            self._warn(f"Each config of this kernel {why}. Triton times them all.")
        elif not ranking[0].timed:
            self._warn(
                "The pick was never timed: its speed is estimated from other configs. Tune this kernel."
            )
        return ranking

    def _shape_of(self, arguments: Arguments) -> dict[str, Any]:
        own = arguments | {name.lower(): value for name, value in arguments.items()} | arguments
        shape = {}
        for name, sources in self._sources.items():
            found = (_read(own, *source) for source in sources)
            if (value := next((value for value in found if value is not None), None)) is not None:
                shape[name] = value
            elif name in self._data["required"]:
                raise TypeError(
                    f"No argument of this kernel gives {name}. Pass shape=, a function from the dict of its "
                    f"arguments ({', '.join(arguments)}) to the sizes {', '.join(self._data['required'])}."
                )
        return shape

    def _hidden(self, autotuner: Any, shape: Any, arguments: Arguments) -> list[str]:
        """Sizes that picks depend on, and that can change while the autotune key stays the same."""
        sizes = {name: shape[name] for name in self._data["varied"] if name in shape}
        if self.shape != self._shape_of:  # only values tell which arguments the user's function reads
            in_key = [arguments.get(name) for name in autotuner.keys if type(arguments.get(name)) is int]
            return [name for name, size in sizes.items() if size not in in_key]
        keys = {*autotuner.keys, *map(str.lower, autotuner.keys)}
        return [
            name for name in sizes if not any(n in keys and part is None for n, part in self._sources[name])
        ]

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=3)


def attach_picker(picker: Picker, kernel: Any, shape: ShapeOf | None = None) -> Any:
    """Give an autotuned kernel a pick for each shape, whatever its autotune key. Returns the kernel."""
    if (autotuner := autotuner_of(kernel)) is None:
        raise TypeError(f"attach takes a kernel decorated with @triton.autotune, not {kernel!r}.")
    hook, timed_run = Hook(picker, shape), type(autotuner).run
    rankings: dict[Any, list[Any]] = {}
    seen_keys = set()

    def run(positional: Arguments, keywords: Arguments) -> Any:
        arguments = positional | keywords
        sizes, key = hook.shape(arguments), autotune_key(autotuner, arguments)
        if (ranking := rankings.get(case := (key, *sizes.values()))) is None:
            if len(rankings) >= _REMEMBERED_SHAPES:
                rankings.clear()
            valid = valid_configs(autotuner, positional, keywords)
            ranking = rankings[case] = [
                valid[r.position] for r in hook.rank(autotuner, valid, sizes, arguments)
            ]
        while ranking:
            if key not in seen_keys:  # Triton resets at each key's first launch, and at no other
                seen_keys.add(key)
                reset_to_zero(autotuner, ranking[0], arguments)
            try:
                return launch(autotuner, ranking[0], positional, keywords)
            except Exception as error:
                if not is_refusal(error):
                    raise
                warnings.warn(
                    f"{ranking.pop(0)} cannot run here, so the next best runs: {error}", stacklevel=3
                )
        return timed_run(autotuner, *positional.values(), **keywords)

    take_over(autotuner, run)
    return kernel


def _sources(data: Any) -> dict[str, list[Any]]:
    """For each key of a shape, the arguments that may hold it: as seen in tuning, or else of its name."""
    seen = data["stamp"].get("arguments", {})
    names = [*data["dims"], *(name for table in data["tables"] for name in table["specialization"])]
    by_name = {name: [(None, "dtype") if name == "dtype" else (name.lower(), None)] for name in names}
    return by_name | {name: sources for name, sources in seen.items() if name in by_name}


def _read(arguments: Arguments, name: str | None, part: Any) -> Any:
    """An argument's value, dtype, or size along an axis. With no name, the first tensor's dtype."""
    values: Any = arguments.values() if name is None else [arguments.get(name)]
    for value in values:
        tensor = getattr(value, "base", value)  # a TensorDescriptor has no dtype of its own
        if part is None:
            return value if isinstance(value, int | str) else None
        if hasattr(tensor, "dtype"):
            return tensor.dtype if part == "dtype" else value.shape[part]
    return None
