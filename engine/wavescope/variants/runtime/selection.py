"""Choose the few variants of each front to keep, within a cap on memory."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wavescope.variants.capture.program import Program
from wavescope.variants.errors import SearchError
from wavescope.variants.plan import MIN_GAIN, Front, Plan, Variant
from wavescope.variants.runtime.lowering import lower

_MAX_KEPT = 3  # of one class; every subset up to this size is tried
_DEFAULT_COPIES = 2.35  # of the model's weights, the originals included
_DEFAULT_ROOM_BYTES = 32 << 20  # so that a small model is not starved of a few megabytes


@dataclass(frozen=True)
class Portfolio:
    """The variants kept for one class, the best all-rounder first."""

    variants: tuple[Variant, ...]
    cost: float  # the class's share of the model's time, averaged over the samples
    extra_bytes: int


def beats(winner: Variant, other: Variant, sample: int) -> bool:
    """Whether the gain at this sample stands out from the noise of both timings."""
    noise = math.hypot(*((v.noise or [0.0] * (sample + 1))[sample] for v in (winner, other)))
    return bool(other.latency_us[sample] > winner.latency_us[sample] * (1 + max(MIN_GAIN, 2 * noise)))


def own_bytes(program: Program) -> int:
    return sum({weight.data_ptr(): weight.nbytes for weight in program.sources}.values())


def room_bytes(program: Program, max_weight_mb: float | None) -> float:
    """What derived weights may take."""
    own = own_bytes(program)
    if max_weight_mb is None:
        return max((_DEFAULT_COPIES - 1) * own, _DEFAULT_ROOM_BYTES)
    if not max_weight_mb * 2**20 >= own:
        raise SearchError(
            f"The cap of {max_weight_mb:g} MB is below the model's own weights, {own / 2**20:.2f} MB, "
            'which stay for shapes that the plan cannot serve. Raise it, or pin "smallest".'
        )
    return max_weight_mb * 2**20 - own


def choose(program: Program, plan: Plan) -> list[Portfolio]:
    """One portfolio for each front: a greedy knapsack on time saved for each byte."""
    plan.check_pins()
    options = [_options(program, plan, front) for front in plan.fronts]
    room = room_bytes(program, plan.max_weight_mb)
    chosen = [
        min(portfolios, key=lambda portfolio: (portfolio.extra_bytes, portfolio.cost))
        for portfolios in options
    ]
    if plan.max_weight_mb is not None and sum(portfolio.extra_bytes for portfolio in chosen) > room:
        raise SearchError(
            f"The pinned variants do not fit in {plan.max_weight_mb:g} MB. Raise the cap, or pin others."
        )
    while True:
        left = room - sum(portfolio.extra_bytes for portfolio in chosen)
        upgrades = [
            ((now.cost - portfolio.cost) / max(1, portfolio.extra_bytes - now.extra_bytes), index, portfolio)
            for index, now in enumerate(chosen)
            for portfolio in options[index]
            if portfolio.cost < now.cost and portfolio.extra_bytes - now.extra_bytes <= max(left, 0)
        ]
        if not upgrades:
            return chosen
        _, index, portfolio = max(upgrades, key=lambda upgrade: upgrade[0])
        chosen[index] = portfolio


def _options(program: Program, plan: Plan, front: Front) -> list[Portfolio]:
    group = program.classes[front.subgraph]
    original = front.variants[0]
    derived = {variant.id: lower(variant.graph).derived() for variant in front.variants}
    shares = len(group.sites) / np.array(plan.model_us) / len(plan.model_us)

    def portfolio(variants: Sequence[Variant]) -> Portfolio:
        elements = {digest: count for variant in variants for digest, count in derived[variant.id].items()}
        cost = float(np.min([variant.latency_us for variant in variants], axis=0) @ shares)
        ordered = tuple(sorted(variants, key=lambda variant: float(np.dot(variant.latency_us, shares))))
        return Portfolio(ordered, cost, sum(elements.values()) * group.dtype.itemsize * len(group.sites))

    if pinned := [variant for variant in front.variants if variant.id in plan.pin]:
        return [portfolio(pinned)]
    if "original" in plan.pin:
        return [portfolio([original])]
    samples = range(len(plan.samples))
    proven = [
        v for v in front.variants[1:] if v.noise and any(beats(v, original, sample) for sample in samples)
    ]
    subsets = [
        subset
        for size in range(1, 2 if "fixed" in plan.pin else _MAX_KEPT + 1)
        for subset in itertools.combinations([original, *proven], size)
        if all(
            any(all(v is other or beats(v, other, s) for other in subset) for s in samples) for v in subset
        )
    ]
    return [found for found in map(portfolio, subsets) if not (found.extra_bytes and "smallest" in plan.pin)]
