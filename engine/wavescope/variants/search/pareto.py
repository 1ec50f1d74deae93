"""Dominance and hypervolume. Every objective is minimised."""

import moocore
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# As multiples of the original's. A variant past these adds no volume.
_WORST_LATENCY, _WORST_MEMORY = 2.0, 6.0
_EXACT_UP_TO = 6  # objectives; the exact volume takes time exponential in their number
_MONTE_CARLO_SAMPLES = 4096  # the volume only draws the search's progress, so a few percent will do


def undominated(points: Floats) -> NDArray[np.bool_]:
    """Which points no other beats in one objective while matching it in all. Of equal points, the first."""
    return np.asarray(moocore.is_nondominated(points), dtype=bool) if len(points) else np.zeros(0, bool)


def hypervolume(points: Floats, reference: Floats) -> float:
    if points.shape[1] <= _EXACT_UP_TO:
        return float(moocore.hypervolume(points, ref=reference))
    return float(moocore.hv_approx(points, ref=reference, nsamples=_MONTE_CARLO_SAMPLES))


def relative_hypervolume(points: Floats, original: Floats) -> float:
    """The volume that points of (latencies..., weight bytes) dominate, as a multiple of the original's."""
    reference = np.array([_WORST_LATENCY] * (len(original) - 1) + [_WORST_MEMORY])
    return hypervolume(points / original, reference) / hypervolume(np.ones((1, len(original))), reference)
