"""How good the picks are on shapes that the fit has not seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from wavescope.tuning.errors import TooThinError
from wavescope.tuning.fitting import fit_observations
from wavescope.tuning.geometry import Flags, Floats, Ints
from wavescope.tuning.observations import Observations
from wavescope.tuning.residuals import MAX_CENTRES

HELD_OUT_SHARE = 0.3
MIN_SIZES = 6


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
    observed: Observations, sm_count: int, seed: int, max_centres: int = MAX_CENTRES
) -> Holdout | None:
    """Fit on 70% of the sizes, and pick for the rest among the configs timed there."""
    observed = observed.take(np.isfinite(observed.usable_us).any(axis=1))
    if len(set(observed.size_ids)) < MIN_SIZES:
        return None
    training = split_by_size(observed, seed)
    train, test = observed.take(training), observed.take(~training)
    try:
        predicted = fit_observations(train, sm_count, max_centres).predict(test.shapes)
    except TooThinError:
        return None
    timed, rows = test.usable_us, np.arange(len(test.shapes))
    picked, best = best_among_timed(predicted, timed), timed.argmin(axis=1)
    single = best_among_timed(np.broadcast_to(single_config_cost(train.usable_us), timed.shape), timed)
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
    return np.where(np.isfinite(timed_us), cost, np.inf).argmin(axis=1)


def single_config_cost(timed_us: Floats) -> Floats:
    """Each config's mean log slowdown where it ran. One that was seldom on offer ranks last."""
    ran = np.isfinite(timed_us)
    slowdown = np.where(ran, np.log(np.where(ran, timed_us, 1) / timed_us.min(axis=1, keepdims=True)), 0)
    count = ran.sum(axis=0)
    cost: Floats = (slowdown.sum(axis=0) + 1) / (count + 1) + 100 * (count < count.max() / 2)
    return cost
