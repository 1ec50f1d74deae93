"""Who waits on whom at the end of a trace, if that has lasted too long to be an ordinary stall."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wavescope.cycles.rtl.flow.links import Graph, Link, Node
from wavescope.cycles.rtl.results import Wait
from wavescope.cycles.spans import Spans

_HANG_CYCLES = 16  # at least
_LONGER = 4  # times the longest stall that did end


@dataclass(frozen=True, slots=True)
class Hang:
    """`waits` are a chain that ends at the culprit, or goes round in a circle, and then all the others."""

    waits: Sequence[Wait]
    chain_length: int
    culprit: str
    circular: bool


def find_hang(graph: Graph) -> Hang | None:
    ends = {link: (link.moved | link.stalled | link.starved).bit_length() for link in graph.links}
    lasting = {link: _since(link.stalled, ends[link]) for link in graph.links}
    if not any(ends[link] - since >= _HANG_CYCLES for link, since in lasting.items()):
        return None
    ended = (Spans.from_bits(link.stalled & (1 << since) - 1).lengths for link, since in lasting.items())
    enough = max(_HANG_CYCLES, _LONGER * max(int(lengths.max(initial=0)) for lengths in ended))
    stuck = {link: since for link, since in lasting.items() if ends[link] - since >= enough}
    # A lane that waits while a rival for the same sink streams through it is served late, not hung.
    stuck = {
        link: since
        for link, since in stuck.items()
        if not _is_served(graph, link, max(ends.values()) - enough // 2)
    }
    if not stuck:
        return None
    waits = list(_waits(graph, stuck))
    chain = [waits[0]]
    passed = {chain[0][0]}
    while (node := chain[-1][1]) not in passed and (onward := [each for each in waits if each[0] == node]):
        passed.add(node)
        chain.append(onward[0])
    others = [wait for *_, wait in waits if all(wait is not each[2] for each in chain)]
    return Hang([wait for *_, wait in chain] + others, len(chain), node.instance, node in passed)


def _since(bits: int, end: int) -> int:
    """Where the run of ones that reaches `end` starts."""
    return (~bits & (1 << end) - 1).bit_length()


def _is_served(graph: Graph, link: Link, recently: int) -> bool:
    return any(other.moved >> recently for other in graph.inputs[link.sink])


def _waits(graph: Graph, stuck: dict[Link, int]) -> Iterator[tuple[Node, Node, Wait]]:
    """Stalls, the furthest upstream first; then the inputs for which stuck instances starve."""
    sinks = {link.sink for link in stuck}
    for link in sorted(stuck, key=lambda link: (link.source in sinks, stuck[link])):
        what = "an answer" if link.awaited >> stuck[link] else "room"
        yield (
            link.source,
            link.sink,
            Wait(link.source.instance, link.sink.instance, link.bus, what, stuck[link]),
        )
    pending = list(dict.fromkeys(link.sink for link in stuck))
    for node in pending:
        if any(link in stuck for link in graph.outputs[node]):
            continue
        waiting = [link for link in graph.inputs[node] if link in stuck]
        for link in graph.inputs[node]:
            since = (link.moved | link.stalled).bit_length()
            needed = not waiting or not link.moved or any(link in graph.partners(each) for each in waiting)
            if needed and link not in stuck and not link.response and link.starved >> since:
                yield node, link.source, Wait(node.instance, link.source.instance, link.bus, "data", since)
                pending += [link.source] * (link.source not in pending)
