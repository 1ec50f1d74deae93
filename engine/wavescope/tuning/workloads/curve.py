"""A pass's predicted time against its token count, and the counts that end just under a step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from wavescope.tuning.analysis.landscape import Axis
from wavescope.tuning.analysis.workload import Call
from wavescope.tuning.model.model import Model

POINTS = 128
LEAST_TOKENS = 256
LEAST_STEP = 0.03  # of the time, over and above one token's fair share
MOST_STEPS = 12


@dataclass(frozen=True, slots=True)
class TokenCurve:
    points: pd.DataFrame
    """`tokens`, `predicted_us` and `outside_timings`: at round counts, and at one token past each."""
    serve_at: pd.DataFrame


def token_curve(
    model: Model, calls_at: Callable[[Sequence[int]], Sequence[Call]], most: int, vendor: bool = True
) -> TokenCurve:
    """`calls_at` gives the calls of one pass at each token count in turn.

    Tiles are multiples of 8, so a step lies right after such a count.
    """
    most = max(most, LEAST_TOKENS)
    near = Axis("tokens", 1, LEAST_TOKENS).sizes(POINTS)
    ends = np.union1d(near, Axis("tokens", 1, most).sizes(POINTS)).astype(int)
    tokens = np.append(1, np.column_stack([ends, ends + 1]).ravel())
    calls = calls_at(tokens.tolist())
    batch = model.batch([call.shape for call in calls])
    each_us = model.winners(batch, vendor)[1] * [call.weight for call in calls]
    time_us = each_us.reshape(len(tokens), -1).sum(axis=1)
    outside = np.asarray(model.outside(batch).reshape(len(tokens), -1).any(axis=1))
    at_us, past_us = time_us[1::2], time_us[2::2]
    step, per_token = past_us / at_us - 1, at_us / ends
    # A count is no bargain if a smaller one is cheaper for each token.
    good = (step - 1 / ends >= LEAST_STEP) & (
        per_token <= np.minimum.accumulate(per_token) * (1 + LEAST_STEP)
    )
    serve_at = pd.DataFrame(
        {
            "tokens": ends,
            "predicted_us": at_us,
            "per_token_us": per_token,
            "one_more_token_percent": 100 * step,
            "outside_timings": outside[1::2],
        }
    )[good]
    largest = serve_at.nlargest(MOST_STEPS, "one_more_token_percent").sort_values("tokens", ignore_index=True)
    points = pd.DataFrame({"tokens": tokens, "predicted_us": time_us, "outside_timings": outside})
    return TokenCurve(points, largest)
