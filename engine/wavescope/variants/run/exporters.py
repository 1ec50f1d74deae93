"""Write a run's plan, for `wavescope.load_plan`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.variants.plan import PLAN_FILE, Plan
from wavescope.variants.settings import as_pins


def export_plan(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    """The option `pin` holds names or variant ids, joined by commas."""
    plan = Plan.load(store.file(run.id, PLAN_FILE))
    if "pin" in options:
        plan = replace(plan, pin=as_pins(options["pin"].replace(",", " ").split()))
        plan.check_pins()
    plan.save(path)
