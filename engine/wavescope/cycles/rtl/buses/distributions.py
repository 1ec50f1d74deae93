"""Measures of a bus or a FIFO as a histogram, and against time."""

import numpy as np

from wavescope.cycles.rtl.domains import Domain
from wavescope.cycles.rtl.results import Bar, Point
from wavescope.cycles.spans import Ints, Mask

_POINTS = 100
_FEWEST_CYCLES = 8  # in a point; a rate over fewer is all peaks
_MAX_BARS = 500


def histogram(subject: str, measure: str, values: Ints) -> list[Bar]:
    """With too many distinct values, each is rounded down to its six leading bits."""
    counts = np.bincount(values)
    present = np.flatnonzero(counts)
    counts = counts[present]
    if len(present) > _MAX_BARS:
        dropped = np.maximum(np.frexp(present)[1] - 6, 0)
        present, firsts = np.unique(present >> dropped << dropped, return_index=True)
        counts = np.add.reduceat(counts, firsts)
    return [Bar(subject, measure, *bar) for bar in zip(present.tolist(), counts.tolist(), strict=True)]


def over_time(
    subject: str, measure: str, values: Ints | Mask, domain: Domain, *, scale: float = 1, peaks: bool = False
) -> list[Point]:
    """`values` has one for each cycle of the domain."""
    first, cycles = domain.clock.first, len(values)
    if first >= cycles:
        return []
    starts = np.arange(first, cycles, max(-(-(cycles - first) // _POINTS), 1 if peaks else _FEWEST_CYCLES))
    bounds = np.append(starts, cycles)
    means = (np.add.reduceat(values, starts, dtype=np.int64) / np.diff(bounds) * scale).tolist()
    highest = np.maximum.reduceat(values, starts).astype(float).tolist() if peaks else [None] * len(starts)
    places = domain.to_timeline(bounds).tolist()
    return [
        Point(subject, measure, *point) for point in zip(places, places[1:], means, highest, strict=False)
    ]
