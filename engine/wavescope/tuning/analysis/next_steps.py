"""What to measure next, so that thin timings can be fitted and a fit reaches further."""

from typing import Any

import numpy as np

from wavescope.tuning.model.observations import Observations
from wavescope.tuning.shapes.geometry import Floats
from wavescope.tuning.shapes.mapping import MAX_SIZE, KernelMapping

# About a hundred timings: one sitting.
SHAPES = 8
CONFIGS = 12


def measure_next(observed: Observations) -> dict[str, list[dict[str, Any]]]:
    """The shapes that lie farthest from all timed ones, and the configs that deserve timing on them."""
    timed = observed.usable_us
    ran = np.isfinite(timed).any(axis=1)
    if not ran.any():
        return {"shapes": [], "configs": []}
    nearness = (timed[ran].min(axis=1, keepdims=True) / timed[ran]).max(axis=0)
    wins = np.bincount(timed[ran].argmin(axis=1), minlength=len(nearness))
    order = np.lexsort((-nearness, -wins))[:CONFIGS]
    shapes = observed.shapes.take(ran)
    specialization = shapes.specializations[int(np.bincount(shapes.specialization).argmax())]
    gaps = _gaps(np.log2(shapes.sizes), shapes.mapping)
    return {
        "shapes": [
            dict(zip(shapes.mapping.dims, map(int, at), strict=True), **specialization) for at in gaps
        ],
        "configs": [dict(observed.configs[int(i)]) for i in order if nearness[i] > 0],
    }


def _gaps(known: Floats, mapping: KernelMapping) -> list[Any]:
    """Farthest-first among timed shapes with one size scaled, which keeps each proposal plausible."""
    varies = known.min(axis=0) < known.max(axis=0)
    # A model fixes its head and expert counts; only where nothing varies is every required size moved.
    fixed = np.isin(mapping.dims, (*mapping.shape_defaults, "heads", "experts"))
    movable = np.flatnonzero(varies & ~fixed if len(known) > 2 and (varies & ~fixed).any() else ~fixed)
    seeds = known[:: max(len(known) // 40, 1)]
    steps = np.eye(len(fixed))[movable][:, None] * np.array([-4, -3, -2, -1, 1])[:, None]
    options = (seeds[:, None, None] + steps).reshape(-1, len(fixed))
    options = np.log2(np.round(2 ** options[(options >= 0).all(axis=1)]).clip(1, MAX_SIZE))
    distance = np.array([np.abs(known - option).sum(axis=1).min() for option in options])
    chosen: list[Any] = []
    while len(chosen) < SHAPES and len(options) and distance.max() > 0.5:
        chosen.append(options[distance.argmax()])
        distance = np.minimum(distance, np.abs(options - chosen[-1]).sum(axis=1))
    return sorted(np.round(2**place).tolist() for place in chosen)
