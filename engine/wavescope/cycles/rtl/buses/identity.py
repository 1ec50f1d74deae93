"""Which ports are views of one bus.

A simulator may or may not give a wire one net at every level, and may give unrelated constants one net. So
two channels are one if they behave alike in every cycle, and could be the same wire by their place.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from wavescope.cycles.rtl.buses.ports import Port
from wavescope.cycles.rtl.buses.protocol import Channel, Levels, Signals, Traffic, delayed
from wavescope.cycles.rtl.domains import Domain, Domains
from wavescope.cycles.rtl.history import Wire
from wavescope.cycles.rtl.names import encloses, words
from wavescope.cycles.spans import Ints
from wavescope.cycles.waveforms.signals import Scope

_BUNDLE_WORDS = {
    "axi",
    "axis",
    "axil",
    "apb",
    "ahb",
    "wb",
    "if",
    "intf",
    "bus",
    "in",
    "out",
    "io",
    "enq",
    "deq",
}
_SOURCE_WORDS = {
    "m",
    "mst",
    "master",
    "out",
    "output",
    "o",
    "deq",
    "dn",
    "down",
    "downstream",
    "egress",
    "wbm",
}
_SINK_WORDS = {"s", "slv", "slave", "in", "input", "i", "enq", "up", "upstream", "ingress", "wbs"}
_ROOT_PORTS = "$rootio"  # Verilator's copy of the top module's ports
_NEAREST = 64  # of the earlier buses that behave alike, as idle ones do by the thousand


@dataclass(eq=False)
class View:
    """One channel of one port. `first_offer` is a time, or None if it is idle throughout."""

    port: Port
    signals: Signals
    instance: Scope
    roles: tuple[str, str]
    response: bool
    behaviour: Hashable
    first_offer: int | None
    data: str | None
    net: "list[View]" = field(default_factory=list)  # all views of its channel

    @property
    def wires(self) -> tuple[Wire | None, ...]:
        return tuple(self.port.wires.get(role) for role in self.roles)

    @cached_property
    def says(self) -> int:
        """By its name: 1 if this instance makes the offers, -1 if it takes them, or 0."""
        port = self.port
        named = [
            word for word in words("_".join((*port.scope[len(self.instance) :], port.stem))) if word != "io"
        ]
        named = [word for word in named if not word.isdigit()]
        pins = [word for word in (*named[-1:], *named[:1]) if word in ("i", "o")]
        if pins and port.anchor not in port.protocol.forward:
            pins = ["o" if pins[0] == "i" else "i"]
        sides = [
            (word in _SOURCE_WORDS) - (word in _SINK_WORDS)
            for word in (*pins, *named[:1], *named[-1:], *named)
        ]
        return next(filter(None, sides), 0) * (-1 if self.response else 1)

    @cached_property
    def content(self) -> Hashable:
        """Its first words of data."""
        assert self.data
        [channel] = [each for each in read(self.port, self.signals).channels if each.roles == self.roles]
        cycles = np.flatnonzero(channel.moved & self.signals.domain.running)[:1000]
        return self.signals.values(self.data, cycles).tobytes()


@dataclass(frozen=True, slots=True, eq=False)
class Found:
    """A bus, by the port that shows most of it, and by the one that it is `named` after."""

    port: Port
    signals: Signals
    channels: Sequence[View]
    named: Port

    @property
    def idle_channels(self) -> list[View]:
        return [view for view in self.channels if view.first_offer is None]


def read(port: Port, signals: Signals) -> Traffic:
    return port.protocol.read(signals)


def find_buses(ports: Sequence[Port], domains: Domains, levels: Levels, parents: set[Scope]) -> list[Found]:
    """`parents` are the scopes that hold others."""
    ports = [port for port in ports if port.declared or not _is_floating(port, levels)]
    scopes = defaultdict(list)
    for port in ports:
        scopes[port.control].append(port.scope)
    known: dict[Hashable, Domain] = {}

    def look(port: Port) -> Found:
        key = port if port.declared or _is_tied(port, levels) else port.control
        if key not in known:
            near = [port.scope] if key is port else [port.scope, *scopes[port.control]]
            known[key] = _domain(port, near, domains)
        signals = Signals(port.wires, known[key], levels)
        views = [_view(port, signals, channel, parents) for channel in read(port, signals).channels]
        return Found(port, signals, views, port)

    seen = [look(port) for port in ports if not port.other]
    seen += _better_pairings([(look(port), look(port.other)) for port in ports if port.other], seen)
    seen = [found for found in seen if not found.port.is_lane or found.channels != found.idle_channels]
    seen.sort(key=lambda found: len(found.port.scope))
    alike = defaultdict(list)
    for view in (view for found in seen for view in found.channels):
        alike[view.behaviour].append(view)
    for views in alike.values():
        _join(views)
    return _distinct(seen)


def _is_tied(port: Port, levels: Levels) -> bool:
    """Such nets may be shared with any other port."""
    return all(levels.history.count(net) <= 2 for wire in port.control for net in wire.nets)


def _is_floating(port: Port, levels: Levels) -> bool:
    """As in a module that was compiled and never instantiated, which a simulator takes for another top."""
    return _is_tied(port, levels) and all(levels.history.read(wire).values.max() < 0 for wire in port.control)


def _domain(port: Port, scopes: Sequence[Scope], domains: Domains) -> Domain:
    name = "/".join(port.names[role] for role in port.protocol.needs[0][:2] if role in port.names)
    domain = domains.of(
        scopes, name or port.stem, list(dict.fromkeys([*port.control, *port.wires.values()]))[:4]
    )
    clock = domains.beat(port.clock) if port.clock else domain.clock
    return domains.domain(clock, domains.reset(*port.reset) if port.reset else domain.reset)


def _better_pairings(choices: Sequence[tuple[Found, Found]], certain: Sequence[Found]) -> list[Found]:
    """Designers pair `valid_in` with `ready_in`, or with `ready_out`, and keep to one way in a module.

    The right way is seen in other scopes too, and the wrong one seems to break rules.
    """
    elsewhere = {view.behaviour for found in certain for view in found.channels}
    doubts: dict[Scope, Ints] = defaultdict(lambda: np.zeros((2, 2), np.int64))
    for pair in choices:
        doubts[pair[0].port.scope] += [
            [each.channels[0].behaviour not in elsewhere, _faults(each)] for each in pair
        ]
    second = {scope: both[1].tolist() < both[0].tolist() for scope, both in doubts.items()}
    return [pair[second[pair[0].port.scope]] for pair in choices]


def _faults(found: Found) -> int:
    """Cycles in which an offer that was not taken has gone, or has changed."""
    signals = found.signals
    channel = read(found.port, signals).channels[0]
    if channel.offered is None:
        return 0
    held = np.flatnonzero(delayed(channel.stalled) & signals.domain.running)
    data = [signals.values(role, held) != signals.values(role, held - 1) for role in signals.payload[:1]]
    return int(np.any([~channel.offered[held], *data], axis=0).sum())


def _view(port: Port, signals: Signals, channel: Channel, parents: set[Scope]) -> View:
    offers = (channel.moved | channel.stalled) & signals.domain.running
    first = int(signals.domain.clock.edges[offers.argmax()]) if offers.any() else None
    masks = (mask for mask in (channel.moved, channel.stalled, channel.starved) if mask is not None)
    behaviour = signals.domain.clock, hash(tuple(np.packbits(mask).tobytes() for mask in masks))
    # A SystemVerilog interface or a struct is a scope of its own, inside the instance that has it.
    is_bundle = not port.stem and port.scope[1:] and port.scope not in parents and not port.declared
    instance = port.scope[:-1] if is_bundle and _BUNDLE_WORDS & {*words(port.scope[-1])} else port.scope
    instance = instance[:-1] if instance[-1:] == (_ROOT_PORTS,) else instance
    data = next((role for role in channel.data or () if role in signals), None)
    return View(port, signals, instance, channel.roles, channel.response, behaviour, first, data)


def _join(views: Sequence[View]) -> None:
    """Give each of these views, which behave alike, its `net`. First by shared nets, then by nearness."""
    by_wires: dict[Hashable, list[list[View]]] = defaultdict(list)
    for view in views:
        _add([view], by_wires[view.wires], shared=True)
    nets: list[list[View]] = []
    for net in (net for each in by_wires.values() for net in each):
        _add(net, nets, shared=False)
    for net in nets:
        for view in net:
            view.net = net


def _add(new: list[View], nets: list[list[View]], *, shared: bool) -> None:
    for net in sorted(nets[-_NEAREST:], key=lambda net: -_nearness(net, new)):
        idle = new[0].first_offer is None and not (shared and _is_driven(new[0]))
        if (not idle or _passed_down(net, new)) and _could_be_one(net, new):
            net += new
            return
    nets.append(new)


def _is_driven(view: View) -> bool:
    return not _is_tied(view.port, view.signals.levels)


def _passed_down(net: Sequence[View], new: Sequence[View]) -> bool:
    """An idle channel says nothing by its behaviour, but its port's other channels or its name may."""
    return any(
        a.port.scope != b.port.scope and (_same_port(a, b) or (a.port.stem == b.port.stem and _in_line(a, b)))
        for a in net
        for b in new
    )


