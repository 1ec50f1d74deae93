import math

import pytest
import torch

from wavescope.variants.runtime.checking import error, model_error


def test_the_error_is_the_worse_of_the_maximum_and_the_euclidean_one():
    ones, peaked = torch.ones(10_000), torch.zeros(10_000)
    peaked[0] = 1
    assert error(ones + peaked, ones) == pytest.approx(1)
    assert error(peaked + 0.01, peaked) == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize(
    ("found", "expected", "agrees"),
    [
        ([1, -math.inf, math.nan], [1, -math.inf, math.nan], True),
        ([1, 0, math.nan], [1, -math.inf, math.nan], False),
        ([2, -math.inf], [1, -math.inf], False),
        ([1, math.nan], [1, 1], False),
        ([3e38, 3e38], [3e38, 3e38], True),
        ([3e38, 1e38], [3e38, 3e38], False),
        ([0, 1e-9], [0, 0], False),
        ([1, 1], [1], False),
    ],
)
def test_infinities_zeros_and_shapes_must_match(found, expected, agrees):
    results = [[torch.tensor(values, dtype=torch.float32)] for values in (found, expected)]
    assert model_error(*results)[1] == agrees
