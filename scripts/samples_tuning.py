"""Fit the public H100 timings and ship the tables: our coefficients, without their rows.

python scripts/samples_tuning.py PATH/TO/h100_mm.zip
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd

from wavescope.jobs.execution import execute_here
from wavescope.jobs.job import Outcome
from wavescope.resources import DATA
from wavescope.store.bundles import export_bundle
from wavescope.store.runs import RunRequest
from wavescope.store.store import Store
from wavescope.tuning.analysis.accuracy import hold_out
from wavescope.tuning.importers.files import read_timings
from wavescope.tuning.model.fitting import fit_observations
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.model.scoring import scores
from wavescope.tuning.run import runs
from wavescope.tuning.trials import Setup

SM_COUNT = 132
# A sixth of the shapes: the local corrections are then smooth, and cannot give a timing back.
CENTRES = 256
CREDIT = (
    "Tables that we fitted to AlnisM's autoheuristic-datasets (github.com/AlnisM/autoheuristic-datasets), "
    "2024 timings of Inductor's Triton templates. Rerun measures our GEMM on this machine."
)


def fit_tables(job, archive):
    timings = read_timings([archive])
    observed = Observations.of(timings.trials, timings.mapping)
    holdout = hold_out(observed, SM_COUNT, job.seed, CENTRES)
    model = replace(
        fit_observations(observed, SM_COUNT, CENTRES), error=holdout.error, error_is_held_out=True
    )
    runs.begin(job, Setup(timings.mapping, "H100", SM_COUNT, "predicted", credit=CREDIT))
    job.replace(tuning_models=pd.DataFrame({"model": [model.to_json()]}))
    job.describe(machine=None)  # the timings are an H100's, whatever fitted them
    summary = {
        "kernel": "gemm",
        "device": "H100",
        "sm_count": SM_COUNT,
        "source": "predicted",
        "fitted": True,
    }
    summary |= {"trials": 0, "shapes": len(observed.shapes), "configs": len(observed.configs), "failed": 0}
    summary |= {"error": holdout.error, "held_out": scores(holdout.picks)}
    return Outcome(runs.accuracy_headline(summary["held_out"]["score"]), summary)


def main(archive):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder) / "samples.duckdb")
        request = RunRequest("tuning", "import", "h100-gemm", command=["import", "h100_mm.zip"])
        run = execute_here(store, request, lambda job: fit_tables(job, archive))
        export_bundle(store, run, DATA / "samples" / "h100-gemm.wavescope", log=False)
        print(run.headline)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
