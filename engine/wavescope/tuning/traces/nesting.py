"""Which span of a thread encloses a moment, and which encloses another span."""

import numpy as np

from wavescope.tuning.shapes.geometry import Floats, Ints
from wavescope.tuning.traces.recording import Spans

NONE = -1
_ROUNDING_US = 0.002  # a start and a duration are each rounded to a nanosecond


class Nesting:
    """Results are indices into the spans as given, or `NONE`."""

    def __init__(self, spans: Spans) -> None:
        order = np.lexsort((-spans["time"], spans["start"], spans["place"]))
        self._start, self._place = spans["start"][order], spans["place"][order]
        # NONE indexes one more span, which encloses everything and so ends every climb.
        self._end = np.append(self._start + spans["time"][order], np.inf)
        self._order = np.append(order, NONE)
        self._parent = np.arange(-1, len(order) - 1)
        self._parent[np.flatnonzero(np.diff(self._place)) + 1] = NONE
        self._climb(self._parent, self._end[:-1] - _ROUNDING_US)

    def _climb(self, found: Ints, until: Floats) -> None:
        """Move each of `found` outwards, until it lasts as long as asked."""
        short = np.flatnonzero(self._end[found] < until)
        while len(short):
            found[short] = self._parent[found[short]]
            short = short[self._end[found[short]] < until[short]]

    def parents(self) -> Ints:
        result = np.empty_like(self._parent)
        result[self._order[:-1]] = self._order[self._parent]
        return result

    def innermost(self, spans: Spans) -> Ints:
        """Around the middle of each of `spans`, whose ends may tie with a neighbour's."""
        moments = spans["start"] + spans["time"] / 2
        found = np.full(len(spans), NONE, np.intp)
        for place in np.unique(spans["place"]):
            first, last = np.searchsorted(self._place, [place, place + 1])
            here = spans["place"] == place
            begun = np.searchsorted(self._start[first:last], moments[here], side="right")
            found[here] = np.where(begun > 0, first + begun - 1, NONE)
        self._climb(found, moments)
        return self._order[found]


def look_up(keys: Ints, wanted: Ints) -> Ints:
    """Where each of `wanted` is in `keys`; `NONE` unless it is there exactly once. Below 0 is no id."""
    order = np.append(np.argsort(keys, kind="stable"), NONE)
    ordered = keys[order[:-1]]
    first, last = (np.searchsorted(ordered, wanted, side) for side in ("left", "right"))
    return np.where((last - first == 1) & (wanted >= 0), order[first], NONE)


def take(values: Ints, indices: Ints) -> Ints:
    """`values[indices]`, in which `NONE` stays `NONE`."""
    return np.append(values, NONE)[indices]
