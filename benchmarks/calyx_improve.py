"""Cycles that `wavescope improve` saves, against the compiler's default passes on the same program and data.

    python benchmarks/calyx_improve.py [PROGRAM.futil ...]

The sample programs always run. Each further program needs its .data file beside it.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from wavescope.calyx.run.requests import improve_request, profile_request, sample_programs
from wavescope.jobs.execution import execute_here
from wavescope.store.store import Store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", type=Path)
    programs = [*parser.parse_args().programs, *(Path(f"sample:{name}") for name in sample_programs())]
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder) / "benchmark.duckdb")
        runs = [execute_here(store, improve_request(profile_request(program, None))) for program in programs]
    print("\n| Program | Default passes | With probes | Improved | Saved |\n|---|--:|--:|--:|--:|")
    ratios = []
    for program, run in zip(programs, runs, strict=True):
        before, after = run.summary["cycles_before"], run.summary["cycles_after"]
        probed = run.summary["before"]["checks"]["probed_cycles"]
        ratios.append(after / before)
        print(f"| `{program.stem}` | {before:,} | {probed:,} | {after:,} | {1 - ratios[-1]:.1%} |")
    print(f"| Geometric mean | | | | {1 - statistics.geometric_mean(ratios):.1%} |")


if __name__ == "__main__":
    main()
