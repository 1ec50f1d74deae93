"""Write a run's plan, for `wavescope.load_plan` or `wavescope.accelerate`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.variants import plan
from wavescope.variants.errors import PlanError
from wavescope.variants.run.model_front import model_front, plan_file
from wavescope.variants.settings import NAMED_PINS, as_pins


def export_plan(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    """The option `pin` holds names or variant ids, joined by commas. `point` is one of the model's front."""
    name = _point_file(store, run, options["point"]) if "point" in options else plan.PLAN_FILE
    pins = as_pins(options["pin"].replace(",", " ").split()) if "pin" in options else None

    def pinned(saved: dict[str, Any]) -> dict[str, Any]:
        if "calls" in saved:
            if len(saved["calls"]) > 1 and set(pins or ()) - set(NAMED_PINS):
                raise PlanError(f"This plan has several parts, so it can pin only {', '.join(NAMED_PINS)}.")
            return saved | {"calls": [call | {"plan": pinned(call["plan"])} for call in saved["calls"]]}
        found = plan.Plan.from_json(saved)
        found = found if pins is None else replace(found, pin=pins)
        found.check_pins()
        return found.to_json()

    plan.write(path, plan.read(store.file(run.id, name), pinned))


def _point_file(store: Store, run: Run, point: str) -> str:
    points = model_front(store, run.id).points["point"].tolist()
    if not points:
        raise PlanError(f"Run {run.id} has one plan. A search with --max-error gives a front of several.")
    if point.strip() not in map(str, points):
        raise PlanError(f"Run {run.id} has no point {point!r}. Its points are 0 to {max(points)}.")
    return plan_file(int(point))
