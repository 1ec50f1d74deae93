"""The SM count of a GPU that the timings do not name, from where their latency steps."""

import numpy as np
from scipy.optimize import nnls

from wavescope.tuning.model.fitting import MIN_SIZES
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.model.waves import ALIGNMENT_CLASSES, terms
from wavescope.tuning.shapes.geometry import Floats
from wavescope.tuning.shapes.gpus import known_gpus

# Every count is tried on this many configs, at this many shapes each.
CURVES = 12
SHAPES = 300
LARGEST = 320  # past the MI300X's 304
COMMONEST = 108  # an A100's, which wins a tie
DIVISOR_SLACK = 1.2
"""Half the true count fits as well as the true one, by claiming two blocks an SM."""
UNKNOWN_GAIN = 0.8
"""Among 160 counts one fits a little better by chance, so a known GPU's is preferred."""


def infer_sm_count(observed: Observations) -> int:
    """The count whose waves explain the most timed configs best; 0 where there are too few sizes."""
    if len(set(observed.size_ids)) < MIN_SIZES:
        return 0
    shapes = observed.shapes
    group = shapes.specialization * ALIGNMENT_CLASSES + shapes.alignment_class
    observed = observed.take(group == np.bincount(group).argmax())
    timed = ~np.isnan(observed.latency_us) & ~observed.vendor
    grid, loops = observed.shapes.launches(observed.configs)
    # Steps show where there are few waves, so the configs with the smallest grids tell the most.
    often = np.flatnonzero((timed.sum(axis=0) >= timed.sum(axis=0).max() / 2) & timed.any(axis=0))
    curves = []
    for config in sorted(often, key=lambda c: np.median(grid[:, c]))[:CURVES]:
        rows = np.flatnonzero(timed[:, config])
        rows = rows[np.argsort(grid[rows, config], kind="stable")][:SHAPES]
        cell = rows, config
        curves.append((grid[cell], loops[cell], observed.shapes.elements[rows], observed.latency_us[cell]))
    real = sorted({gpu.sm_count for gpu in known_gpus()}, key=lambda count: abs(count - COMMONEST))
    counts = {*real, *range(2, LARGEST, 2)}
    errors = {count: sum(_error(*curve, count) for curve in curves) for count in counts}
    best, known = min(errors, key=errors.__getitem__), min(real, key=errors.__getitem__)
    best = max(
        count for count in errors if count % best == 0 and errors[count] <= DIVISOR_SLACK * errors[best]
    )
    return best if errors[best] < UNKNOWN_GAIN * errors[known] else known


def _error(grid: Floats, loops: Floats, elements: Floats, latency_us: Floats, sm_count: int) -> float:
    design = terms(grid, loops, elements, sm_count) / latency_us[:, None]
    design /= np.linalg.norm(design, axis=0) + 1e-300
    return float(nnls(design, np.ones(len(design)), maxiter=2000)[1] ** 2)
