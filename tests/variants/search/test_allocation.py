"""The knapsack against trying every choice."""

import itertools

import numpy as np
import pytest

from wavescope.variants.search.rounding.allocation import Item, allocate

PRICE = 1e-3


def cost(choice, budgets, room_bytes):
    """`choice` has each sample's items. Infinite if it breaks a limit."""
    size = sum({item.weight: item.size_bytes for row in choice for item in row}.values())
    fits = size <= room_bytes and all(
        sum(item.variance for item in row) <= budget for row, budget in zip(choice, budgets, strict=True)
    )
    time = np.mean([sum(item.time[sample] for item in row) for sample, row in enumerate(choice)])
    return 1 + time + PRICE * size if fits else np.inf


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_the_choice_is_within_the_gap_of_the_best(seed, single):
    rng = np.random.default_rng(seed)
    # The first two layers are tied, and two options of each layer read one weight.
    layers = [
        [
            Item((site, 0), rng.random(2), variance * rng.random(), (max(site, 1), size), size)
            for variance, size in ((0, 40), (1, 10), (3, 10))
        ]
        for site in range(3)
    ]
    items, budgets, room_bytes = [*itertools.chain(*layers)], rng.random(2) * 3, rng.choice([15, 60, 200])
    rows = list(itertools.product(*layers))
    choices = [(row, row) for row in rows] if single else itertools.product(rows, rows)
    best = min(cost(choice, budgets, room_bytes) for choice in choices)
    taken = allocate(items, budgets, room_bytes, PRICE, single)
    assert (taken is None) == (best == np.inf)
    if taken is not None:
        choice = [list(itertools.compress(items, row)) for row in taken]
        assert [[item.layer[0] for item in row] for row in choice] == [[0, 1, 2]] * 2
        assert cost(choice, budgets, room_bytes) <= 1.012 * best
