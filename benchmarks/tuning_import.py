"""Importing and fitting the H100 archive, beside the time that pandas needs to read it.

python benchmarks/tuning_import.py [--rounds 3]
"""

import argparse
import contextlib
import io
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tuning_data import H100_ARCHIVE

from wavescope.jobs.execution import execute_here
from wavescope.store.store import Store
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.run.requests import import_request

READ = f"""
import zipfile, pandas
with zipfile.ZipFile({str(H100_ARCHIVE)!r}) as archive:
    logs = [name for name in archive.namelist() if name.endswith(".txt")]
    rows = sum(len(pandas.read_csv(archive.open(name), skiprows=1)) for name in logs)
assert rows > 435_000
"""


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def one_round(folder):
    def run(*arguments):
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)

    request = import_request([H100_ARCHIVE], ImportOptions())
    return (
        seconds(lambda: exec(READ, {})),
        seconds(lambda: execute_here(Store(folder / "here.duckdb"), request)),
        seconds(lambda: run("-c", READ)),
        seconds(lambda: run("-m", "wavescope", "import", H100_ARCHIVE, "--db", folder / "cli.duckdb")),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        rounds = [one_round(Path(folder)) for _ in range(parser.parse_args().rounds)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print("| Timed | pandas reads (s) | Wavescope imports (s) | ratio |\n|---|---|---|---|")
    for title, peer, ours in (("in a running process", *times[:2]), ("as commands", *times[2:])):
        print(f"| {title} | {peer:.2f} | {ours:.2f} | {ours / peer:.1f}x |")


if __name__ == "__main__":
    main()
