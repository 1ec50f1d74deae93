"""Reading a torch.profiler trace, beside `json.load` followed by pandas; and memory on a 1 GB trace.

python benchmarks/profiler_traces.py [--rounds 7] [--gigabytes 1]
"""

import argparse
import gc
import gzip
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from wavescope.tuning.traces.profile import read_profile

SHARED = Path(os.environ.get("WAVESCOPE_SHARED", Path(__file__).parents[2] / "shared"))
TRACE = SHARED / "gpu-traces" / "a100-training.json.gz"
KERNELS, KERNEL_TIME_US = 8568, 446_813
SHIFTED = re.compile(rb'("(?:ts|correlation|External id)": )(\d+)')
# The whole task, as a job's process runs it: keep the file, read it, and store the tables.
IMPORT = """
import re, sys
from pathlib import Path
from wavescope.jobs.execution import execute_here
from wavescope.store.store import Store
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.run.trace_runs import trace_request
run = execute_here(Store(sys.argv[2]), trace_request([Path(sys.argv[1])], ImportOptions(), None, None))
print(run.summary["kernels"], re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""
PEER = """
import gc, json, re, sys, pandas
gc.disable()
events = pandas.DataFrame(json.load(open(sys.argv[1], "rb"))["traceEvents"])
print((events["cat"] == "kernel").sum(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def ours(path):
    return read_profile(path).totals.kernel_time_us


def peer(path):
    """Only the kernels' total, and with the garbage collector off, which is its fastest."""
    gc.disable()
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            events = pd.DataFrame(json.load(file)["traceEvents"])
        return events["dur"][events["cat"] == "kernel"].sum()
    finally:
        gc.enable()


def seconds(read, path):
    gc.collect()
    start = time.perf_counter()
    assert read(path) == KERNEL_TIME_US
    return time.perf_counter() - start


def repeated(data, path, size_bytes):
    """The trace's events again and again, each copy later and with new ids. Returns how many copies."""
    start, end = data.index(b"[", data.index(b'"traceEvents"')) + 1, data.rindex(b"]")
    parts, copies = SHIFTED.split(data[start:end]), -(-size_bytes // len(data))
    numbers = list(map(int, parts[2::3]))
    with path.open("wb") as file:
        file.write(data[:start])
        for copy in range(copies):
            parts[2::3] = [b"%d" % (number + copy * 10**7) for number in numbers]
            file.write(b"," * bool(copy) + b"".join(parts))
        file.write(data[end:])
    return copies


def in_a_process(name, script, path, kernels):
    start = time.perf_counter()
    command = [sys.executable, "-c", script, path, path.with_suffix(".duckdb")]
    found, peak_kib = map(int, subprocess.check_output(command, text=True).splitlines()[-1].split())
    assert found == kernels
    size_mb, peak_mb = path.stat().st_size / 1e6, peak_kib * 1024 / 1e6
    print(f"{size_mb:,.0f} MB, {name}, whole process: {time.perf_counter() - start:.2f} s, {peak_mb:,.0f} MB")


def as_commands(path, rounds):
    """With start-up: ours is two processes, and keeps the file and its tables."""
    commands = ["-m", "wavescope", "import", path, "--db", path.with_suffix(".duckdb")], ["-c", PEER, path]
    times = [[], []]
    for _ in range(rounds):
        for own, command in zip(times, commands, strict=True):
            start = time.perf_counter()
            subprocess.run([sys.executable, *command], check=True, capture_output=True)
            own.append(time.perf_counter() - start)
    report("as commands", *map(statistics.median, times))


def report(what, our_s, peer_s):
    print(f"{what}: {our_s:.3f} s, json.load and pandas {peer_s:.3f} s: {peer_s / our_s:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--gigabytes", type=float, default=1)
    options, data = parser.parse_args(), gzip.decompress(TRACE.read_bytes())
    with tempfile.TemporaryDirectory() as folder:
        plain, large = Path(folder) / "plain.json", Path(folder) / "large.json"
        plain.write_bytes(data)
        for path in (plain, TRACE):
            rounds = [(seconds(ours, path), seconds(peer, path)) for _ in range(options.rounds)]
            report(path.name, *map(statistics.median, zip(*rounds, strict=True)))
        as_commands(plain, options.rounds)
        copies = repeated(data, large, int(options.gigabytes * 1e9))
        in_a_process("import", IMPORT, large, copies * KERNELS)
        in_a_process("json.load and pandas", PEER, large, copies * KERNELS)


if __name__ == "__main__":
    main()
