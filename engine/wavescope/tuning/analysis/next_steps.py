"""What to measure next, so that thin timings can be fitted and a fit reaches further."""

from typing import Any

import numpy as np

from wavescope.tuning.model.observations import Observations
from wavescope.tuning.shapes.mapping import COUNTS, MAX_SIZE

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
    dims = shapes.mapping.dims
    return {
        "shapes": [
            {
                **dict(zip(dims, map(int, sizes), strict=True)),
                **{k: v for k, v in specialization.items() if k != COUNTS},
            }
            for sizes in _gaps(
                np.log2(shapes.sizes), [d in shapes.mapping.shape_defaults for d in dims], dims
            )
        ],
        "configs": [dict(observed.configs[int(i)]) for i in order if nearness[i] > 0],
    }


def _gaps(known: Any, optional: list[bool], dims: tuple[str, ...]) -> list[Any]:
    """Farthest-first among timed shapes with one size scaled, which keeps each proposal plausible."""
    varies = known.min(axis=0) < known.max(axis=0)
    # A model fixes its head and expert counts; only where nothing varies is every required size moved.
    fixed = np.array(optional) | np.isin(dims, ("heads", "experts"))
    movable = np.flatnonzero(varies & ~fixed if len(known) > 2 and (varies & ~fixed).any() else ~fixed)
    seeds = known[:: max(len(known) // 40, 1)]
    steps = np.eye(len(dims))[movable][:, None] * np.array([-4, -3, -2, -1, 1])[:, None]
    options = (seeds[:, None, None] + steps).reshape(-1, len(dims))
    options = np.log2(np.round(2 ** options[(options >= 0).all(axis=1)]).clip(1, MAX_SIZE))
    distance = np.array([np.abs(known - option).sum(axis=1).min() for option in options])
    chosen: list[Any] = []
    while len(chosen) < SHAPES and len(options) and distance.max() > 0.5:
        chosen.append(options[distance.argmax()])
        distance = np.minimum(distance, np.abs(options - chosen[-1]).sum(axis=1))
    return sorted(np.round(2**place).tolist() for place in chosen)
