"""Profile the sample Calyx programs, improve two, and write the runs to data/samples."""

import tempfile
from dataclasses import replace
from pathlib import Path

from wavescope.calyx.run.requests import improve_request, on_fpga, profile_request, sample_programs
from wavescope.jobs.execution import execute_here
from wavescope.resources import DATA
from wavescope.store.bundles import SUFFIX, export_bundle
from wavescope.store.store import Store

IMPROVED = "packet-queue"
ON_AN_FPGA = "stencil"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder) / "samples.duckdb")
        for name in sorted(sample_programs(), key=lambda name: name == IMPROVED):
            request = profile_request(Path(f"sample:{name}"), None)
            runs = [execute_here(store, request)]
            if name == IMPROVED:
                runs.append(execute_here(store, replace(improve_request(request), parent_id=runs[0].id)))
            if name == ON_AN_FPGA:
                timed = improve_request(on_fpga(request, "ecp5"))
                runs.append(execute_here(store, replace(timed, name=f"{name} on an FPGA")))
            for run in runs:
                path = DATA / "samples" / f"calyx-{run.name.lower().replace(' ', '-')}{SUFFIX}"
                export_bundle(store, run, path, log=False)


if __name__ == "__main__":
    main()
