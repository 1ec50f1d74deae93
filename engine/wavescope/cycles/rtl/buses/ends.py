"""The instances at the two ends of a bus.

A VCD gives no port's direction, so the signs are weighed: the port's name, a `reg` that drives it, the
instance's name, and which of the instance's ports has traffic first.
"""

from collections import defaultdict
from collections.abc import Sequence

from wavescope.cycles.rtl.buses.identity import Found, View, innermost
from wavescope.cycles.rtl.names import encloses, words
from wavescope.cycles.waveforms.signals import Scope

Ends = tuple[Scope | None, Scope | None]

FIFO_WORDS = {"fifo", "queue", "buffer", "buf", "afifo", "sfifo"}
_SOURCES = {
    "source",
    "src",
    "producer",
    "prod",
    "gen",
    "generator",
    "master",
    "mst",
    "manager",
    "cpu",
    "driver",
}
_SINKS = {"sink", "snk", "dst", "consumer", "cons", "slave", "slv", "subordinate", "ram", "mem", "memory"}
_BY_NAME, _BY_FIFO, _BY_REGISTER, _BY_INSTANCE, _BY_ORDER = 8, 4, 3, 2, 2


def find_ends(buses: Sequence[Found], clocked: set[Scope]) -> list[Ends]:
    """Each bus's source and sink. `()` is whatever is outside the trace. `clocked` scopes have a clock."""
    nets = [_telling(bus) for bus in buses]
    inner = [innermost(net) for net in nets]
    ports: dict[Scope, list[View]] = defaultdict(list)
    for views in inner:
        for view in {view.instance: view for view in views}.values():
            ports[view.instance].append(view)
    found = []
    for bus, net, views in zip(buses, nets, inner, strict=True):
        scores: dict[Scope, list[int]] = defaultdict(list)
        for view in views:
            scores[view.instance].append(_score(view, ports[view.instance]))
        through = {v.instance for v in views if v.says > 0} & {v.instance for v in views if v.says < 0}
        sides = {instance: max(each, key=abs) for instance, each in scores.items() if instance not in through}
        source, sink = _ends(sides) if sides else (None, None)
        if (source is None) != (sink is None) or not sides:
            other = _outside(source or sink or min(through, default=()), net, clocked)
            source, sink = other if source is None else source, other if sink is None else sink
        found.append((bus.port.ends[0] or source, bus.port.ends[1] or sink))
    return found


def _telling(bus: Found) -> list[View]:
    """The views of its first request channel that has traffic."""
    requests = [view for view in bus.channels if not view.response]
    view = next((view for view in requests if view.first_offer is not None), requests[0])
    # Such a bus can pass through a generic queue, one channel at a time, on its way to its real end.
    return [each for each in view.net if len(bus.channels) == 1 or each.port.protocol.kind == "memory"]


def _ends(sides: dict[Scope, int]) -> Ends:
    source, sink = max(sides, key=sides.__getitem__), min(sides, key=sides.__getitem__)
    if sides[source] == sides[sink] and (len(sides) > 1 or not sides[source]):
        return None, None
    if source != sink:
        return source, sink
    return (source, None) if sides[source] > 0 else (None, sink)


def _outside(instance: Scope, net: Sequence[View], clocked: set[Scope]) -> Scope:
    """The other end of a bus that only one instance has: the first scope that does not pass it further up.

    A scope with no clock is a generate block, or a wrapper that can hold nothing back.
    """
    while not _is_top(instance := instance[:-1]):
        higher = any(encloses(view.instance, instance) and view.instance != ("TOP",) for view in net)
        if instance in clocked and not higher and not any(v.says for v in net if v.instance == instance):
            break
    return () if instance == ("TOP",) else instance


def _is_top(instance: Scope) -> bool:
    """Verilator puts a scope of its own above the design's."""
    return len(instance) <= 1 + (instance[:1] == ("TOP",))


def _score(view: View, ports: Sequence[View]) -> int:
    """Above 0 if the instance seems to be the source."""
    named = set(words(view.instance[-1])) if view.instance else set()
    protocol = view.port.protocol
    score = _BY_NAME * view.says * (protocol.kind != "call")
    if _is_top(view.instance) and not protocol.fifo_side and (protocol.kind != "stream" or len(ports) != 2):
        return score  # a bench drives both ends, so only a name can tell
    score += _BY_REGISTER * (view.port.registered and not _is_top(view.instance))
    score += _BY_INSTANCE * (bool(named & _SOURCES) - bool(named & _SINKS))
    if protocol.kind == "call":
        return score - _BY_INSTANCE
    if protocol.fifo_side:
        sides = {port.port.protocol.fifo_side for port in ports if port.port.stem == view.port.stem}
        user = 1 if protocol.fifo_side == "write" else -1
        if len(sides) > 1 and (named & FIFO_WORDS or view.port.stem == "if"):
            return -user * _BY_NAME * 2
        score += _BY_FIFO * user * (len(sides) == 1)
    firsts = [
        port.first_offer
        for port in ports
        if port.first_offer is not None and port.port.protocol.kind != "call"
    ]
    if view.first_offer is not None and min(firsts) < max(firsts):
        return score + _BY_ORDER * ((view.first_offer == max(firsts)) - (view.first_offer == min(firsts)))
    # A lone port inside a bench is more often a subordinate's.
    return score - (protocol.kind == "memory")
