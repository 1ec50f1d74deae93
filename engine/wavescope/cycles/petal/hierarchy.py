"""The structure of a Calyx design, as the names in its trace reveal it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from wavescope.cycles.petal.sidecars import ControlNode, Sidecars
from wavescope.cycles.records import Frame
from wavescope.cycles.waveforms.signals import Scope, Variable

_PROBE = re.compile(r"(.+)___(.+)_(group|se|cell|primitive|contprimitive|contcell)_probe\d*")
_COPY = re.compile(r"(?<=.)UG\d*$")
_REGISTER = re.compile(r"(fsm|pd)\d*")
_GENERATED = re.compile(r"(fsm|pd|signal_reg|comb_reg|cond|cond_stored|sig_reg)\d*")
_CONTROL_GROUP = re.compile(r"(tdcc|par)\d*")


@dataclass(frozen=True, slots=True)
class Register:
    """A state register, or the bit that says that a par's arm has finished."""

    name: str
    is_state: bool
    write_en: int
    data: int | None


@dataclass(slots=True, eq=False)
class Instance:
    """A component instance. Numbers are nets; a probe has several where a port is written more than once."""

    path: str
    component: str
    ports: dict[str, int]
    probed: bool = False
    groups: dict[str, list[int]] = field(default_factory=dict)
    calls: dict[str, dict[tuple[str, str], list[int]]] = field(default_factory=dict)  # group: (kind, callee)
    go_holes: dict[str, int] = field(default_factory=dict)  # of every group that reached the Verilog
    done_holes: dict[str, int] = field(default_factory=dict)
    registers: dict[str, Register] = field(default_factory=dict)
    primitives: dict[str, int] = field(default_factory=dict)  # the go or write_en port of each
    children: dict[str, "Instance"] = field(default_factory=dict)
    hidden_probes: int = 0

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def frame(self, kind: str, label: str, name: str, line: int | None = None, cell: str = "") -> Frame:
        return Frame("calls", kind, label, None, name, self.path, self.component, cell, line)

    def placed_groups(self, sidecars: Sidecars) -> dict[str, ControlNode]:
        """The generated control groups whose statement in the source is known."""
        return {group: node for group in self.go_holes if (node := sidecars.node_of(self.component, group))}

    def walk(self) -> Iterator["Instance"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


def group_name(enable: str) -> str:
    """Each use of a group `g` is a copy of it: `gUG`, `gUG0`, `gUG1`."""
    return _COPY.sub("", enable)


def is_control_group(name: str) -> bool:
    return _CONTROL_GROUP.fullmatch(name) is not None


def find_design(variables: Sequence[Variable], sidecars: Sidecars) -> Instance | None:
    """The entry instance, or None if this is not a Calyx trace."""
    scopes = _Scopes(variables)
    entries = [
        scope
        for scope, names in scopes.names.items()
        if {"clk", "go"} <= names.keys()
        and (scopes.is_component(scope) or scopes.wraps(scope, sidecars.entry))
    ]
    if not entries:
        return None
    scope = min(entries, key=len)
    return scopes.instance(scope, scope[-1] if scope else "main", sidecars.entry or "", sidecars)


def watched_nets(entry: Instance) -> set[int]:
    probed = any(instance.probed for instance in entry.walk())
    nets = {entry.ports[port] for port in ("reset",) if port in entry.ports}
    for instance in entry.walk():
        nets |= {instance.ports[port] for port in ("go", "done") if port in instance.ports}
        nets.update(*instance.groups.values())
        for calls in instance.calls.values():
            nets.update(*calls.values())
        for name, net in instance.go_holes.items():
            if not probed or is_control_group(name) or name.startswith("early_reset_"):
                nets.add(net)
        for register in instance.registers.values():
            nets |= {register.write_en} if register.data is None else {register.write_en, register.data}
        if not probed:
            nets |= {*instance.done_holes.values(), *instance.primitives.values()}
    return nets


class _Scopes:
    def __init__(self, variables: Sequence[Variable]) -> None:
        self.names: dict[Scope, dict[str, int]] = {}
        self.children: dict[Scope, list[str]] = defaultdict(list)
        for variable in variables:
            self._scope(variable.scope)
            if variable.kind == "bits":
                self.names[variable.scope].setdefault(variable.name.removesuffix("[0]"), variable.net)

    def _scope(self, scope: Scope) -> None:
        if scope not in self.names:
            self.names[scope] = {}
            if scope:
                self._scope(scope[:-1])
                self.children[scope[:-1]].append(scope[-1])

    def ports(self, scope: Scope, port: str) -> dict[str, int]:
        """One port of every cell. It has a name in the owner's scope and one in the cell's."""
        suffix = f"_{port}"
        outside = {n.removesuffix(suffix): net for n, net in self.names[scope].items() if n.endswith(suffix)}
        inside = {cell: self.names[*scope, cell].get(port) for cell in self.children[scope]}
        return {cell: net for cell, net in inside.items() if net is not None} | outside

    def is_component(self, scope: Scope) -> bool:
        wires = self.ports(scope, "out")
        inputs = self.ports(scope, "in")
        return any(
            _PROBE.fullmatch(wire)
            or (wire.endswith("_go") and wire in inputs and f"{wire[:-3]}_done" in wires)
            for wire in wires
        )

    def wraps(self, scope: Scope, entry: str | None) -> bool:
        """An entry component with no groups of its own: it is static, or its wires start its instances."""
        return scope[-1:] == (entry or "main",) and self.has_cells(scope)

    def has_cells(self, scope: Scope) -> bool:
        """Calyx, unlike its hand-written primitives, gives each cell's every port a wire."""
        names = self.names[scope]
        return any(f"{cell}_clk" in names and f"{cell}_reset" in names for cell in self.children[scope])

    def instance(self, scope: Scope, path: str, component: str, sidecars: Sidecars) -> Instance:
        ports = {p: net for p, net in self.names[scope].items() if p in ("clk", "reset", "go", "done")}
        instance = Instance(path, component, ports)
        wires = self.ports(scope, "out")
        _add_probes(instance, wires)
        for wire, net in wires.items():
            if wire.endswith("_go") and (done := wires.get(f"{wire[:-3]}_done")) is not None:
                instance.go_holes[wire[:-3]], instance.done_holes[wire[:-3]] = net, done
        for cell in self.children[scope]:
            listed = sidecars.components.get((instance.component, cell))
            if listed or self.is_component((*scope, cell)) or self.has_cells((*scope, cell)):
                instance.children[cell] = self.instance(
                    (*scope, cell), f"{path}.{cell}", listed or "", sidecars
                )
        self._add_cells(instance, scope)
        return instance

    def _add_cells(self, instance: Instance, scope: Scope) -> None:
        data = self.ports(scope, "in")
        starts = self.ports(scope, "go") | self.ports(scope, "write_en") | self.ports(scope, "content_en")
        for cell, net in starts.items():
            if _REGISTER.fullmatch(cell):
                instance.registers[cell] = Register(cell, cell.startswith("fsm"), net, data.get(cell))
            elif (*scope, cell) in self.names and not (
                cell in instance.children or _GENERATED.fullmatch(cell)
            ):
                instance.primitives[cell] = net


def _add_probes(instance: Instance, wires: dict[str, int]) -> None:
    probes = [(probe, net) for wire, net in wires.items() if (probe := _PROBE.fullmatch(wire))]
    for probe, net in probes:
        instance.probed = True
        instance.component = probe[2]
        if probe[3] == "group":
            instance.groups.setdefault(probe[1], []).append(net)
    for probe, net in probes:
        if probe[3] not in ("se", "cell", "primitive"):
            continue
        # A name can hold three underscores itself, so cut where the rest is a known group.
        cuts = [cut.start() for cut in re.finditer("(?=___)", probe[1])]
        cut = next((cut for cut in cuts if probe[1][cut + 3 :] in instance.groups), None)
        if cut is None:
            instance.hidden_probes += 1
        else:
            calls = instance.calls.setdefault(probe[1][cut + 3 :], {})
            calls.setdefault((probe[3], probe[1][:cut]), []).append(net)
