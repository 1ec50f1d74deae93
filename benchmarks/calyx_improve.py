"""Cycles that `wavescope improve` saves, against the compiler's default passes on the same program and data.

    python benchmarks/calyx_improve.py [--fpga ecp5] [PROGRAM.futil ...]

The sample programs always run. Each further program needs its .data file beside it. With --fpga, each is
improved a second time, for time on that FPGA. Its seconds count only with an empty cache (XDG_CACHE_HOME).
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from wavescope.calyx.run import face
from wavescope.calyx.run.requests import improve_request, profile_request, sample_programs
from wavescope.jobs.execution import execute_here
from wavescope.store.runs import Run
from wavescope.store.store import Store


def saved(ratios: Iterable[float]) -> str:
    return f"{1 - statistics.geometric_mean(ratios):.1%}"


def print_cycles(runs: dict[str, Run]) -> None:
    print("\n| Program | Default passes | With probes | Improved | Saved |\n|---|--:|--:|--:|--:|")
    ratios = []
    for name, run in runs.items():
        before, after = run.summary["cycles_before"], run.summary["cycles_after"]
        probed = run.summary["before"]["checks"]["probed_cycles"]
        ratios.append(after / before)
        print(f"| `{name}` | {before:,} | {probed:,} | {after:,} | {saved(ratios[-1:])} |")
    print(f"| Geometric mean | | | | {saved(ratios)} |")


def print_times(runs: dict[str, Run], seconds: dict[str, float]) -> None:
    print("\n| Program | Cycles | MHz | LUTs | µs | Time saved | Front | Seconds |\n|---" + "|--:" * 7 + "|")
    ratios = []
    for name, run in runs.items():
        before, after = run.summary["before"], run.summary["after"]
        if not (before["time_us"] and after["time_us"]):
            print(f"| `{name}` | {before['fault'] or after['fault']} |")
            continue
        ratios.append(after["time_us"] / before["time_us"])
        formats = {"cycles": ",", "mhz": ".1f", "luts": ",", "time_us": "#.3g"}
        changes = " | ".join(f"{before[key]:{how}} → {after[key]:{how}}" for key, how in formats.items())
        front = len(run.summary["front"])
        print(f"| `{name}` | {changes} | {saved(ratios[-1:])} | {front} | {seconds[name]:.0f} |")
    print(f"| Geometric mean | | | | | {saved(ratios)} | | |")


def print_estimates(store: Store, runs: Iterable[Run]) -> None:
    designs = [face.designs(store, run.id).dropna(subset="mhz") for run in runs]
    for key, label in (("mhz", "clock rate"), ("luts", "LUTs")):
        errors = [abs(ratio - 1) for rows in designs for ratio in rows[f"estimated_{key}"] / rows[key]]
        print(f"Over {len(errors)} designs, the median error in {label} is {statistics.median(errors):.0%}.")
    spreads = [x for rows in designs for x in (rows["highest_mhz"] - rows["lowest_mhz"]) / rows["mhz"] if x]
    print(f"Seeds differ by a median of {statistics.median(spreads):.0%}, and by {max(spreads):.0%} at most.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", type=Path)
    parser.add_argument("--fpga")
    arguments = parser.parse_args()
    programs = [*arguments.programs, *(Path(f"sample:{name}") for name in sample_programs())]
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder) / "benchmark.duckdb")
        print_cycles(
            {p.stem: execute_here(store, improve_request(profile_request(p, None))) for p in programs}
        )
        runs, seconds = {}, {}
        for program in programs if arguments.fpga else ():
            start = time.monotonic()
            request = improve_request(profile_request(program, None, fpga=arguments.fpga))
            runs[program.stem], seconds[program.stem] = execute_here(store, request), time.monotonic() - start
        if runs:
            print_times(runs, seconds)
            print_estimates(store, runs.values())


if __name__ == "__main__":
    main()
