"""The stage whose inputs wait while its outputs starve.

Backpressure stalls everything upstream of a slow stage, so the most stalled bus is a poor guide. The slow
stage is the one that keeps others waiting and itself waits least, for input or for room.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from operator import and_

import numpy as np
from numpy.typing import NDArray

from wavescope.cycles.rtl.flow.links import Graph, Node
from wavescope.cycles.rtl.results import Phase, Stage
from wavescope.cycles.spans import Ints, any_of

Shares = NDArray[np.float64]

_MAX_BINS = 64
_BIN_CYCLES, _BIN_TRANSFERS = 32, 8  # a bin has at least these, or chance decides it
_HOLDS_BACK = 0.05  # a stage keeps others waiting for this much more of the time than it waits itself
_NOTICED = 0.01  # the least waiting on a stage for it to be considered
_MOVE_COST, _MOVE_SHARE = 0.75, 1 / 40  # the bins' worth of evidence that a move needs: at least, and of all
_FILLING = 0.1  # of the run, at its start and at its end
_MOSTLY = 0.2  # the share of the traffic for which a stage must be the bottleneck to be the run's


@dataclass(frozen=True, slots=True)
class Verdict:
    """`limit` is the source that sets the pace, where no stage does."""

    bottleneck: str | None
    phases: Sequence[Phase]
    stages: Sequence[Stage]
    during: Stage | None = None  # the bottleneck, over its own phases
    limit: Stage | None = None


def find_bottleneck(graph: Graph, end_cycle: int) -> Verdict:
    """Over the cycles from the first traffic up to the last, or up to `end_cycle`."""
    traffic = any_of(link.moved | link.stalled for link in graph.links) & (1 << end_cycle) - 1
    if not traffic:
        return Verdict(None, [], [])
    first, end = (traffic & -traffic).bit_length() - 1, traffic.bit_length()
    live = any_of(link.moved | link.stalled | link.starved for link in graph.links) & (1 << end) - (
        1 << first
    )
    most = max(link.moved.bit_count() for link in graph.links)
    width = max((end - first) // _MAX_BINS, _BIN_CYCLES, _BIN_TRANSFERS * (end - first) // max(most, 1))
    bounds = np.linspace(first // 8, -(-end // 8), max((end - first) // width, 1) + 1).astype(int)  # in bytes

    def binned(bits: int) -> Ints:
        packed = np.frombuffer((bits & live).to_bytes(int(bounds[-1]), "little"), np.uint8)
        return np.add.reduceat(np.bitwise_count(packed), bounds[:-1], dtype=np.int64)

    waited_on = _waited_on(graph)
    counts = np.array([[*map(binned, _waits(graph, node, waited_on[node], live))] for node in graph.nodes])
    cycles = binned(live) * (binned(traffic) > 0)
    counts *= cycles > 0
    choice = _choices(counts / np.maximum(cycles, 1), cycles > 0)
    names = [node.instance for node in graph.nodes]

    def stage(place: int, bins: NDArray[np.bool_]) -> Stage:
        return Stage(names[place], *(counts[place][:, bins].sum(axis=1) / cycles[bins].sum()).tolist())

    stages = [stage(place, cycles > 0) for place in range(len(names))]
    phases = _phases([*names, None], choice, (8 * bounds).clip(first, end).tolist())
    held = np.bincount(choice, cycles, len(names) + 1)
    if held[best := int(held[:-1].argmax())] >= _MOSTLY * held.sum():
        return Verdict(names[best], phases, stages, stage(best, choice == best))
    sources = [
        each for node, each in zip(graph.nodes, stages, strict=True) if _is_slow_source(graph, node, live)
    ]
    return Verdict(None, phases, stages, limit=max(sources, key=lambda each: each.busy, default=None))


def _is_slow_source(graph: Graph, node: Node, live: int) -> bool:
    starving = any(
        (link.starved & live).bit_count() > live.bit_count() / 4 for link in graph.outputs[node] if link.moved
    )
    return starving and graph.is_source(node)


def _waited_on(graph: Graph) -> dict[Node, int]:
    """When others wait on each node: at its own inputs, or at a join that it fails to supply."""
    waited = {node: any_of(link.stalled for link in graph.inputs[node]) for node in graph.nodes}
    for link in (link for link in graph.links if link.stalled):
        for other in graph.partners(link):
            # A join's quicker input always waits a little. That matters only if it backs up to a source.
            behind = graph.upstream(link)
            backed_up = any_of(
                each.stalled for node in behind if graph.is_source(node) for each in graph.outputs[node]
            )
            # What feeds both inputs is late for both, so it is no cause of the one waiting for the other.
            for node in graph.upstream(other) - behind:
                waited[node] |= link.stalled & other.starved & backed_up
    return waited


def _waits(graph: Graph, node: Node, waited_on: int, live: int) -> tuple[int, int, int, int]:
    """The fields of `Stage`, as sets of cycles."""
    inputs = [link for link in graph.inputs[node] if not link.response and link.moved | link.stalled]
    starved = reduce(and_, (link.starved for link in inputs)) if inputs else 0
    starved |= graph.lacks_partner(node) & ~any_of(link.moved for link in inputs)
    # A manager that leaves a response waiting is not blocked by the requests that pile up behind it.
    held = {link.bus: link.stalled for link in graph.inputs[node] if link.response}
    blocked = any_of(link.stalled & ~held.get(link.bus, 0) for link in graph.outputs[node])
    holding = any_of(held.values())
    return waited_on, starved & ~holding, blocked, live & ~(starved & ~holding | blocked)


def _choices(shares: Shares, active: NDArray[np.bool_]) -> Ints:
    """For each bin the place of its bottleneck among the nodes, or one past the last for none.

    The best path through the bins' scores, where each change of mind has a cost.
    """
    waited_on, starved, blocked, busy = shares.transpose(1, 0, 2)
    excess = waited_on - np.maximum(starved, blocked)
    any_holds = (excess >= _HOLDS_BACK).any(axis=0)
    # Among stages that are equally busy, the one that holds others back most.
    scores = np.vstack([(busy + excess / 100) * (waited_on >= _NOTICED) * any_holds, ~any_holds]) * active
    cost = max(_MOVE_COST, _MOVE_SHARE * active.sum())
    totals, came_from = np.zeros(len(scores)), []
    for column in scores.T:
        stays = totals >= totals.max() - cost
        came_from.append(np.where(stays, np.arange(len(totals)), totals.argmax()))
        totals = np.maximum(totals, totals.max() - cost) + column
    path = [int(totals.argmax())]
    for step in came_from[:0:-1]:
        path.append(int(step[path[-1]]))
    choice = np.array(path[::-1])
    # A pipeline holds nothing back while it fills or drains, which is no move.
    held = np.flatnonzero(choice < len(scores) - 1)
    if len(held) and held[0] < _FILLING * len(choice):
        choice[: held[0]] = choice[held[0]]
    if len(held) and held[-1] >= (1 - _FILLING) * len(choice):
        choice[held[-1] :] = choice[held[-1]]
    return choice


def _phases(names: Sequence[str | None], choice: Ints, bounds: Sequence[int]) -> list[Phase]:
    runs = [
        (name, list(bins))
        for name, bins in groupby(range(len(choice)), lambda each: names[int(choice[each])])
    ]
    return [Phase(bounds[bins[0]], bounds[bins[-1] + 1], name) for name, bins in runs]
