"""The SM count of a GPU that the timings do not name, from where their latency steps."""

import numpy as np
from scipy.optimize import nnls

from wavescope.tuning.model.fitting import MIN_SIZES
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.model.waves import terms
from wavescope.tuning.shapes.geometry import Floats
from wavescope.tuning.shapes.gpus import known_gpus

CURVES = 12
SHAPES = 300
LARGEST = 320


def infer_sm_count(observed: Observations) -> int:
    """The count whose waves explain the most timed configs best; 0 where there are too few sizes."""
    if len(set(observed.size_ids)) < MIN_SIZES:
        return 0
    shapes = observed.shapes
    group = shapes.specialization * 3 + shapes.alignment_class
    observed = observed.take(group == np.bincount(group).argmax())
    timed = ~np.isnan(observed.latency_us) & ~observed.vendor
    grid, loops = observed.shapes.launches(observed.configs)
    # Steps show where there are few waves, so the configs with the smallest grids tell the most.
    often = np.flatnonzero((timed.sum(axis=0) >= timed.sum(axis=0).max() / 2) & timed.any(axis=0))
    curves = []
    for config in sorted(often, key=lambda c: np.median(grid[:, c]))[:CURVES]:
        rows = np.flatnonzero(timed[:, config])
        rows = rows[np.argsort(grid[rows, config], kind="stable")][:SHAPES]
        curves.append(
            (
                grid[rows, config],
                loops[rows, config],
                observed.shapes.elements[rows],
                observed.latency_us[rows, config],
            )
        )
    real = sorted({gpu.sm_count for gpu in known_gpus()}, key=lambda count: abs(count - 108))
    errors = {
        count: sum(_error(*curve, count) for curve in curves) for count in {*real, *range(2, LARGEST, 2)}
    }
    best, known = min(errors, key=errors.__getitem__), min(real, key=errors.__getitem__)
    # Half the true count fits as well as the true one, by claiming two blocks an SM.
    best = max(count for count in errors if count % best == 0 and errors[count] <= 1.2 * errors[best])
    # Among 160 counts one fits a little better by chance, so a known GPU's is preferred.
    return best if errors[best] < 0.8 * errors[known] else known


def _error(grid: Floats, loops: Floats, elements: Floats, latency_us: Floats, sm_count: int) -> float:
    design = terms(grid, loops, elements, sm_count) / latency_us[:, None]
    design /= np.linalg.norm(design, axis=0) + 1e-300
    return float(nnls(design, np.ones(len(design)), maxiter=2000)[1] ** 2)
