"""Lets `triton.autotune` take a pick, and time nothing."""

import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

from wavescope.tuning.exporters.picker.stamp import check_kernel
from wavescope.tuning.exporters.picker.tables import Picker


class Hook:
    """An `early_config_prune`. `shape` maps a dict of the kernel's arguments to the keywords of `pick`."""

    def __init__(self, picker: Picker, shape: Callable[[dict[str, Any]], Any] | None = None) -> None:
        self._picker = picker
        self._shape = shape or self._shape_of
        self._checked = False

    def __call__(self, configs: list[Any], named_args: dict[str, Any], /, **keywords: Any) -> list[Any]:
        if not self._checked:
            self._checked = True
            autotuner = sys._getframe(1).f_locals.get("self")  # Triton does not pass the kernel
            check_kernel(self._picker.data["stamp"], getattr(autotuner, "base_fn", None))
        offered = [_spelt(config.all_kwargs()) for config in configs]
        for wanted in map(_spelt, self._picker.ranked(**self._shape(named_args | keywords))):
            for config, own in zip(configs, offered, strict=True):
                shared = wanted.keys() & own.keys()
                if shared - {"num_warps", "num_stages"} and all(own[name] == wanted[name] for name in shared):
                    return [config]
        warnings.warn("None of the kernel's configs is shortlisted, so Triton times them all.", stacklevel=2)
        return configs

    def _shape_of(self, arguments: dict[str, Any]) -> dict[str, Any]:
        data = self._picker.data
        names = {n.lower(): n for table in data["tables"] for n in (*table["specialization"], *data["dims"])}
        sizes = {name.lower(): value for name, value in arguments.items() if isinstance(value, int | str)}
        dtypes = [str(value.dtype) for value in arguments.values() if hasattr(value, "dtype")]
        found = {"dtype": dtypes[0], **sizes} if dtypes else sizes
        return {names[name]: value for name, value in found.items() if name in names}


def _spelt(config: dict[str, Any]) -> dict[str, Any]:
    """BLOCK_SIZE_M, BM and tile_m are all block_m."""
    aliases = {"group_size_m": "group_m", "splitk": "split_k"}
    tile = re.compile(r"^(?:b|(?:block|tile|cta)_?(?:size_?)?)([mnk])$")
    return {aliases.get(n.lower()) or tile.sub(r"block_\1", n.lower()): value for n, value in config.items()}
