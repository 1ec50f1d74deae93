"""A tuning run in the store: what its task writes, and the queries that read it back."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from wavescope.jobs.job import Job, Outcome
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.analysis.next_steps import measure_next
from wavescope.tuning.errors import TooThinError, TuningError
from wavescope.tuning.model.model import Model
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.model.scoring import scores
from wavescope.tuning.shapes.mapping import KernelMapping
from wavescope.tuning.trials import Setup

TRACE = "trace"
"""The task that reads a profiler trace. Its runs hold no timings and no model."""


def begin(job: Job, setup: Setup) -> None:
    """Record what the run times, and where. Call it before storing trials; calling again replaces it."""
    row = {name: getattr(setup, name) for name in ("device", "sm_count", "source", "kernel_hash", "credit")}
    row |= {"mapping": setup.mapping.to_json(), "versions": json.dumps(dict(setup.versions))}
    job.replace(tuning_setups=pd.DataFrame([row]))
    job.describe(device=setup.device, sm_count=setup.sm_count)


def finish(job: Job) -> Outcome:
    """Fit the stored trials, score the fit on held-out shapes, and store both."""
    # SciPy's solvers take a third of a second to load, which pages that only read need not pay.
    from wavescope.tuning.analysis.accuracy import hold_out
    from wavescope.tuning.model.fitting import fit_observations

    setup, trials = load_setup(job.store, job.run.id), stored_trials(job.store, job.run.id)
    summary: dict[str, Any] = {"kernel": setup.mapping.name, "device": setup.device, "fitted": False}
    summary |= {"sm_count": setup.sm_count, "source": setup.source, "trials": len(trials)}
    if trials.empty:
        resources = stored_resources(job.store, job.run.id)
        fitting = f"{(resources['blocks_per_sm'] > 0).sum()} of {len(resources)} configs fit {setup.device}"
        return Outcome(fitting if len(resources) else "No timings", summary)
    observed = Observations.of(trials, setup.mapping, sampled=setup.source == "measured")
    summary |= {"shapes": len(observed.shapes), "configs": len(observed.configs)}
    summary |= {"failed": int(observed.failed.sum()), "measure_next": measure_next(observed)}
    job.progress(1, 2, "Fitting the wave model, and scoring it on held-out shapes")
    try:
        # Half of a fit is matrix products, which let the other fit's Python run meanwhile. They are
        # small, so BLAS's own threads would only spin on the cores that the fits need.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(1) as pool:
            scoring = pool.submit(hold_out, observed, setup.sm_count, job.seed)
            model, holdout = fit_observations(observed, setup.sm_count), scoring.result()
    except TooThinError as error:
        ran = observed.ran.any()
        headline = f"{len(trials):,} timings to browse, with no fit" if ran else "No config ran correctly"
        return Outcome(headline, summary | {"why_not_fitted": str(error)})
    model = replace(model, error=holdout.error, error_is_held_out=True) if holdout else model
    picks = holdout.picks if holdout else pd.DataFrame()
    job.replace(tuning_models=pd.DataFrame({"model": [model.to_json()]}), tuning_holdout=picks)
    held_out = scores(picks) if holdout else None
    summary |= {"fitted": True, "error": model.error, "held_out": held_out or {}}
    summary["variants"] = len(model.specializations)
    if not held_out:
        return Outcome(f"{len(model.configs)} configs fitted on {len(observed.shapes):,} shapes", summary)
    return Outcome(accuracy_headline(held_out["score"]), summary)


def accuracy_headline(score: float) -> str:
    return f"On shapes it never saw, our pick reaches {score:.1%} of the best config's speed"


def find_setup(store: Store, run_id: str) -> Setup | None:
    rows = store.query("SELECT * EXCLUDE (run_id) FROM tuning_setups WHERE run_id = ?", run_id)
    if rows.empty:
        return None
    row: dict[Any, Any] = rows.to_dict("records")[0]
    try:
        row["mapping"] = KernelMapping.from_json(row["mapping"])
        row["versions"] = dict(json.loads(row["versions"]))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise TuningError(f"Run {run_id} has a damaged kernel mapping.") from error
    return Setup(**row)


def load_setup(store: Store, run_id: str) -> Setup:
    if setup := find_setup(store, run_id):
        return setup
    raise TuningError(_no_model(store.run(run_id)))


def find_model(store: Store, run_id: str) -> Model | None:
    rows = store.query("SELECT model FROM tuning_models WHERE run_id = ?", run_id)
    return None if rows.empty else Model.from_json(rows["model"].iloc[0])


def load_model(store: Store, run_id: str) -> Model:
    if model := find_model(store, run_id):
        return model
    raise TuningError(_no_model(store.run(run_id)))


def _no_model(run: Run) -> str:
    if run.kind != "tuning":
        return f"Run {run.id} is a {run.kind} run. Name a run of `wavescope tune` or `wavescope import`."
    if run.task == TRACE:
        return f"Run {run.id} is a profiler trace, which has no model. Name a run of timings."
    usual = "It holds no timings." if run.status == "done" else f"It is {run.status}."
    return f"Run {run.id} has no fitted model. {run.summary.get('why_not_fitted', usual)}"


def stored_rows(store: Store, run_id: str, table: str) -> pd.DataFrame:
    with store.read() as db:
        rows: pd.DataFrame = db.rows(run_id, table).to_pandas()
    return rows


def stored_trials(store: Store, run_id: str) -> pd.DataFrame:
    return stored_rows(store, run_id, "tuning_trials")


def stored_resources(store: Store, run_id: str) -> pd.DataFrame:
    return stored_rows(store, run_id, "tuning_resources")
