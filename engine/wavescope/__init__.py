"""Wavescope: where an accelerator workload's time goes, and what to change.

The names in `__all__` are the whole public API. Each loads on first use, so importing this is instant.
"""

import importlib
from typing import TYPE_CHECKING

from wavescope.errors import WavescopeError

if TYPE_CHECKING:
    from wavescope.tuning.live.spec import KernelSpec
    from wavescope.variants.api import load_plan, optimize

__all__ = ["KernelSpec", "WavescopeError", "load_plan", "optimize"]

_HOMES = {
    "KernelSpec": "wavescope.tuning.live.spec",
    "load_plan": "wavescope.variants.api",
    "optimize": "wavescope.variants.api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'wavescope' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
