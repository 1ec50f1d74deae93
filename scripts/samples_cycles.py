"""Make the two sample runs that start from a trace.

    python scripts/samples_cycles.py PETAL_RUNS

PETAL_RUNS holds the build folder `matmul` and `programs/matmul.futil`. The other sample needs Icarus Verilog.
"""

import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from wavescope.cycles.run.requests import trace_request
from wavescope.jobs.control import complete
from wavescope.resources import DATA
from wavescope.store.bundles import SUFFIX, export_bundle
from wavescope.store.store import Store

STREAM = Path(__file__).resolve().with_suffix(".v")
NOTES = {
    "stream": "Plain Verilog from Icarus: a source, a FIFO and a checksum engine.",
    "matmul": "A Calyx matrix multiply, traced by Petal's flow.",
}


def main() -> None:
    runs = Path(sys.argv[1]).resolve()
    # Relative names keep this machine's paths out of the bundles.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        subprocess.run(["iverilog", "-o", "stream.vvp", STREAM], check=True)
        subprocess.run(["vvp", "-n", "stream.vvp"], check=True)
        shutil.copytree(runs / "matmul", "matmul")
        shutil.copy(runs / "programs" / "matmul.futil", "matmul.futil")
        store = Store("samples.duckdb")
        for request in (
            trace_request(Path("stream.vcd")),
            trace_request(Path("matmul"), extras=[Path("matmul.futil")]),
        ):
            run = complete(store, request)
            store.annotate(run.id, name=run.name, notes=NOTES[run.name])
            export_bundle(store, run, DATA / "samples" / f"{run.name}{SUFFIX}", log=False)
            print(f"{run.name}: {run.headline}")


if __name__ == "__main__":
    main()
