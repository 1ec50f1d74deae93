"""The one rule for "better" and "worse", which every page, report and command applies.

A change gets no verdict while there is a doubt: a run is unfinished, computes other results or is of another
model. Without one, a change is better or worse only if it is larger than its noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["better", "worse", "mixed", "same", "within noise", "no verdict", "unknown"]
NO_VERDICT: Verdict = "no verdict"
LEAST_NOISE = 0.02
"""Two sessions on one device differ by this much even where each repeats perfectly."""


def judge(change: float, noise: float, lower_is_better: bool = True) -> Verdict:
    """`change` and `noise` are shares of the baseline."""
    if math.isnan(change):
        return "unknown"
    if change == 0:
        return "same"
    if not abs(change) > noise:  # a noise that is not known clears nothing
        return "within noise"
    return "better" if (change < 0) == lower_is_better else "worse"


def judge_speed_up(speed_up: float, noise: float = 0) -> Verdict:
    """For timings, which always have some noise. `noise` is a share of the latency."""
    verdict = judge(math.log(speed_up), max(noise, LEAST_NOISE), lower_is_better=False)
    return "within noise" if verdict == "same" else verdict


@dataclass(frozen=True, slots=True)
class Metric:
    """One figure of both runs. `noise` is the relative change that measurement alone can cause.

    Only metrics with `gates` set can fail `wavescope compare --fail-above`. `phrase` names the figure in
    a sentence, where `name` would not read well. `Comparison` sets `doubted`.
    """

    name: str
    unit: str
    baseline: float
    candidate: float
    noise: float = 0.0
    lower_is_better: bool = True
    gates: bool = True
    phrase: str = ""
    doubted: bool = False

    @property
    def change(self) -> float:
        """The candidate's change, as a share of the baseline; infinite from a baseline of 0."""
        difference = self.candidate - self.baseline
        if difference == 0:
            return 0.0
        return difference / abs(self.baseline) if self.baseline else difference * math.inf

    @property
    def verdict(self) -> Verdict:
        return NO_VERDICT if self.doubted else judge(self.change, self.noise, self.lower_is_better)

    def describe(self) -> str:
        """A clause such as "the run time falls by 20.0%, from 50 to 40 cycles"."""
        subject = self.phrase or f"the {self.name}"
        if self.change == 0:
            return f"{subject} stays at {_number(self.baseline)} {self.unit}"
        share = f" by {abs(self.change):.1%}," if math.isfinite(self.change) else ""
        ends = f"from {_number(self.baseline)} to {_number(self.candidate)} {self.unit}"
        return f"{subject} {'falls' if self.change < 0 else 'rises'}{share} {ends}"


def conclude(metrics: Sequence[Metric], doubts: Sequence[str] = ()) -> tuple[Verdict, str]:
    """The verdict on the main figures together, and a sentence that gives it with its grounds."""
    if doubts:
        return NO_VERDICT, f"No verdict. {doubts[0]}"
    known = [metric for metric in metrics if metric.verdict != "unknown"]
    main = [metric for metric in known if metric.gates] or known[:1]
    if not main:
        return NO_VERDICT, "No verdict. The runs have no figure in common."
    largest = {metric.verdict: metric for metric in sorted(main, key=lambda metric: abs(metric.change))}
    if {"better", "worse"} <= largest.keys():
        both = f"{largest['better'].describe()}, but {largest['worse'].describe()}"
        return "mixed", f"The candidate is better in part and worse in part: {both}."
    for verdict in largest.keys() & {"better", "worse"}:
        return verdict, f"The candidate is {verdict}: {largest[verdict].describe()}."
    if metric := largest.get("within noise"):
        noise = f"noise alone can move it by {metric.noise:.1%}"
        return "within noise", f"Too close to call: {metric.describe()}, and {noise}."
    return "same", f"No change: {main[0].describe()}."


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 or value % 1 == 0 else f"{value:.4g}"
