"""Wavescope: where an accelerator workload's time goes, and what to change.

The names in `__all__` are the whole public API. Each loads on first use, so importing this is instant.
"""

import importlib
from typing import TYPE_CHECKING

from wavescope.errors import WavescopeError

if TYPE_CHECKING:
    from wavescope.calyx.run.api import improve_calyx, profile_calyx
    from wavescope.cycles.profiler import profile_trace
    from wavescope.tuning.analysis.picking import pick
    from wavescope.tuning.importers.files import read_timings
    from wavescope.tuning.model.fitting import fit
    from wavescope.tuning.tunables.spec import KernelSpec
    from wavescope.variants.api import optimize
    from wavescope.variants.runtime.plan_loading import load_plan
    from wavescope.variants.serving.acceleration import accelerate

__all__ = [
    "KernelSpec",
    "WavescopeError",
    "accelerate",
    "fit",
    "improve_calyx",
    "load_plan",
    "optimize",
    "pick",
    "profile_calyx",
    "profile_trace",
    "read_timings",
]

_HOMES = {
    "KernelSpec": "wavescope.tuning.tunables.spec",
    "accelerate": "wavescope.variants.serving.acceleration",
    "fit": "wavescope.tuning.model.fitting",
    "improve_calyx": "wavescope.calyx.run.api",
    "load_plan": "wavescope.variants.runtime.plan_loading",
    "optimize": "wavescope.variants.api",
    "pick": "wavescope.tuning.analysis.picking",
    "profile_calyx": "wavescope.calyx.run.api",
    "profile_trace": "wavescope.cycles.profiler",
    "read_timings": "wavescope.tuning.importers.files",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'wavescope' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