def _same_port(a: View, b: View) -> bool:
    return a.roles == b.roles and a.port.control == b.port.control and _is_driven(a)


def _in_line(a: View, b: View) -> bool:
    return encloses(a.instance, b.instance) or encloses(b.instance, a.instance)


def _nearness(net: Sequence[View], new: Sequence[View]) -> int:
    def shared_steps(a: View, b: View) -> int:
        steps = zip((*a.port.scope, a.port.stem), (*b.port.scope, b.port.stem), strict=False)
        return 2 * sum(x == y for x, y in steps) + (a.port.stem == b.port.stem)

    return max(shared_steps(a, b) for a in net for b in new)


def _could_be_one(net: Sequence[View], new: Sequence[View]) -> bool:
    """Not if they carry other data, nor if they run in step to two sinks or from two sources."""
    a, b = (next((view for view in views if view.data), None) for views in (net, new))
    if a and b and a.data and b.data:
        ours, theirs = a.port.wires[a.data], b.port.wires[b.data]
        if ours != theirs and ours.width_bits == theirs.width_bits and a.content != b.content:
            return False
    both = [*net, *new]
    inner = innermost(both)
    sources, sinks = ({view.instance for view in inner if view.says == side} for side in (1, -1))
    if len(sources - sinks) > 1 or len(sinks - sources) > 1:
        return False
    return not any(
        x.port.scope == y.port.scope and x.wires != y.wires and x.says * y.says >= 0 and _siblings(x, y)
        for x in net
        for y in new
    )


