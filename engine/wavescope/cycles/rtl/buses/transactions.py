"""Match each response with the oldest open request of its id."""

from dataclasses import dataclass

import numpy as np

from wavescope.cycles.rtl.buses.protocol import Requests, Signals
from wavescope.cycles.spans import Ints, Mask


@dataclass(frozen=True, slots=True)
class Matched:
    """For each request, in order. One that is not `answered` ends at a reset, or with the trace."""

    asked: Ints
    ended: Ints
    answered: Mask
    ids: Ints | None

    def where(self, keep: Mask) -> "Matched":
        ids = None if self.ids is None else self.ids[keep]
        return Matched(self.asked[keep], self.ended[keep], self.answered[keep], ids)

    def outstanding(self, cycles: int) -> Ints:
        """In each cycle: accepted before it, and not answered before it."""
        steps = np.zeros(cycles + 2, np.int32)
        steps[self.asked + 1] = 1
        np.subtract.at(steps, self.ended + 1, np.int32(1))
        return np.cumsum(steps[:cycles], dtype=np.int32)


def match(requests: Requests, signals: Signals) -> Matched:
    running = signals.domain.running if requests.open is None else signals.domain.running & requests.open
    asked, answers = np.flatnonzero(requests.asked & running), np.flatnonzero(requests.answered & running)
    cycles = np.concatenate([asked, answers])
    has_ids = all(role in signals for role in requests.ids)
    ids = np.zeros(len(cycles), np.int64)
    if has_ids:
        ids = np.concatenate(
            [signals.values(requests.ids[0], asked), signals.values(requests.ids[1], answers)]
        )
    resets = np.append(np.flatnonzero(running[:-1] & ~running[1:]), len(running) - 1)
    epochs = np.searchsorted(resets, cycles)
    ended, answered = resets.take(epochs[: len(asked)]), np.zeros(len(asked), np.bool_)
    request, response = _pairs(cycles, ids, epochs, len(asked))
    ended[request], answered[request] = cycles.take(response), True
    return Matched(asked, ended, answered, ids[: len(asked)] if has_ids else None)


def _pairs(cycles: Ints, ids: Ints, epochs: Ints, requests: int) -> tuple[Ints, Ints]:
    """The first `requests` events are requests. Returns the places of those answered, and of the answers."""
    order = np.argsort(cycles, kind="stable")
    order = order.take(np.argsort(ids.take(order), kind="stable"))
    asks = order < requests
    new = np.append(True, (np.diff(ids.take(order)) != 0) | (np.diff(epochs.take(order)) != 0))[: len(order)]
    group, firsts = np.cumsum(new) - 1, np.flatnonzero(new)
    steps = np.where(asks, 1, -1)
    balance = np.cumsum(steps)
    balance -= (balance - steps).take(firsts).take(group)
    # A response that takes its id's balance to a new low answers a request from before the trace.
    apart = group * (len(order) + 1)
    lowest = np.minimum.accumulate(np.minimum(balance, 0) - apart) + apart
    answers = np.flatnonzero(~asks & (lowest == np.where(new, 0, np.roll(lowest, 1))))
    groups = group.take(answers)
    turn = np.arange(len(answers)) - np.searchsorted(groups, groups)
    return order[asks].take(np.searchsorted(group[asks], groups) + turn), order.take(answers)
