"""From a trace file to both folded files, beside what two readers need just to read it.

    python benchmarks/cycles_speed.py [BUILD_FOLDER]

Each timing is taken in a fresh process, after its imports, with the file in the page cache.
"""

import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pywellen
import vcdvcd
from cycles_traces import TRACE, simulated

from wavescope.cycles.inputs import find_inputs
from wavescope.cycles.petal.sidecars import read_sidecars
from wavescope.cycles.profiler import profile_trace, profile_waveform
from wavescope.cycles.waveforms.vcd import VcdFile


def write_folded(profile):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "flat.folded").write_text(profile.folded())
        Path(folder, "scaled.folded").write_text(profile.folded(scaled=True))


def ours(folder, probes):
    write_folded(profile_trace(folder))


def ours_through_pywellen(folder, probes):
    sidecars = read_sidecars(find_inputs(folder).companions)
    write_folded(profile_waveform(VcdFile(folder / TRACE, scan=False), sidecars))


def pywellen_load(folder, probes):
    """The signals stay inside pywellen: no value reaches Python."""
    waveform = pywellen.Waveform(str(folder / TRACE))
    assert sum(len(var.signal) for var in waveform.all_vars() if var.name.endswith("_probe_out"))


def vcdvcd_pass(folder, probes):
    """Its quickest form: only the probes are selected, and nothing is stored."""
    vcdvcd.VCDVCD(str(folder / TRACE), signals=probes, store_tvs=False)


def timed(work, folder, probes):
    start = time.perf_counter()
    work(folder, probes)
    return time.perf_counter() - start


def main():
    folder = Path(sys.argv[1]) if sys.argv[1:] else simulated("100MB")
    probes = [
        variable.path
        for variable in VcdFile(folder / TRACE).variables
        if variable.name.endswith("_probe_out")
    ]
    print(f"{(folder / TRACE).stat().st_size / 1e6:.0f} MB, {profile_trace(folder).cycles:,} cycles")
    repeats = {ours: 5, pywellen_load: 5, vcdvcd_pass: 2, ours_through_pywellen: 1}
    seconds = {work: [] for work in repeats}
    for turn in range(max(repeats.values())):
        for work in (work for work in repeats if turn < repeats[work]):
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                seconds[work].append(process.submit(timed, work, folder, probes).result())
    for work, times in seconds.items():
        median = statistics.median(times)
        ratio = median / statistics.median(seconds[ours])
        print(
            f"{work.__name__:22} {median:6.2f} s ({min(times):.2f} to {max(times):.2f})  {ratio:5.2f} x ours"
        )


if __name__ == "__main__":
    main()