def _siblings(a: View, b: View) -> bool:
    """As `valid[0]` and `valid[1]` are, where a register and the port that it drives are not."""
    plain = [[word for word in words(view.port.stem) if not word.isdigit()] for view in (a, b)]
    return not any(set(ours) > set(theirs) and set(ours) - set(theirs) <= {"reg", "int", "q", "r"}
                   for ours, theirs in (plain, plain[::-1]))  # fmt: skip


def innermost(views: Iterable[View]) -> list[View]:
    """Those in instances that hand the channel to no instance inside them."""
    views = list(views)
    outer = {view.instance[:depth] for view in views for depth in range(len(view.instance))}
    return [view for view in views if view.instance not in outer]


def _distinct(seen: Sequence[Found]) -> list[Found]:
    """The fullest port shows a bus, and the outermost names it. One that adds no channel is left out."""

    def order(found: Found) -> tuple[bool, int, bool, int, int]:
        port = found.port
        return not port.declared, -len(found.channels), _is_copy(port), port.protocol.rank, len(port.scope)

    taken = set[int]()
    buses = []
    for found in sorted(seen, key=order):
        telling = [view for view in found.channels if view not in found.idle_channels] or found.channels
        if found.port.declared or any(id(view.net) not in taken for view in telling):
            taken.update(id(view.net) for view in found.channels)
            same = [
                view.port for view in telling[0].net if len(found.channels) == 1 and not found.port.declared
            ]
            named = min([found.port, *same], key=lambda port: (_is_copy(port), len(port.scope)))
            buses.append(replace(found, named=named))
    return buses


def _is_copy(port: Port) -> bool:
    return port.is_lane or port.scope[-1:] in (("TOP",), (_ROOT_PORTS,))
