"""Read a public A100 trace and ship our sums of it, without the trace.

python scripts/samples_trace.py PATH/TO/a100-training.json.gz
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from wavescope.jobs.execution import execute_here
from wavescope.resources import DATA
from wavescope.store.bundles import export_bundle
from wavescope.store.runs import RunRequest
from wavescope.store.store import Store
from wavescope.tuning.run.trace_runs import store_profile
from wavescope.tuning.traces.profile import read_profile

NAME = "a100-training-trace"
CREDIT = (
    "Our sums of a test trace of Meta's Holistic Trace Analysis (MIT; github.com/facebookresearch/"
    "HolisticTraceAnalysis at f4d0062, tests/data/trace_diff/control). The trace itself is not included."
)


def main(trace):
    profile = read_profile(trace)
    profile = replace(profile, totals=replace(profile.totals, credit=CREDIT))
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder) / "samples.duckdb")
        request = RunRequest("tuning", "trace", NAME, command=["import", trace.name])
        run = execute_here(store, request, lambda job: store_profile(job, profile))
        export_bundle(store, run, DATA / "samples" / f"{NAME}.wavescope", log=False)
        print(run.headline)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
