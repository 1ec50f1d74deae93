"""Place and route a netlist with nextpnr, and read its clock rate and its critical path."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wavescope.calyx.errors import FpgaError
from wavescope.calyx.fpga.cache import digest, remembered
from wavescope.calyx.fpga.devices import Device
from wavescope.calyx.fpga.synthesis import Netlist
from wavescope.calyx.fpga.tools import Program
from wavescope.files.temporary import temporary_folder

# No pins are placed. The rate asked for only has to be a demanding one: the rate reached is what is read.
_FLAGS = ("--package", "CABGA381", "--out-of-context", "--freq", "100", "--timing-allow-fail", "--quiet")


@dataclass(frozen=True, slots=True)
class Hop:
    """One Calyx cell on a path. `leading_ns` is the wiring, guards and multiplexers on the way to it."""

    cell: str
    leading_ns: float
    own_ns: float


@dataclass(frozen=True, slots=True)
class Route:
    mhz: float
    critical_path: tuple[Hop, ...]


def route(nextpnr: Program, netlist: Netlist, device: Device, seed: int) -> Route:
    arguments = [device.size_flag, *_FLAGS, "--seed", str(seed), "--json", "in.json", "--report", "out.json"]

    def run() -> Any:
        with temporary_folder() as folder:
            (folder / "in.json").write_text(json.dumps(netlist.document), encoding="utf-8")
            nextpnr.run(arguments, folder)
            return json.loads((folder / "out.json").read_bytes())

    report = remembered(digest(nextpnr.version, arguments, netlist.key), run)
    clocked = [p["path"] for p in report["critical_paths"] if "<async>" not in (p["from"], p["to"])]
    if not clocked or not report["fmax"]:
        raise FpgaError("No path leads from one register to another, so there is no clock rate to measure.")
    slowest = max(clocked, key=lambda steps: sum(step["delay"] for step in steps))
    return Route(min(clock["achieved"] for clock in report["fmax"].values()), _hops(slowest, netlist))


def _hops(steps: Sequence[Mapping[str, Any]], netlist: Netlist) -> tuple[Hop, ...]:
    hops: list[Hop] = []
    leading_ns = 0.0
    for step in steps:
        owners = netlist.served if step is steps[0] or step is steps[-1] else netlist.owners
        owner = None if step["type"] == "routing" else _owner(step["to"]["cell"], owners)
        if owner is None:
            leading_ns += step["delay"]
            continue
        if hops and hops[-1].cell == owner:
            last = hops.pop()
            hops.append(Hop(owner, last.leading_ns, last.own_ns + leading_ns + step["delay"]))
        else:
            hops.append(Hop(owner, leading_ns, step["delay"]))
        leading_ns = 0.0
    return (*hops, Hop("", leading_ns, 0.0)) if leading_ns else tuple(hops)


def _owner(cell: str, owners: Mapping[str, str]) -> str | None:
    """nextpnr splits a carry cell or a RAM into parts, and adds `$PART` to its name."""
    return owners.get(cell) or owners.get(cell.rpartition("$")[0])
