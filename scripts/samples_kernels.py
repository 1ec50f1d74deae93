"""Tune the CPU GEMM on this machine, and write the run to data/samples. Keep the machine idle meanwhile."""

import tempfile
from pathlib import Path

from wavescope.jobs.control import complete
from wavescope.resources import DATA
from wavescope.store.bundles import SUFFIX, export_bundle
from wavescope.store.store import Store
from wavescope.tuning.run.live_requests import tune_request


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder) / "samples.duckdb")
        run = complete(store, tune_request("gemm", "cpu", "quick", name="cpu-gemm"))
        export_bundle(store, run, DATA / "samples" / f"{run.name}{SUFFIX}", log=False)
        print(run.headline)


if __name__ == "__main__":
    main()
