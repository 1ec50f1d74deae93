"""What the store, the jobs and the commands know of an engine.

Functions are named as `module:function` and loaded on use, so that listing runs never imports PyTorch.
"""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field

KINDS = ("tuning", "variants", "cycles")


@dataclass(frozen=True, slots=True)
class Engine:
    """Each `wavescope/<kind>/engine.py` defines one, named `ENGINE`.

    - `tasks`: task name to `(job: Job) -> Outcome`.
    - `compare`: `(store, baseline: Run, candidate: Run) -> Comparison`.
    - `subject`: `(run) -> str`, the kernel, model or design that a run is of.
    - `exporters`: format to `(store, run, path: Path, options: Mapping[str, str]) -> None`.
      Every run also has `bundle`, `html` and, unless the engine gives its own, `csv`.
    - `checks`: task name to `(params, inputs: Mapping[str, Path]) -> None`, which quickly raises what the
      task would on reading its input. It imports no PyTorch.
    - `rerun`: `(store, run) -> RunRequest`, where a rerun is not simply the same request.
    """

    tasks: Mapping[str, str]
    compare: str
    subject: str
    exporters: Mapping[str, str] = field(default_factory=dict)
    checks: Mapping[str, str] = field(default_factory=dict)
    rerun: str = "wavescope.jobs.rerun:same_request"


def engine_of(kind: str) -> Engine:
    package = "calyx" if kind == "cycles" else kind  # it adds its own tasks to those of the profiler below it
    engine: Engine = pkgutil.resolve_name(f"wavescope.{package}.engine:ENGINE")
    return engine
