"""The fastest precisions within a budget of error at each sample: a multiple-choice knapsack."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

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
    items: Sequence[Item],
    budgets: Floats,
    room_bytes: float,
    byte_price: float,
    single: bool = False,
    settled: NDArray[np.bool_] | None = None,
) -> NDArray[np.bool_] | None:
    """[sample, item]: which are taken, one for each layer. None if nothing fits the budgets and the room.

    It minimises the mean time, plus `byte_price` for each byte. A `single` choice serves every sample.
    Items marked in `settled`, which is shaped like the result, are taken whatever their sample's budget.
    """
    times = np.array([item.time for item in items]).T
    if single:
        times, budgets = times.mean(axis=0, keepdims=True), budgets.min(keepdims=True)
    shares = np.minimum(np.array([item.variance for item in items]) / np.maximum(budgets, 1e-30)[:, None], 2)
    forced = np.zeros(times.shape, bool) if settled is None else settled[: len(times)]
    shares[forced.any(axis=1)] = 0
    sizes = np.array(list({item.weight: item.size_bytes for item in items}.values()), dtype=float)
    # The variables: each sample's items, whether each weight is kept, and a 1 that stands for the model's
    # least time, so that the solver's gap is a share of the whole.
    costs = np.concatenate([(times + _VARIANCE_PRICE * shares).ravel() / len(times), byte_price * sizes, [1]])
    found = optimize.milp(
        costs,
        constraints=_constraints(items, shares, sizes, room_bytes),
        integrality=np.ones(len(costs), int),
        bounds=optimize.Bounds(np.concatenate([forced.ravel(), np.zeros(len(sizes)), [1]]), 1),
        options={"mip_rel_gap": _GAP, "time_limit": _MAX_SOLVE_S},
    )
    if found.x is None:
        return None
    taken = found.x[: times.size].reshape(times.shape) > 0.5
    return np.broadcast_to(taken, (len(items[0].time), len(items)))


def _constraints(
    items: Sequence[Item], shares: Floats, sizes: Floats, room_bytes: float
) -> optimize.LinearConstraint:
    """One item a layer; each sample within its budget; only weights that are kept; those within the room."""
    samples, unit = len(shares), max(sizes.sum(), 1)
    layers, weights = _members([item.layer for item in items]), _members([item.weight for item in items])
    uses = _members([(item.layer, item.weight) for item in items])
    each = sparse.eye_array(samples)
    blocks: list[list[Any]] = [
        [sparse.kron(each, layers), None, None],
        [sparse.block_diag(list(shares[:, None])), None, None],
        [sparse.kron(each, uses), -sparse.vstack([(uses @ weights.T).sign()] * samples), None],
        [None, sizes[None] / unit, sparse.coo_array((1, 1))],
    ]
    rows = sparse.block_array(blocks)
    once = np.ones(samples * layers.shape[0])
    upper = np.concatenate([once, np.ones(samples), np.zeros(samples * uses.shape[0]), [room_bytes / unit]])
    return optimize.LinearConstraint(rows, np.append(once, np.full(len(upper) - len(once), -np.inf)), upper)


def _members(keys: Sequence[Hashable]) -> sparse.csr_array:
    """[distinct key, item], with the keys in the order of their first items."""
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return sparse.csr_array((np.ones(len(keys)), ([numbers[key] for key in keys], range(len(keys)))))
