import math

import pytest

from wavescope.kernels.timing import rounds


def test_rounds_come_in_new_orders_and_readings_in_the_contestants_order():
    turns = []
    readings = list(rounds("abcd", lambda name: turns.append(name) or name.upper(), fewest=6))
    assert readings == [list("ABCD")] * 6
    orders = ["".join(turns[first : first + 4]) for first in range(0, 24, 4)]
    assert all(sorted(order) == list("abcd") for order in orders)
    assert len(set(orders)) > 2


@pytest.mark.parametrize(("seconds", "count"), [(-1, 2), (math.inf, 9)])
def test_only_rounds_past_the_fewest_depend_on_the_time_left(seconds, count):
    assert len(list(rounds([1], str, fewest=2, most=9, seconds=seconds))) == count
