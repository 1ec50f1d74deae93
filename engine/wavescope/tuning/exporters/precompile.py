"""The few configs worth compiling ahead of time."""

from dataclasses import dataclass

import numpy as np

from wavescope.tuning.exporters.regions import MAX_REGRET
from wavescope.tuning.model.model import Model
from wavescope.tuning.model.representative import representative_shapes

SAMPLES = 1500
LEAST_GAIN = 1e-4


@dataclass(frozen=True, slots=True)
class Shortlist:
    configs: list[int]
    """Indices into the model's configs, the most useful first."""
    shares: list[float]
    """After each config: predicted best latency over that of the best so far, as a geometric mean."""


def shortlist(model: Model, specialization: int, limit: int) -> Shortlist:
    """Greedily add the config that brings the picks closest to those from all configs."""
    batch = representative_shapes(model, specialization, SAMPLES)
    cost = model.rank(batch, vendor=False)[1]
    used = np.flatnonzero(np.isfinite(cost).any(axis=0))
    best = cost.min(axis=1, keepdims=True)
    regret = np.log(model.predict(batch, model.configs_at(used)) / best)
    # A config runs at sizes where it was not on offer, but its prediction there is not to be trusted.
    regret = np.where(
        np.isfinite(cost[:, used]), np.log(cost[:, used] / best), np.maximum(regret, MAX_REGRET)
    )
    result, lost = Shortlist([], []), np.full(len(batch), np.inf)
    while len(result.configs) < limit:
        outcome = np.minimum(regret, lost[:, None])
        choice = int(outcome.mean(axis=0).argmin())
        if lost.mean() - outcome[:, choice].mean() < LEAST_GAIN:
            break
        lost = outcome[:, choice]
        result.configs.append(int(used[choice]))
        result.shares.append(float(np.exp(-lost.mean())))
    return result
