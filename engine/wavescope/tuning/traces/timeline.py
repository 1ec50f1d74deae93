"""How a GPU's wall time divides into compute, communication, copies and gaps."""

import numpy as np

from wavescope.tuning.shapes.geometry import Floats, Ints
from wavescope.tuning.traces.recording import Spans
from wavescope.tuning.traces.summary import CATEGORIES, Timeline


def timeline(work: Spans, category: Ints) -> tuple[Timeline, Floats]:
    """Also the gap before each piece of work. `category` indexes `CATEGORIES`."""
    # The profiler gives work whose time it lost a start of 0.
    timed = np.flatnonzero((work["time"] > 0) | (work["start"] != 0))
    order = timed[np.argsort(work["start"][timed], kind="stable")]
    gap_before = np.zeros(len(work))
    if not len(order):
        return Timeline(), gap_before
    start = work["start"][order] - work["start"][order[0]]
    end, category = start + work["time"][order], category[order]
    gap_before[order[1:]] = np.maximum(start[1:] - np.maximum.accumulate(end)[:-1], 0)
    busy = [_covered(start[category <= last], end[category <= last]) for last in range(len(CATEGORIES))]
    return Timeline(*np.diff([0, *busy, end.max()]).clip(0).round(3).tolist()), gap_before


def _covered(start: Floats, end: Floats) -> float:
    """The length of the union of intervals that are sorted by start."""
    reached = np.append(0, np.maximum.accumulate(end)[:-1])
    return float(np.maximum(end - np.maximum(start, reached), 0).sum())
