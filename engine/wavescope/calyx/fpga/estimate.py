"""A design's clock rate and area from its compiled circuit, in milliseconds and with no tool.

This only chooses which candidates are worth measuring. No figure of it is reported as the design's.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from wavescope.calyx.analysis.costs import LUT_NS, REGISTER_NS, Part, carry_ns, gate_ns, select_ns
from wavescope.calyx.fpga.circuit import Circuit
from wavescope.calyx.fpga.devices import BLOCK_RAM_BITS, Area
from wavescope.calyx.language import syntax as s

_PACKING = 0.55  # a LUT takes in several small gates, so a chain of them is quicker than their sum
_ORDERS = ("<", "<=", ">", ">=")
_LUTS_A_BIT = {"carry": 1.0, "order": 1.0, "equality": 0.6, "divider": 5.0, "other": 0.5}
_LUTS_A_BIT_OF_GUARD = {"!": 0.0, "&": 0.3, "|": 0.3, "==": 0.25, "!=": 0.25}


@dataclass(frozen=True, slots=True)
class Estimate:
    mhz: float
    area: Area


def estimate(circuit: Circuit) -> Estimate:
    model = _Model(circuit)
    return Estimate(1000 / model.period_ns(), model.area())


class _Model:
    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self._live = self._reaching_results()
        self._fixed: set[s.Port] = set()
        self._arrival_ns: dict[s.Port, float] = {}
        self._bits: dict[s.Port, int] = {}
        for port in self._in_order():
            self._settle(port)

    def period_ns(self) -> float:
        parts = self._circuit.parts
        ends = (
            self._arrival_ns[port] + parts[port.cell].input_ns(port.name)
            for port in self._live
            if port.cell in parts and not parts[port.cell].definition.comb and port in self._circuit.drivers
        )
        return max(REGISTER_NS + 2 * LUT_NS, *ends, *(part.inner_ns for _, part in self._live_parts()), 0.0)

    def area(self) -> Area:
        luts = sum(map(self._steering_luts, self._live))
        operations = {x for port in self._live for guard in self._guards(port) for x in _operations(guard)}
        luts += sum(self._width(x) * _LUTS_A_BIT_OF_GUARD.get(x.operator, 0.7) for x in operations)
        flip_flops = dsps = block_rams = 0
        for name, part in self._live_parts():
            luts += self._own_luts(name, part)
            flip_flops += part.width * {"register": 1, "multiplier": 3, "divider": 4}.get(part.kind, 0)
            dsps += part.dsps
            block_rams += part.is_block_ram * math.ceil(part.words * part.width / BLOCK_RAM_BITS)
        return Area(round(luts), flip_flops, dsps, block_rams)

    def _wires(self, port: s.Port) -> list[s.Assignment]:
        return list(self._circuit.drivers.get(port, ()))

    def _before(self, port: s.Port) -> list[s.Port]:
        """The ports that this one follows within a cycle."""
        if port in self._circuit.drivers or (part := self._circuit.parts.get(port.cell)) is None:
            return [atom for atom in s.reads(self._wires(port)) if isinstance(atom, s.Port)]
        is_output = any(output.name == port.name for output in part.definition.outputs)
        return [s.Port(port.cell, name) for name in part.follows(port.name)] if is_output else []

    def _reaching_results(self) -> set[s.Port]:
        circuit = self._circuit
        pending = [port for port in circuit.drivers if not port.cell or port.cell in circuit.external]
        live: set[s.Port] = set()
        while pending:
            if (port := pending.pop()) not in live:
                live.add(port)
                pending += self._before(port)
                if (part := circuit.parts.get(port.cell)) and port not in circuit.drivers:
                    pending += [s.Port(port.cell, each.name) for each in part.definition.inputs]
        return live

    def _live_parts(self) -> Iterator[tuple[str, Part]]:
        used = {port.cell for port in self._live}
        return ((name, part) for name, part in self._circuit.parts.items() if name in used)

    def _in_order(self) -> list[s.Port]:
        """Shared cells can close a loop that no cycle ever takes. It is cut anywhere."""
        graph = {port: self._before(port) for port in sorted(self._live, key=str)}
        while True:
            try:
                return list(TopologicalSorter(graph).static_order())
            except CycleError as error:
                first, second = error.args[1][:2]
                graph[second] = [port for port in graph[second] if port != first]

    def _settle(self, port: s.Port) -> None:
        part, wires, before = self._circuit.parts.get(port.cell), self._wires(port), self._before(port)
        widths = (self._width(a.value) for a in wires)
        self._bits[port] = part.bits(port.name) if part else max(widths, default=1)
        computed = bool(wires or before) or (part is not None and part.kind == "wire")
        if computed and all(each in self._fixed for each in before):
            self._fixed.add(port)
            self._arrival_ns[port] = 0.0
        elif wires:
            self._arrival_ns[port] = self._selected_ns(port)
        elif part and any(output.name == port.name for output in part.definition.outputs):
            own_ns = part.output_ns(port.name, constant_right=s.Port(port.cell, "right") in self._fixed)
            self._arrival_ns[port] = max(map(self._guard_ns, before), default=0.0) + own_ns
        else:
            self._arrival_ns[port] = REGISTER_NS * (not port.cell)

    def _selected_ns(self, port: s.Port) -> float:
        values, guarded = _values(self._wires(port)), self._guards(port)
        latest = max(map(self._guard_ns, (*values, *guarded)), default=0.0)
        if self._bits[port] == 1:
            return latest + _PACKING * gate_ns(len(guarded) + sum(isinstance(v, s.Port) for v in values))
        return latest + max(select_ns(len(values)), _PACKING * LUT_NS * bool(guarded))

    def _guards(self, port: s.Port) -> list[s.Guard]:
        """Those that become logic: the only value of a datapath port is simply wired to it."""
        wires = self._wires(port)
        if port in self._circuit.datapath and len({a.value for a in wires}) == 1:
            return []
        values = _values(wires)
        return [a.guard for a in wires if a.guard is not None and a.value in values]

    def _guard_ns(self, guard: s.Guard) -> float:
        if not isinstance(guard, s.Operation):
            return self._arrival_ns.get(guard, 0.0) if isinstance(guard, s.Port) else 0.0
        if guard.operator in ("!", "&", "|"):
            terms = _terms(guard)
            return max(map(self._guard_ns, terms)) + _PACKING * gate_ns(len(terms))
        latest, bits = max(map(self._guard_ns, guard.operands)), self._width(guard)
        return latest + (carry_ns(bits) if guard.operator in _ORDERS and bits > 4 else gate_ns(max(bits, 2)))

    def _width(self, guard: s.Guard) -> int:
        if isinstance(guard, s.Operation):
            return max(map(self._width, guard.operands))
        if isinstance(guard, s.Port):
            return self._bits.get(guard, 1)
        return guard.width if isinstance(guard, s.Constant) else 1

    def _steering_luts(self, port: s.Port) -> float:
        """A LUT chooses between two values of a bit."""
        varying = [v for v in _values(self._wires(port)) if isinstance(v, s.Port) and v not in self._fixed]
        return self._bits[port] * len(varying) * 0.5 if self._guards(port) else 0.0

    def _own_luts(self, name: str, part: Part) -> float:
        if part.kind == "memory":
            banks = math.ceil(part.words / 16)
            stored = (
                0 if part.is_block_ram or part.words == 1 else 6 * part.lut_rams + (banks - 1) * part.width
            )
            return stored + part.width * (name in self._circuit.external)
        if part.kind == "shift":
            return 0 if s.Port(name, "right") in self._fixed else part.width * math.log2(part.width)
        if part.kind == "multiplier":
            return (part.dsps - 1) * part.width / 2
        return part.width * _LUTS_A_BIT.get(part.kind, 0)


def _values(wires: list[s.Assignment]) -> set[s.Atom]:
    """Zero is what a port has when no guard holds, so it needs no input."""
    return {a.value for a in wires if not (isinstance(a.value, s.Constant) and a.value.value == 0)}


def _terms(guard: s.Guard) -> list[s.Guard]:
    if isinstance(guard, s.Operation) and guard.operator in ("!", "&", "|"):
        return [term for operand in guard.operands for term in _terms(operand)]
    return [guard]


def _operations(guard: s.Guard) -> Iterator[s.Operation]:
    if isinstance(guard, s.Operation):
        yield guard
        for operand in guard.operands:
            yield from _operations(operand)
