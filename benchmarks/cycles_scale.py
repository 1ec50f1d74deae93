"""Time and memory against the size of the trace, and the timeline of a million cycles.

    python benchmarks/cycles_scale.py

The first figures are for the whole `wavescope profile` command: keeping the trace, the job, and storing it.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from cycles_traces import TRACE, simulated

from wavescope.cycles.run.timeline import Window, timeline
from wavescope.store.store import Store
from wavescope_app.cycles.figures.timeline import timeline_figure

TO_FOLDED = """
import resource, sys, time
from wavescope.cycles.profiler import profile_trace
start = time.perf_counter()
profile = profile_trace(sys.argv[1])
profile.folded(), profile.folded(scaled=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""


def whole_command(folder, database):
    """Its JSON, its seconds, and the peak resident memory of all its processes together."""
    command = [sys.executable, "-m", "wavescope", "profile", folder, "--db", database, "--json"]
    start, peak_bytes = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in family))
            time.sleep(0.02)
        return json.load(process.stdout), time.perf_counter() - start, peak_bytes


def report_size(size, database):
    folder = simulated(size)
    # A shell in between, since Linux starts a child's peak memory at its parent's.
    script = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", TO_FOLDED, folder]
    # The median, since the first reading may find the trace outside the page cache.
    readings = sorted(tuple(map(float, subprocess.check_output(script).split())) for _ in range(3))
    folded_s, folded_bytes = readings[1]
    summary, command_s, command_bytes = whole_command(folder, database)
    print(
        f"{(folder / TRACE).stat().st_size / 1e6:6,.0f} MB, {summary['cycles']:9,} cycles: "
        f"to folded stacks {folded_s:.2f} s, {folded_bytes / 1e6:.0f} MB; "
        f"whole command {command_s:.1f} s, {command_bytes / 1e6:.0f} MB"
    )
    return summary


def report_windows(store, summary):
    """From the database to the figure's JSON, with no cache."""
    cycles = summary["cycles"]
    for width, detail in ((cycles, False), (cycles, True), (100_000, False), (1000, False), (1, False)):
        window, seconds = Window((cycles - width) // 2, (cycles + width) // 2, detail=detail), []
        for _ in range(3):
            start = time.perf_counter()
            figure = timeline_figure({"run": timeline(store, summary["run"], window)})
            figure.to_json()
            seconds.append(time.perf_counter() - start)
        shapes = sum(len(bars.x) for bars in figure.data)
        lanes = len(figure.layout.yaxis.tickvals)
        print(f"  {width:9,} cycles, {lanes} lanes: {statistics.median(seconds):.2f} s, {shapes:,} shapes")


def main():
    for size in ("100MB", "million", "1GB"):
        with tempfile.TemporaryDirectory() as scratch:
            database = Path(scratch) / "benchmark.duckdb"
            summary = report_size(size, database)
            if size == "million":
                report_windows(Store(database), summary)


if __name__ == "__main__":
    main()
