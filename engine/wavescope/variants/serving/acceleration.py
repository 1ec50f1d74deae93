"""`wavescope.accelerate`."""

import gc
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from wavescope.kernels.cpu.slabs import in_a_hurry
from wavescope.variants.errors import SearchError
from wavescope.variants.garbage import no_collection
from wavescope.variants.runtime.fallback import warn
from wavescope.variants.serving.handle import Handle
from wavescope.variants.serving.loading import load_calls
from wavescope.variants.settings import Settings, as_pins


def accelerate(
    obj: Any,
    workload: Callable[[], Any] | None = None,
    *,
    plan: str | os.PathLike[str] | None = None,
    budget_s: float | None = None,
    seed: int = 0,
    max_weight_mb: float | None = None,
    pin: str | Sequence[str] = (),
    max_error: float | None = None,
    free_weights: bool = False,
    db: str | os.PathLike[str] | None = None,
    strict: bool = False,
    progress: bool = True,
) -> Handle:
    """Make a module, or an object that holds one such as a pipeline, fast in place. For inference.

    `workload` is a function that uses `obj` as you will. It is run once, and the calls that it makes of the
    object's modules are searched. With `plan`, a file from `Handle.save`, nothing is searched. The first call
    of each kind that runs the original warns with the reason; with `strict`, each raises. The other keywords
    are those of `optimize`.
    """
    settings = Settings(budget_s, seed, max_weight_mb, as_pins(pin), max_error, free_weights)
    if not callable(workload) and (workload is not None or plan is None):
        raise SearchError(
            "Give a workload, a function that uses the model: accelerate(model, lambda: model(x)). "
            "Or give plan=, the file that an earlier handle saved."
        )
    if plan is not None:
        if (budget_s, max_error, db) != (None, None, None):
            raise SearchError(
                "With plan=, nothing is searched, so budget_s, max_error and db have no meaning."
            )
        with in_a_hurry(), no_collection():
            handle = load_calls(obj, Path(plan), workload, settings, strict)
    else:
        assert workload is not None
        handle = _search(obj, workload, settings, db, strict, progress)
    if free_weights:
        handle._free_weights()
    return handle


def _search(
    obj: Any,
    workload: Callable[[], Any],
    settings: Settings,
    db: str | os.PathLike[str] | None,
    strict: bool,
    progress: bool,
) -> Handle:
    # Loading a plan needs neither.
    from wavescope.variants.progress import part, progress_bar
    from wavescope.variants.serving.searching import finder, search_calls

    with progress_bar(progress) as show:
        stage = show

        def begin(start: float, stop: float, name: str) -> None:
            nonlocal stage
            stage = part(show, start, stop)
            stage(0, name)

        if db is None:
            search = finder(lambda share, message: stage(share, message))
            handle, searches = search_calls(obj, workload, settings, search, strict, begin)
            warnings = [warning for searched in searches for warning in searched.warnings()]
        else:
            from wavescope.variants.run.tasks import accelerate_live  # the store is not needed otherwise

            handle, warnings = accelerate_live(Path(db), obj, workload, settings, strict, show)
    gc.collect()  # tracing leaves so much behind that a collection is due, and would stall an early call
    for warning in warnings:
        warn(warning)
    return handle
