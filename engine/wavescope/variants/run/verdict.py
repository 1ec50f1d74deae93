"""What the timings of a search allow it to claim against a peer."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from wavescope.verdicts import LEAST_NOISE, Verdict, judge


@dataclass(frozen=True, slots=True)
class Claim:
    """`speedup` is a geometric mean over the shapes, and `noise` two standard errors of its logarithm."""

    peer: str
    speedup: float
    noise: float
    slower_at: tuple[str, ...]
    unclear_at: tuple[str, ...]

    @classmethod
    def of(cls, peer: str, rows: pd.DataFrame) -> "Claim":
        """`rows` are one peer's rows of `Results.speedups`."""
        gains, noises = np.log(rows["speedup"].to_numpy()), 2 * rows["noise"].to_numpy()
        verdicts = [_judge(*pair) for pair in zip(gains, noises, strict=True)]
        slower, unclear = (
            tuple(shape for shape, verdict in zip(rows["shape"], verdicts, strict=True) if verdict in wanted)
            for wanted in (("worse",), ("within noise", "same"))
        )
        return cls(peer, math.exp(gains.mean()), math.hypot(*noises) / len(rows), slower, unclear)

    @property
    def verdict(self) -> Verdict:
        verdict = _judge(math.log(self.speedup), self.noise)
        if verdict == "better" and len(self.slower_at):
            return "mixed"
        return "within noise" if verdict == "same" else verdict

    @property
    def headline(self) -> str:
        if self.verdict == "within noise":
            return f"within noise of {self.peer}"
        but = f" (slower at {', '.join(self.slower_at)})" * (self.verdict == "mixed")
        return f"{self.speedup:.2f}× over {self.peer}{but}"

    @property
    def sentence(self) -> str:
        if self.verdict == "within noise":
            spread = math.exp(min(max(self.noise, LEAST_NOISE), 10))
            span = f"from {self.speedup / spread:.2f}× to {self.speedup * spread:.2f}×"
            return f"Too close to call against {self.peer}: the timings' noise allows any speed-up {span}."
        if self.verdict == "worse":
            return (
                f"The optimised model is slower than {self.peer}: it runs at {self.speedup:.2f}× its speed."
            )
        exceptions = [
            f"{what} at {', '.join(shapes)}"
            for what, shapes in (("slower", self.slower_at), ("within noise", self.unclear_at))
            if shapes
        ]
        but = f" on average, but {' and '.join(exceptions)}" if exceptions else ""
        return f"The optimised model runs {self.speedup:.2f}× as fast as {self.peer}{but}."


def _judge(gain: float, noise: float) -> Verdict:
    return judge(gain, max(noise, LEAST_NOISE), lower_is_better=False)
