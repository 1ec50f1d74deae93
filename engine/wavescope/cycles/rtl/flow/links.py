"""The graph of instances. A link says, for each cycle of the timeline, which end waits on the other."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from wavescope.cycles.rtl.buses.measuring import Measurement
from wavescope.cycles.rtl.buses.protocol import delayed, latest
from wavescope.cycles.spans import Mask, any_of, bits_of

OUTSIDE = "(outside)"
_SAME_COUNT = 0.1  # two inputs of a join differ by no more than this share, and what their buffers hold
_BUFFERED = 4


@dataclass(frozen=True, slots=True)
class Node:
    """A test bench is at both ends of a design, but closes no loop. So it is a node for each bus."""

    instance: str
    side: str = ""


@dataclass(frozen=True, slots=True, eq=False)
class Link:
    """Cycle `k` is bit `k`. The source waits when it is `stalled`, and the sink when it is `starved`."""

    bus: str
    source: Node
    sink: Node
    moved: int
    stalled: int
    starved: int
    awaited: int = 0  # stalled for an answer, and not for room
    response: bool = field(default=False, kw_only=True)


def links_of(bus: Measurement, source: str, sink: str) -> list[Link]:
    """A call has none: to wait for a block that one has started is the way to use it."""

    def bits(*masks: Mask) -> Iterator[int]:
        return (bits_of(bus.domain.on_timeline(mask & bus.domain.counted)) for mask in masks)

    ends = Node(source), Node(sink)
    refused = bus.either([channel.stalled for channel in bus.channels if not channel.response])
    if bus.port.protocol.kind == "call":
        return []
    if bus.port.protocol.kind == "stream":
        return [Link(bus.name, *ends, *bits(bus.moving, refused, _starved(bus, refused)))]
    held = bus.either([channel.stalled for channel in bus.channels if channel.response])
    moving = bus.either([bus.moving, *(channel.moved for channel in bus.channels if channel.response)])
    waiting = (refused | bus.unanswered & ~_owes_data(bus)) & ~moving & ~held
    masks = moving, waiting, ~(moving | waiting | held), waiting & ~refused
    [holding] = bits(held & ~moving)
    back = [Link(bus.name, *ends[::-1], 0, holding, 0, response=True)] if holding else []
    return [Link(bus.name, *ends, *bits(*masks)), *back]


def _starved(bus: Measurement, stalled: Mask) -> Mask:
    """Some sinks raise ready only when they see valid, so a wait shows in how they take the next offer."""
    if (starved := bus.either([bus.channels[0].starved])).any():
        return starved
    offered = bus.moving | stalled
    if not (bus.moving & ~delayed(stalled)).any():  # it takes none at once, however long it has waited
        return ~offered
    next_offer = len(offered) - 1 - latest(offered[::-1])[::-1]
    still_busy: Mask = np.append(stalled, False).take(next_offer)
    return ~offered & ~still_busy


def _owes_data(bus: Measurement) -> Mask:
    """The cycles in which an AXI manager has given a write's address, and not yet all its data."""
    writes = [each for each in bus.channels if each.data is not None and not each.response]
    asked = [each.asked for each in bus.requests if each.kind == "write"]
    if not asked or not writes or writes[0].last is None:
        return bus.either([])
    running = bus.domain.running
    steps = (asked[0] & running).astype(np.int8) - (writes[0].moved & writes[0].last & running)
    return np.cumsum(steps, dtype=np.int32) > 0


class Graph:
    def __init__(self, links: Sequence[Link]) -> None:
        instances = {node.instance for link in links for node in (link.source, link.sink)}
        outermost = min(instances, key=len, default=OUTSIDE)
        is_around = all(f"{each}.".startswith(f"{outermost}.") for each in instances)
        bench = outermost if is_around else OUTSIDE

        def apart(node: Node, link: Link) -> Node:
            return replace(node, side=link.bus) if node.instance == bench else node

        # An instance's own bookkeeping, or a bus that is only wired through, links no two.
        links = [link for link in links if link.source != link.sink]
        self.links = [
            replace(each, source=apart(each.source, each), sink=apart(each.sink, each)) for each in links
        ]
        self.inputs: dict[Node, list[Link]] = defaultdict(list)
        self.outputs: dict[Node, list[Link]] = defaultdict(list)
        for link in self.links:
            self.inputs[link.sink].append(link)
            self.outputs[link.source].append(link)
        self.nodes = list(dict.fromkeys(node for link in self.links for node in (link.source, link.sink)))

    def partners(self, link: Link) -> list[Link]:
        """The other inputs that its sink seems to need before it can take this one, as a join does."""
        others = (other for other in self.inputs[link.sink] if other is not link and not other.response)
        return [other for other in others if not link.response and _are_joined(link, other)]

    def lacks_partner(self, node: Node) -> int:
        """The cycles in which it waits for one of the inputs that it needs together."""
        return any_of(other.starved for link in self.inputs[node] for other in self.partners(link))

    def upstream(self, link: Link) -> set[Node]:
        found, pending = {link.sink}, [link.source]
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += [each.source for each in self.inputs[node] if not each.response]
        return found - {link.sink}

    def is_source(self, node: Node) -> bool:
        return all(link.response for link in self.inputs[node])


def _are_joined(link: Link, other: Link) -> bool:
    """They pass as many items, or the one never moves while the other is lacking."""
    ours, theirs = link.moved.bit_count(), other.moved.bit_count()
    if link.moved & other.moved and not link.moved & other.starved:
        return True
    return abs(ours - theirs) <= _SAME_COUNT * max(ours, theirs) + _BUFFERED * bool(theirs)
