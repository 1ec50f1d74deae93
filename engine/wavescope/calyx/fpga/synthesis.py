"""Map Verilog to an ECP5's cells with Yosys, and say which Calyx cell each of them serves."""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from wavescope.calyx.analysis.costs import Part
from wavescope.calyx.fpga.cache import digest, remembered
from wavescope.calyx.fpga.circuit import Circuit
from wavescope.calyx.fpga.devices import Area
from wavescope.calyx.fpga.tools import Program
from wavescope.calyx.fpga.top import CORE, MEMORY_PREFIX, TOP
from wavescope.files.temporary import temporary_folder

HOST = "(host port)"  # the owner of what `top.py` adds
_TAG = "calyx:"
# A carry cell is two LUTs. A RAM of 16 by 4 is four, and its write port takes two more.
_TAKES = {
    "LUT4": ("luts", 1),
    "CCU2C": ("luts", 2),
    "TRELLIS_DPR16X4": ("luts", 6),
    "TRELLIS_FF": ("flip_flops", 1),
    "MULT18X18D": ("dsps", 1),
    "DP16KD": ("block_rams", 1),
    "PDPW16KD": ("block_rams", 1),
}


@dataclass(frozen=True)
class Netlist:
    key: str
    document: Mapping[str, Any]  # Yosys's JSON
    circuit: Circuit

    @property
    def cells(self) -> Mapping[str, Any]:
        cells: Mapping[str, Any] = self.document["modules"][TOP]["cells"]
        return cells

    @cached_property
    def area(self) -> Area:
        return _area(self.cells.values())

    def area_by_owner(self) -> dict[str, Area]:
        owned = defaultdict(list)
        for name, cell in self.cells.items():
            owned[self.served.get(name, HOST)].append(cell)
        return {owner: area for owner, cells in owned.items() if (area := _area(cells)) != Area()}

    @cached_property
    def served(self) -> dict[str, str]:
        """As `owners`; and logic between cells, such as a multiplexer, goes to the nearest that it feeds."""
        owners = dict(self.owners)
        drivers = {bit: name for name, cell in self.cells.items() for bit in _bits(cell, "output")}
        pending = deque(owners)
        while pending:
            reader = pending.popleft()
            for name in (drivers[bit] for bit in _bits(self.cells[reader], "input") if bit in drivers):
                if name not in owners:
                    owners[name] = owners[reader]
                    pending.append(name)
        return owners

    @cached_property
    def owners(self) -> dict[str, str]:
        """For the cells that can be traced to a primitive: all but plain LUTs, which are made anew."""
        holders: dict[int, str] = {}
        for name, net in self.document["modules"][TOP]["netnames"].items():
            owner = self._within(name)
            if name.startswith(("w_", "host_", "pin_")):
                holders = dict.fromkeys(net["bits"], HOST) | holders
            elif owner and _holds(self.circuit.parts[owner], name.rpartition(".")[2]):
                holders |= dict.fromkeys(net["bits"], owner)
        found = {}
        for name, cell in self.cells.items():
            # Memories, and some flip-flops, lose the tag on the way. Their names or their outputs' tell.
            tag = re.search(rf"{_TAG}([^|]+)", cell["attributes"].get("src", ""))
            if owner := tag[1] if tag else self._within(name):
                found[name] = owner
            elif cell["type"] == "TRELLIS_FF":
                found[name] = holders.get(cell["connections"]["Q"][0], "")
        return {name: owner for name, owner in found.items() if owner}

    @cached_property
    def _instances(self) -> dict[str, str]:
        return _instances(self.circuit)

    def _within(self, name: str) -> str | None:
        steps = name.split(".")
        prefixes = (".".join(steps[:length]) for length in range(1, len(steps)))
        return next((self._instances[prefix] for prefix in prefixes if prefix in self._instances), None)


def synthesise(yosys: Program, verilog: str, circuit: Circuit) -> Netlist:
    script = "\n".join(_script(circuit))
    key = digest(yosys.version, script, verilog)

    def run() -> Any:
        with temporary_folder() as folder:
            (folder / "design.sv").write_text(verilog, encoding="utf-8")
            (folder / "script.ys").write_text(script, encoding="utf-8")
            yosys.run(["-q", "-s", "script.ys"], folder)
            document = json.loads((folder / "netlist.json").read_bytes())
        return {"modules": {TOP: document["modules"][TOP]}}

    return Netlist(key, remembered(key, run), circuit)


def _instances(circuit: Circuit) -> dict[str, str]:
    """Each Calyx cell's path, by that of its instance in the Verilog."""
    return {
        f"{MEMORY_PREFIX}{path}" if path in circuit.external else f"{CORE}.{path}": path
        for path, part in sorted(circuit.parts.items())
        if part.kind != "wire"
    }


def _script(circuit: Circuit) -> Iterator[str]:
    yield from ("read_verilog -sv design.sv", f"hierarchy -top {TOP}", "proc", "flatten")
    # Mapping renames cells but hands their `src` down, so that is where each one's Calyx cell is noted.
    within = {path: f"c:$flatten?{name.replace('.', '.?')}.*" for name, path in _instances(circuit).items()}
    yield from (f'setattr -set src "{_TAG}{path}" {cells}' for path, cells in within.items())
    # A memory multiplies its row by a small constant. Left alone, that takes a DSP and a third of the clock.
    if memories := [cells for path, cells in within.items() if circuit.parts[path].kind == "memory"]:
        yield from ("opt_expr", "opt_clean", "wreduce", f"alumacc {' '.join(memories)}")
    yield f"synth_ecp5 -top {TOP} -run :check"  # what follows only renames cells, and slowly
    yield from ("blackbox =A:whitebox", "write_json netlist.json")


def _holds(part: Part, wire: str) -> bool:
    """Whether a flip-flop that drives this wire of the part is the part's own."""
    return not part.definition.comb and all(port.name != wire for port in part.definition.inputs)


def _bits(cell: Mapping[str, Any], direction: str) -> Iterator[int]:
    for port, bits in cell["connections"].items():
        if cell.get("port_directions", {}).get(port) == direction:
            yield from (bit for bit in bits if isinstance(bit, int))


def _area(cells: Iterable[Mapping[str, Any]]) -> Area:
    total = Counter[str]()
    for cell in cells:
        if cell["type"] in _TAKES:
            resource, amount = _TAKES[cell["type"]]
            total[resource] += amount
    return Area(**total)
