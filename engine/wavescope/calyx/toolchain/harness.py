"""One design, its data and a simulator: the fixed setting in which builds are compared."""

from __future__ import annotations

import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from wavescope.calyx.errors import SimulationError
from wavescope.calyx.language.design import Design
from wavescope.calyx.toolchain import compiler as calyx
from wavescope.calyx.toolchain import simulation
from wavescope.calyx.toolchain.install import Compiler
from wavescope.calyx.toolchain.passes import Passes
from wavescope.calyx.toolchain.simulation import Image, Result, Simulation

# Icarus starts at once and runs slowly; Verilator builds for seconds and runs a hundred times faster.
ICARUS_CYCLES = 20_000
# Without optimisations each one-cycle step takes two, and nothing overlaps.
UNOPTIMISED_SLOWDOWN = 50
_UNOPTIMISED_SPARE_CYCLES = 10_000  # a short design can slow down by more
_SPARE_CYCLES = 100  # likewise, beyond twice the time


@dataclass(frozen=True)
class Harness:
    compiler: Compiler
    image: Image
    simulator: str
    max_cycles: int

    def run(self, design: Design, passes: Passes, trace: Path | None = None) -> Result:
        """Compile and simulate; with `trace`, leave the waveform at that path."""
        with self.build(design, passes, trace=trace is not None) as built:
            result = built.run(self.image, self.max_cycles)
            if trace:
                shutil.move(built.folder / simulation.TRACE_NAME, trace)
        return result

    def build(
        self, design: Design, passes: Passes, trace: bool = False
    ) -> AbstractContextManager[Simulation]:
        verilog = calyx.to_verilog(self.compiler, design, passes)
        return simulation.build(verilog, self.simulator, design.entry.name, trace=trace)

    def limited(self, max_cycles: int) -> Harness:
        return replace(self, max_cycles=max_cycles)

    def first_run(self, design: Design, passes: Passes) -> tuple[Harness, Result]:
        """Run once, and settle on a simulator if the choice is `auto`."""
        allowed = simulation.require(self.simulator)
        if len(allowed) > 1:
            icarus = replace(self, simulator="icarus")
            try:
                result = icarus.limited(min(self.max_cycles, ICARUS_CYCLES)).run(design, passes)
                if result.finished or self.max_cycles <= ICARUS_CYCLES:
                    return icarus, result
            except SimulationError:
                pass  # Icarus reads only part of SystemVerilog
        settled = replace(self, simulator=allowed[-1])
        return settled, settled.run(design, passes)

    def reference(self, design: Design, passes: Passes, plain: Result) -> Result:
        """The results with every optimisation off."""
        slowed = self.limited(plain.cycles * UNOPTIMISED_SLOWDOWN + _UNOPTIMISED_SPARE_CYCLES)
        return (slowed if plain.finished else self).run(design, calyx.unoptimised(self.compiler, passes))


def cycle_limit(known: Result) -> int:
    """Another build of the same design that runs longer than this is taken to hang."""
    return 2 * known.cycles + _SPARE_CYCLES
