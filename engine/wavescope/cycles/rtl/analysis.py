"""From the recorded signals of a trace to its findings and the marks on its timeline."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from wavescope.cycles.records import Frame
from wavescope.cycles.rtl.buses.ends import FIFO_WORDS, find_ends
from wavescope.cycles.rtl.buses.identity import Found, find_buses
from wavescope.cycles.rtl.buses.measuring import Measurement
from wavescope.cycles.rtl.buses.ports import Port, find_ports
from wavescope.cycles.rtl.buses.protocol import Levels
from wavescope.cycles.rtl.domains import Domains
from wavescope.cycles.rtl.flow.answer import conclude
from wavescope.cycles.rtl.flow.links import OUTSIDE, Link, links_of
from wavescope.cycles.rtl.flow.occupancy import Side, add_occupancy
from wavescope.cycles.rtl.history import History, Wire
from wavescope.cycles.rtl.names import words
from wavescope.cycles.rtl.results import Findings
from wavescope.cycles.rtl.state_machines import (
    constant_values,
    find_state_registers,
    is_constant,
    possible_constants,
    read_states,
)
from wavescope.cycles.spans import bits_of
from wavescope.cycles.waveforms.clocks import CLOCK_NAME
from wavescope.cycles.waveforms.signals import Scope, Variable

MAX_MARK_SPANS = 12_000_000  # each is a stored row
_LISTED = 3  # names in a note


class Analysis:
    """Made from the declarations, to say which `nets` to record. Then `run` it once."""

    def __init__(self, variables: Sequence[Variable], declared: Sequence[Port]) -> None:
        self._registers = find_state_registers(variables)
        self._constants = possible_constants(variables, {each.variable.scope for each in self._registers})
        anchors = {port.wires[port.anchor] for port in declared}
        found = [port for port in find_ports(variables) if not _is_overruled(port, declared, anchors)]
        self._ports = [*declared, *found]
        self._parents = {scope[:-1] for scope in {variable.scope for variable in variables}}
        self._clocked = {variable.scope for variable in variables if CLOCK_NAME.search(variable.name)}
        self.findings = Findings()
        self.marks: list[Frame] = []
        self.notes: list[str] = []
        self._spans = 0

    @property
    def nets(self) -> list[int]:
        nets = [net for register in self._registers for net in register.wire.nets]
        nets += [constant.net for each in self._constants.values() for constant in each]
        for port in self._ports:
            nets += port.nets + [each.net for each in (port.clock, port.reset and port.reset[0]) if each]
        return nets

    def run(self, history: History, domains: Domains, texts: Mapping[int, str]) -> None:
        buses = find_buses(self._ports, domains, Levels(history), self._parents)
        cycles = len(domains.timeline.edges) - domains.timeline.first
        conclude(self._measure(buses), cycles, self.findings)
        for register in self._registers:
            if not is_constant(changes := history.read(register.wire)):
                scope = register.variable.scope
                domain = domains.of([scope], register.variable.name, [register.wire])
                constants = constant_values(self._constants.get(scope, ()), history)
                self._mark(read_states(register, changes, domain, (texts, constants), self.findings))
        if guessed := [f"{name} on {clock}" for name, clock in domains.guessed.items()]:
            self.notes.append(
                f"Too few changes show the clock, so we sample {_listed(guessed)}. See --clock."
            )
        if self._spans > MAX_MARK_SPANS:
            self.notes.append(
                "Some buses and states are counted but have no lanes, as they would be too long."
            )

    def _measure(self, buses: Sequence[Found]) -> list[Link]:
        links: list[Link] = []
        sides: dict[tuple[str, str | None], tuple[list[Side], list[Side]]] = defaultdict(lambda: ([], []))
        for name, found, ends in zip(_names(buses), buses, find_ends(buses, self._clocked), strict=True):
            source, sink = map(_instance, ends)
            bus = Measurement(name, found, self.findings)
            bus.measure(source, sink)
            self._mark(bus.frames())
            if source and sink:
                links += links_of(bus, source, sink)
            if found.port.protocol.kind == "stream":
                side = Side(bus.domain, bits_of(bus.channels[0].moved & bus.domain.running))
                for instance, end in ((sink, 0), (source, 1)):
                    if instance and instance != OUTSIDE:
                        sides[instance, None][end].append(side)
                if fifo_side := found.port.protocol.fifo_side:
                    sides[found.port.name, "by its ports"][fifo_side == "read"].append(side)
        self._fifos(sides)
        if loose := [
            bus.name for bus in self.findings.buses if bus.transfers and not (bus.source and bus.sink)
        ]:
            self.notes.append(
                f"The trace does not show which way data goes on {_listed(loose)}, so the search for a "
                "bottleneck leaves that out. Give source and sink with --bus."
            )
        return links

    def _fifos(self, sides: Mapping[tuple[str, str | None], tuple[list[Side], list[Side]]]) -> None:
        """An instance with one input and one output; or two sides of one name, with no instance."""
        done = set[tuple[int, int]]()
        for (name, by_ports), (inputs, outputs) in sorted(sides.items(), key=lambda item: bool(item[0][1])):
            if len(inputs) == len(outputs) == 1 and (key := (id(inputs[0]), id(outputs[0]))) not in done:
                named = bool(by_ports or FIFO_WORDS & set(words(name.rpartition(".")[2])))
                before = len(self.findings.histograms)
                add_occupancy(name, inputs[0], outputs[0], self.findings, named_fifo=named)
                if len(self.findings.histograms) > before:
                    done.add(key)

    def _mark(self, frames: Iterable[Frame]) -> None:
        if self._spans <= MAX_MARK_SPANS:
            frames = list(frames)
            self._spans += sum(len(frame.active) for frame in frames)
            self.marks += frames if self._spans <= MAX_MARK_SPANS else []


def _is_overruled(port: Port, declared: Sequence[Port], anchors: set[Wire]) -> bool:
    """A declaration replaces what was found for the same signal, unless that is another view of the same."""
    return port.wires[port.anchor] in anchors and all(port.control != each.control for each in declared)


def _instance(scope: Scope | None) -> str | None:
    return None if scope is None else ".".join(scope) or OUTSIDE


def _names(buses: Sequence[Found]) -> list[str]:
    """Where two would be the same, each ends in the signal by which it was found."""
    uses = Counter(bus.named.name for bus in buses)
    names: list[str] = []
    for port in (bus.named for bus in buses):
        name = port.name if uses[port.name] == 1 else ".".join((*port.scope, port.names[port.anchor]))
        names.append(f"{name} ({len(names) + 1})" if name in names else name)
    return names


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_LISTED]) + f" and {len(names) - _LISTED:,} more" * (len(names) > _LISTED)
