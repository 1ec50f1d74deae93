"""Long traces for the cycle benchmarks: real Verilator runs of a command loop, with probes."""

import json
import tempfile
from pathlib import Path

from wavescope.calyx.language.design import load, read_sources
from wavescope.calyx.language.memories import read_memories
from wavescope.calyx.profiling.builds import Build, profile_build
from wavescope.calyx.toolchain.harness import Harness
from wavescope.calyx.toolchain.install import find_compiler
from wavescope.calyx.toolchain.passes import Passes

PROGRAM = Path(__file__).with_name("cycles_dispatch.futil")
FOLDER = Path(tempfile.gettempdir()) / "wavescope-cycle-traces"
TRACE = "instrumented.vcd"
# Commands that the loop executes, chosen so that the traces pass 100 MB, a million cycles and 1 GB.
STEPS = {"100MB": 30_000, "million": 72_000, "1GB": 300_000}


def simulated(size: str) -> Path:
    """The build folder of that size. It is kept for the next call."""
    folder = FOLDER / size
    if not (folder / "calyx.futil").exists():
        compiler = find_compiler()
        design = load(read_sources(PROGRAM), compiler.library)
        data = json.loads(PROGRAM.with_suffix(".data").read_text())
        data["steps"]["data"] = [STEPS[size]]
        image = {
            name: memory.words for name, memory in read_memories(json.dumps(data), design, "data").items()
        }
        harness = Harness(compiler, image, "verilator", 20 * STEPS[size])
        profile_build(Build(design, Passes(), harness, harness.run(design, Passes()), None), folder)
    return folder


if __name__ == "__main__":
    for name in STEPS:
        print(f"{(simulated(name) / TRACE).stat().st_size / 1e6:,.0f} MB in {simulated(name)}")
