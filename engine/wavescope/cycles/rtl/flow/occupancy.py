"""How full a FIFO is: what has gone in, less what has come out, since the last reset."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from wavescope.cycles.rtl.buses.distributions import histogram, over_time
from wavescope.cycles.rtl.domains import Domain
from wavescope.cycles.rtl.results import Findings
from wavescope.cycles.spans import Ints, mask_of

_HELD_SHARE = 0.1  # of all that went in. An instance that keeps more filters or packs, and is no FIFO


@dataclass(frozen=True, slots=True)
class Side:
    domain: Domain
    moved: int  # a bit for each cycle of the domain, from before the window too

    def total(self, on: Domain) -> Ints:
        """Up to the end of each cycle of another domain."""
        totals = np.cumsum(mask_of(self.moved << 1, len(self.domain.running) + 1), dtype=np.int32)
        if on.clock is self.domain.clock:
            return totals[1:]
        return totals.take(np.searchsorted(self.domain.clock.edges, on.clock.edges, "right"))


def add_occupancy(name: str, into: Side, out_of: Side, findings: Findings, *, named_fifo: bool) -> None:
    """An instance that is not called a FIFO is one if it holds several items, and gives out what it takes."""
    domain = into.domain
    held = into.total(domain) - out_of.total(domain)
    resets = np.flatnonzero(np.diff(domain.running, prepend=False) & domain.running)
    bounds = np.append(resets, len(held)).tolist()
    for start, end in reversed(list(pairwise(bounds))):
        held[start:end] -= held[start - 1] if start else 0
    held *= domain.running
    most = int(held.max(initial=0))
    behaves = 2 <= most <= _HELD_SHARE * into.moved.bit_count()
    if held.min(initial=0) >= 0 and most and (named_fifo or behaves):
        findings.histograms += histogram(name, "occupancy", held[domain.counted])
        findings.series += over_time(name, "occupancy", held, domain, peaks=True)
