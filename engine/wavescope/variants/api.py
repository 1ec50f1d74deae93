"""`wavescope.optimize`: search a model in this process."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from wavescope.variants.capture.samples import capture
from wavescope.variants.progress import part, progress_bar
from wavescope.variants.runtime.fallback import Ledger
from wavescope.variants.runtime.module import Optimized
from wavescope.variants.runtime.plan_loading import load_plan
from wavescope.variants.serving.searching import CAPTURE_SHARE, finder
from wavescope.variants.settings import Settings, as_pins

__all__ = ["Optimized", "load_plan", "optimize"]


def optimize(
    model: nn.Module,
    examples: Sequence[Any],
    *,
    budget_s: float | None = None,
    seed: int = 0,
    max_weight_mb: float | None = None,
    pin: str | Sequence[str] = (),
    max_error: float | None = None,
    held_out: Sequence[Any] = (),
    free_weights: bool = False,
    db: str | os.PathLike[str] | None = None,
    strict: bool = False,
    progress: bool = True,
) -> Optimized:
    """A faster module with the same call signature, for inference. By default the model is not changed.

    `examples` are calls at different shapes, each a tuple of arguments or a dict of keyword arguments.
    `budget_s` bounds the search after the capture. `max_weight_mb` caps the model's weights together with
    those derived from them. `pin` is "fixed" (one variant for all shapes), "smallest" or "original".
    With `db`, the search is also stored there as a run, for the dashboard.

    `max_error` lets layers run in bf16, int16 or int8, while the norm of the output's error stays within that
    share of the output's. It is checked on the calls in `held_out` or, without any, on every other example.
    `free_weights` takes packed weights out of the model. A call that cannot be served then raises.

    The first call of each kind that runs the original warns with the reason; with `strict`, each raises.
    """
    settings = Settings(budget_s, seed, max_weight_mb, as_pins(pin), max_error, free_weights)
    with progress_bar(progress) as show:
        show(0, f"Capturing {type(model).__name__}")
        captured, searching = capture(model, examples, held_out=held_out), part(show, CAPTURE_SHARE, 1)
        if db is None:
            result = finder(searching)(captured, settings)
        else:
            from wavescope.variants.run.tasks import optimize_live  # the store is not needed otherwise

            result = optimize_live(Path(db), captured, settings, searching)
    for warning in result.warnings({}):
        warnings.warn(warning, stacklevel=2)
    result.module._ledger = Ledger(strict)
    if free_weights:
        result.module._free_weights()
    return result.module
