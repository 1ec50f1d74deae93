"""An AXI trace beside busperf, the memory that a gigabyte takes, and the command's start-up.

    python benchmarks/cycles_buses.py [speed] [start] [memory]

It needs Verilator, and for `speed` busperf on the PATH: `cargo install busperf --no-default-features`.
The traces are made in the temporary folder, and kept for the next run.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cycles_scale import whole_command
from cycles_traces import FOLDER

DESIGN = Path(__file__).parents[1] / "tests" / "cycles" / "data" / "axi_traffic.v"
CYCLES = {"tiny": 200, "100MB": 550_000, "1GB": 5_500_000}
_CLOCKED = "scope: [TOP, bench], clock: clk, reset: rst_n, reset_type: low"
BUSES = f"""interfaces:
  reads: {{{_CLOCKED}, custom_analyzer: AXIRdAnalyzer,
    ar: {{id: arid, ready: arready, valid: arvalid}},
    r: {{id: rid, ready: rready, valid: rvalid, resp: rresp, last: rlast}}}}
  writes: {{{_CLOCKED}, custom_analyzer: AXIWrAnalyzer,
    aw: {{id: awid, ready: awready, valid: awvalid}}, w: {{ready: wready, valid: wvalid, last: wlast}},
    b: {{id: bid, ready: bready, valid: bvalid, resp: bresp}}}}
"""
AFTER_IMPORTS = """
import sys, time
from wavescope import profile_trace
start = time.perf_counter()
profile_trace(sys.argv[1])
print(time.perf_counter() - start)
"""


def simulated(size):
    trace, program = FOLDER / f"axi-{size}.vcd", FOLDER / "obj_dir" / "Vbench"
    FOLDER.mkdir(exist_ok=True)
    if not trace.exists():
        if not program.exists():
            build = ["verilator", "--binary", "--trace", "-Wno-lint", "--top-module", "bench", DESIGN]
            subprocess.run(build, cwd=FOLDER, check=True, capture_output=True)
        subprocess.run([program, f"+cycles={CYCLES[size]}"], cwd=FOLDER, check=True, capture_output=True)
        (FOLDER / "trace.vcd").rename(trace)
    return trace


def seconds(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def in_turns(contenders, turns):
    """Each against the first. One turn before those fills the caches."""
    times = [[work() for work in contenders.values()] for _ in range(turns + 1)][1:]
    first = statistics.median(turn[0] for turn in times)
    for name, each in zip(contenders, zip(*times, strict=True), strict=True):
        median = statistics.median(each)
        print(f"  {name:36} {median:5.2f} s ({min(each):.2f} to {max(each):.2f})  {median / first:.2f} x")


def speed(scratch):
    trace, buses = simulated("100MB"), scratch / "buses.yaml"
    buses.write_text(BUSES)
    print(f"{trace.stat().st_size / 1e6:.0f} MB of AXI")
    busperf = ["busperf", "analyze", trace, buses, "--csv"]
    contenders = {
        # Its time grows with the number of bandwidth windows, so one window is its quickest.
        "busperf, with one window": lambda: seconds(*busperf, "--window", "2000000"),
        "busperf, as it comes": lambda: seconds(*busperf),
        "profile_trace, after its imports": lambda: float(
            subprocess.check_output([sys.executable, "-c", AFTER_IMPORTS, trace])
        ),
        "wavescope profile": lambda: seconds(*command(trace, scratch / "speed.duckdb")),
    }
    in_turns(contenders, 5)


def command(trace, database):
    return sys.executable, "-m", "wavescope", "profile", trace, "--db", database, "--json"


def start(scratch):
    trace = simulated("tiny")
    print(f"{trace.stat().st_size / 1e3:.0f} kB")
    bare = f"import wavescope; wavescope.profile_trace({str(trace)!r})"
    contenders = {
        "a process that calls profile_trace": lambda: seconds(sys.executable, "-c", bare),
        "wavescope profile": lambda: seconds(*command(trace, scratch / "start.duckdb")),
        "the same, into a new database": lambda: seconds(
            *command(trace, Path(tempfile.mkdtemp(dir=scratch), "new"))
        ),
    }
    in_turns(contenders, 9)


def memory(scratch):
    trace = simulated("1GB")
    summary, command_s, peak_bytes = whole_command(trace, scratch / "memory.duckdb")
    size = f"{trace.stat().st_size / 1e6:,.0f} MB, {summary['cycles']:,} cycles"
    print(f"{size}: the whole command takes {command_s:.1f} s and {peak_bytes / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in (speed, start, memory):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(Path(folder))
