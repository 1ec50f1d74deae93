"""Measure builds of a design on one FPGA: synthesise each, then place and route it under several seeds."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from wavescope.calyx.errors import FpgaError, SourceError
from wavescope.calyx.fpga.circuit import Circuit, circuit_of
from wavescope.calyx.fpga.devices import Area, Device
from wavescope.calyx.fpga.routing import Hop, Route, route
from wavescope.calyx.fpga.synthesis import Netlist, synthesise
from wavescope.calyx.fpga.tools import Flow
from wavescope.calyx.fpga.top import top_verilog
from wavescope.calyx.language.design import Design
from wavescope.calyx.toolchain.install import Compiler
from wavescope.calyx.toolchain.passes import Passes
from wavescope.environment import core_count

SEEDS = 3  # placement is a random search, and its results differ by several percent
_MAX_TOOLS = 8  # at once; each takes up to a gigabyte


@dataclass(frozen=True, slots=True)
class Measurement:
    """As far as it got. `fault` says why it could get no further."""

    netlist: Netlist | None = field(default=None, repr=False)
    routes: tuple[Route, ...] = ()
    fault: str = ""

    @property
    def area(self) -> Area | None:
        return self.netlist.area if self.netlist else None

    @property
    def area_by_cell(self) -> Mapping[str, Area]:
        return self.netlist.area_by_owner() if self.netlist else {}

    @property
    def mhz(self) -> float | None:
        return statistics.median_low(each.mhz for each in self.routes) if self.routes else None

    @property
    def critical_path(self) -> tuple[Hop, ...]:
        """That of the median seed."""
        return next((each.critical_path for each in self.routes if each.mhz == self.mhz), ())


@dataclass(frozen=True)
class Meter:
    compiler: Compiler
    flow: Flow
    device: Device
    seed: int = 0
    report: Callable[[str], None] = lambda _: None

    def measure(self, design: Design, passes: Passes) -> Measurement:
        return self.routed(self.synthesised([(design, passes)]))[0]

    def synthesised(self, builds: Sequence[tuple[Design, Passes]]) -> list[Measurement]:
        found: list[Measurement] = []
        with _pool() as pool:
            for pending in [pool.submit(self._synthesise, *build) for build in builds]:
                self.report("Synthesising with Yosys" + _place(len(found), len(builds)))
                found.append(pending.result())
        return found

    def routed(self, measurements: Sequence[Measurement], seeds: int = SEEDS) -> list[Measurement]:
        """Each with as many more routes as make `seeds`."""
        found = list(measurements)
        with _pool() as pool:
            runs = [
                (index, pool.submit(route, self.flow.nextpnr, each.netlist, self.device, self._seed(number)))
                for index, each in enumerate(measurements)
                if each.netlist and not each.fault
                for number in range(len(each.routes), seeds)
            ]
            for done, (index, pending) in enumerate(runs):
                self.report("Placing and routing with nextpnr" + _place(done, len(runs)))
                try:
                    found[index] = replace(found[index], routes=(*found[index].routes, pending.result()))
                except FpgaError as error:
                    found[index] = replace(found[index], fault=str(error))
        return [replace(each, routes=()) if each.fault else each for each in found]

    def _seed(self, number: int) -> int:
        return (self.seed * SEEDS + number) % (2**31 - 1) + 1

    def _synthesise(self, design: Design, passes: Passes) -> Measurement:
        try:
            circuit = circuit_of(self.compiler, design, passes)
            if shortfall := self._memory_shortfall(circuit):
                return Measurement(fault=self.device.too_small(shortfall))
            netlist = synthesise(self.flow.yosys, top_verilog(self.compiler, design, passes), circuit)
        except (FpgaError, SourceError) as error:
            return Measurement(fault=str(error))
        shortfall = self.device.shortfall(netlist.area)
        return Measurement(netlist, fault=shortfall and self.device.too_small(shortfall))

    def _memory_shortfall(self, circuit: Circuit) -> str:
        """Yosys would take hours to find this out. Only a host can reach every word, so only these count."""
        memories = (circuit.parts[name] for name in circuit.external if circuit.parts[name].kind == "memory")
        bits = sum(memory.words * memory.bits("read_data") for memory in memories)
        there = self.device.memory_bits
        return f"its memories hold {bits:,} bits, and there is room for {there:,}" if bits > there else ""


def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(core_count(), _MAX_TOOLS))


def _place(done: int, total: int) -> str:
    return f" ({done + 1} of {total})" * (total > 1)
