"""How good the picks are on shapes that the fit has not seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from wavescope.tuning.errors import TooThinError
from wavescope.tuning.model.fitting import fit_observations
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.model.residuals import MAX_INDUCING_POINTS, config_covariance
from wavescope.tuning.shapes.geometry import Flags, Floats, Ints

HELD_OUT_SHARE = 0.3
MIN_SIZES = 6  # leaves four to fit and two to test
SINGLES_TRIED = 128  # the most often timed, since each try visits every timing


@dataclass(frozen=True, slots=True)
class Holdout:
    picks: pd.DataFrame
    """Rows of `tuning_holdout`."""
    error: float
    """Median relative error over every held-out timing."""


def split_by_size(observed: Observations, seed: int) -> Flags:
    """True for training shapes. Shapes that share their sizes stay together, or the test would leak."""
    ids = observed.size_ids
    order = np.random.default_rng(seed).permutation(ids.max() + 1)
    return np.isin(ids, order[: int((1 - HELD_OUT_SHARE) * len(order))])


def hold_out(
    observed: Observations, sm_count: int, seed: int, max_points: int = MAX_INDUCING_POINTS
) -> Holdout | None:
    """Fit on 70% of the sizes, and pick for the rest among the configs timed there."""
    observed = observed.take(observed.ran.any(axis=1))
    if len(set(observed.size_ids)) < MIN_SIZES:
        return None
    training = split_by_size(observed, seed)
    train, test = observed.take(training), observed.take(~training)
    try:
        model = fit_observations(train, sm_count, max_points)
    except TooThinError:
        return None
    predicted = model.predict(test.shapes, wanted=~np.isnan(test.latency_us))
    timed = test.usable_us
    rows = np.arange(len(timed))
    picked, best = best_among_timed(predicted, timed), timed.argmin(axis=1)
    single = best_among_timed(single_config_cost(train), timed)
    names = np.array(test.config_keys, dtype=object)
    picks = {
        "shape": test.shape_keys,
        "candidates": np.isfinite(timed).sum(axis=1),
        "picked": names[picked],
        "best": names[best],
        "picked_us": timed[rows, picked],
        "best_us": timed[rows, best],
        "predicted_us": predicted[rows, picked],
        "single_us": timed[rows, single],
    }
    return Holdout(pd.DataFrame(picks), float(np.nanmedian(np.abs(predicted / test.latency_us - 1))))


def best_among_timed(cost: Floats, timed_us: Floats) -> Ints:
    best: Ints = np.where(np.isfinite(timed_us), cost, np.inf).argmin(axis=1)
    return best


def single_config_cost(observed: Observations) -> Floats:
    """Each config's distance from the one that is best overall.

    Where that one did not run, the config most like it stands in, as when an autotuner clamps its tile.
    """
    timed = observed.usable_us[observed.ran.any(axis=1)]
    often = np.argsort(-np.isfinite(timed).sum(axis=0), kind="stable")[:SINGLES_TRIED]
    distances = -config_covariance([observed.configs[index] for index in often], observed.configs)
    rows = np.arange(len(timed))
    totals = [np.log(timed[rows, best_among_timed(distance, timed)]).sum() for distance in distances]
    nearest: Floats = distances[np.argmin(totals)]
    return nearest
