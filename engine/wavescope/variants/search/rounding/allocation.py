"""The fastest precisions within a budget of error at each sample: a multiple-choice knapsack."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

from wavescope.variants.search.pareto import Floats

_GAP = 0.01  # of the cost: less than the timings' noise
_MAX_SOLVE_S = 2.0
_VARIANCE_PRICE = 1e-3  # of a whole budget, so that error is not spent for nothing


@dataclass(frozen=True)
class Item:
    """One layer of the model at one precision."""

    layer: tuple[int, int]  # a site, and a place among its layers
    time: Floats  # at each sample, over its fastest precision's, as a share of the whole model's
    variance: float  # that it adds to the model's output
    weight: Hashable  # items that read one packed weight pay for it once
    size_bytes: int


def allocate(
    items: Sequence[Item], budgets: Floats, room_bytes: float, byte_price: float, single: bool = False
) -> NDArray[np.bool_] | None:
    """[sample, item]: which are taken, one for each layer. None if nothing fits the budgets and the room.

    It minimises the mean time, plus `byte_price` for each byte. A `single` choice serves every sample.
    """
    times = np.array([item.time for item in items]).T
    if single:
        times, budgets = times.mean(axis=0, keepdims=True), budgets.min(keepdims=True)
    samples = len(times)
    shares = np.minimum(np.array([item.variance for item in items]) / np.maximum(budgets, 1e-30)[:, None], 2)
    layers, weights = _members([item.layer for item in items]), _members([item.weight for item in items])
    uses = _members([(item.layer, item.weight) for item in items])
    sizes = np.array(list({item.weight: item.size_bytes for item in items}.values()), dtype=float)
    unit = max(sizes.sum(), 1)
    each = sparse.eye_array(samples)
    # The variables are each sample's items, and then whether each weight is kept.
    rows = sparse.block_array(
        [
            [sparse.kron(each, layers), None],
            [sparse.block_diag(list(shares[:, None])), None],
            [sparse.kron(each, uses), -sparse.vstack([(uses @ weights.T).sign()] * samples)],
            [None, sizes[None] / unit],
        ]
    )
    chosen_once, used = np.ones(samples * layers.shape[0]), np.zeros(samples * uses.shape[0])
    upper = np.concatenate([chosen_once, np.ones(samples), used, [room_bytes / unit]])
    lower = np.concatenate([chosen_once, np.full(len(upper) - len(chosen_once), -np.inf)])
    costs = np.concatenate([(times + _VARIANCE_PRICE * shares).ravel() / samples, byte_price * sizes])
    # A fixed variable adds the model's least time, so that the gap is a share of the whole.
    found = optimize.milp(
        np.append(costs, 1.0),
        constraints=optimize.LinearConstraint(
            sparse.hstack([rows, sparse.coo_array((len(upper), 1))]), lower, upper
        ),
        integrality=np.ones(len(costs) + 1, int),
        bounds=optimize.Bounds(np.append(np.zeros(len(costs)), 1), 1),
        options={"mip_rel_gap": _GAP, "time_limit": _MAX_SOLVE_S},
    )
    if found.x is None:
        return None
    taken = found.x[: times.size].reshape(times.shape) > 0.5
    return np.broadcast_to(taken, (len(items[0].time), len(items)))


def _members(keys: Sequence[Hashable]) -> sparse.csr_array:
    """[distinct key, item], with the keys in the order of their first items."""
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return sparse.csr_array((np.ones(len(keys)), ([numbers[key] for key in keys], range(len(keys)))))
