"""Make the sample runs that start from a trace.

    python scripts/samples_cycles.py [PETAL_RUNS]

PETAL_RUNS holds the build folder `matmul` and `programs/matmul.futil`; without it that sample stays.
The others need Icarus Verilog and Verilator.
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
DMA = STREAM.with_name("samples_dma.v")
NOTES = {
    "dma": "Plain Verilog from Verilator: AXI reads, a fork and a join, and a bottleneck that moves.",
    "stream": "Plain Verilog from Icarus: a source, a FIFO and a checksum engine.",
    "matmul": "A Calyx matrix multiply, traced by Petal's flow.",
}


def main() -> None:
    runs = Path(sys.argv[1]).resolve() if sys.argv[1:] else None
    # Relative names keep this machine's paths out of the bundles.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        subprocess.run(["iverilog", "-o", "stream.vvp", STREAM], check=True)
        subprocess.run(["vvp", "-n", "stream.vvp"], check=True)
        subprocess.run(["verilator", "--binary", "--trace", "-Wno-lint", "--top", "engine", DMA], check=True)
        subprocess.run(["obj_dir/Vengine"], check=True)
        requests = [trace_request(Path("stream.vcd")), trace_request(Path("dma.vcd"))]
        if runs:
            shutil.copytree(runs / "matmul", "matmul")
            shutil.copy(runs / "programs" / "matmul.futil", "matmul.futil")
            requests.append(trace_request(Path("matmul"), extras=[Path("matmul.futil")]))
        store = Store("samples.duckdb")
        for request in requests:
            run = complete(store, request)
            store.annotate(run.id, name=run.name, notes=NOTES[run.name])
            export_bundle(store, run, DATA / "samples" / f"{run.name}{SUFFIX}", log=False)
            print(f"{run.name}: {run.headline}")


if __name__ == "__main__":
    main()
