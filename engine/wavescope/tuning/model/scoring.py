"""How close picks come to the best timed config."""

from typing import TypedDict

import numpy as np
import pandas as pd

from wavescope.tuning.shapes.geometry import Floats


class Scores(TypedDict):
    shapes: int
    score: float
    fifth_percentile: float
    worst: float
    best_single_config: float


def with_a_choice(picks: pd.DataFrame) -> pd.DataFrame:
    """Held-out shapes with three timed configs or more; with two, where no shape has three."""
    return picks[picks["candidates"] >= (3 if (picks["candidates"] >= 3).any() else 2)]


def scores(picks: pd.DataFrame) -> Scores | None:
    """Best over picked latency, on the held-out shapes that offered a choice, if any did."""
    picks = with_a_choice(picks)
    if picks.empty:
        return None
    ratio = (picks["best_us"] / picks["picked_us"]).to_numpy()
    return {
        "shapes": len(picks),
        "score": geometric_mean(ratio),
        "fifth_percentile": float(np.quantile(ratio, 0.05)),
        "worst": float(ratio.min()),
        "best_single_config": geometric_mean((picks["best_us"] / picks["single_us"]).to_numpy()),
    }


def geometric_mean(values: Floats) -> float:
    return float(np.exp(np.log(values).mean()))
