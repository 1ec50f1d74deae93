"""A few configs against each other: which is fastest on each shape, and by how much."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wavescope.tuning.model.model import Model
from wavescope.tuning.shapes.geometry import Flags, Floats, Ints, Shapes
from wavescope.tuning.shapes.labels import config_label, describe, duration
from wavescope.verdicts import judge_speed_up

_TAIL = 0.05  # of a config's wins, the share at each end that a description of their place may leave out
_LEAST_FIT = 0.55  # how well that description must overlap them
_NEARLY_ALL = 0.9


@dataclass(frozen=True, slots=True)
class HeadToHead:
    """Arrays are [shape] or [shape, chosen config]."""

    labels: Sequence[str]
    sizes: Mapping[str, Floats]
    """Of the dims that vary."""
    latency_us: Floats
    """Infinite for a config that cannot be picked, since it failed or gave wrong results."""
    fastest: Ints
    lead: Floats
    """The share by which the second fastest takes longer."""
    tied: Flags
    untried: Flags
    """The fastest was never timed at such sizes, so its lead is a guess."""

    @classmethod
    def of(cls, model: Model, batch: Shapes, configs: Sequence[int], dims: Sequence[str]) -> "HeadToHead":
        chosen = model.configs_at(configs)
        sound = model.coverage.eligible[model.specialization_rows(batch)][:, configs] > 0
        latency_us = model.predict(batch, chosen, sound)
        fastest, (first, second) = latency_us.argmin(axis=1), np.sort(latency_us, axis=1).T[:2]
        ratio = np.divide(second, first, out=np.ones(len(batch)), where=np.isfinite(first))
        tied = np.array([judge_speed_up(each, model.error) == "within noise" for each in ratio.tolist()])
        untried = ~model.candidates(batch)[np.arange(len(batch)), np.array(configs)[fastest]]
        sizes = {dim: batch.columns[dim] for dim in dims}
        return cls(list(map(config_label, chosen)), sizes, latency_us, fastest, ratio - 1, tied, untried)

    @property
    def winner(self) -> Ints:
        """A place in `labels`, or -1 where there are no grounds to name one."""
        return np.where(self.tied | self.untried, -1, self.fastest)

    @property
    def answer(self) -> str:
        shares = [float(np.mean(self.winner == place)) for place in range(len(self.labels))]
        if not any(shares):
            return "None of these configs is clearly the fastest anywhere on these sizes."
        order = [place for place in np.argsort(shares)[::-1].tolist() if shares[place]]
        first, *others = ((self.labels[place], _share(shares[place])) for place in order)
        rest = "".join(f", {label} on {share}" for label, share in others)
        unclear = float(np.mean(self.winner < 0))
        rest += f"; {_share(unclear)} have no clear winner" * (unclear > 0)
        return f"{first[0]} is fastest on {first[1]} of these shapes{rest}."

    def verdict_at(self, shape: int) -> str:
        first, second = np.argsort(self.latency_us[shape])[:2]
        best, other, us = self.labels[first], self.labels[second], self.latency_us[shape, first]
        if np.isinf(us):
            return "none of these ran correctly"
        if self.untried[shape]:
            return f"{best} looks fastest, but was never timed at such sizes"
        if self.tied[shape]:
            return f"{best} and {other} are too close to call, at about {duration(us)}"
        behind = f", and {other} takes {self.lead[shape]:.0%} longer" * bool(np.isfinite(self.lead[shape]))
        return f"{best} wins with {duration(us)}{behind}"

    def sentence(self, place: int) -> str:
        """What follows the config's name."""
        own, wins = self.latency_us[:, place], self.winner == place
        if np.isinf(own).all():
            return "cannot win: it failed or gave wrong results with these settings."
        slower = own / self.latency_us.min(axis=1)
        behind = ~self.tied & (slower > 1)
        worst = f" At worst it takes {slower.max():.2f}× as long as the winner." * bool(behind.any())
        if not wins.any():
            return f"wins nowhere by more than noise.{worst}"
        if np.isinf(self.lead[wins]).all():
            return "wins, as the only one of these that ran correctly."
        top = int(np.where(wins, self.lead, -1).argmax())
        at = describe({dim: int(sizes[top]) for dim, sizes in self.sizes.items()})
        return (
            f"wins {self._where(wins)}. There the next best typically takes "
            f"{np.median(self.lead[wins]):.0%} longer, and up to {self.lead[top]:.0%} (at {at}).{worst}"
        )

    def _where(self, wins: Flags) -> str:
        if wins.mean() >= _NEARLY_ALL:
            return "everywhere" if wins.all() else "nearly everywhere"
        fit, words = max(
            ((inside & wins).sum() / (inside | wins).sum(), w) for inside, w in self._regions(wins)
        )
        return f"mostly where {words}" if fit >= _LEAST_FIT and words else "in several bands or patches"

    def _regions(self, wins: Flags) -> Iterator[tuple[Flags, str]]:
        """A range of each size, of both, and of their product, which the number of tiles follows."""
        ranges = [_range(dim, sizes, wins) for dim, sizes in self.sizes.items()]
        yield from ranges
        if len(ranges) == 2:
            yield ranges[0][0] & ranges[1][0], " and ".join(words for _, words in ranges if words)
            yield _range(" × ".join(self.sizes), np.prod(list(self.sizes.values()), axis=0), wins)


def _range(name: str, values: Floats, wins: Flags) -> tuple[Flags, str]:
    low, high = np.quantile(values[wins], [_TAIL, 1 - _TAIL], method="nearest")
    from_start, to_end = (2 * wins[beyond].sum() >= beyond.sum() for beyond in (values < low, values > high))
    inside: Flags = ((values >= low) | from_start) & ((values <= high) | to_end)
    ends = [f"{float(f'{end:.2g}') if end >= 10_000 else end:,.0f}" for end in (low, high)]
    if from_start:
        return inside, "" if to_end else f"{name} is up to {ends[1]}"
    return (
        inside,
        f"{name} is {ends[0]} or more" if to_end else f"{name} is {' to '.join(dict.fromkeys(ends))}",
    )


def _share(share: float) -> str:
    return "under 1%" if share < 0.005 else "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"
