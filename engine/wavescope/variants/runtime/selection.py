"""Choose the few variants of each front to keep, within a cap on memory."""

import functools
import itertools
import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor, fx

from wavescope.variants import constants
from wavescope.variants.capture import effects
from wavescope.variants.capture.program import Program
from wavescope.variants.capture.sizes import Binding
from wavescope.variants.errors import SearchError
from wavescope.variants.mix import Mix, at_all_shapes, with_precisions
from wavescope.variants.plan import MIN_GAIN, Front, Plan, Variant
from wavescope.variants.runtime import predictor
from wavescope.variants.runtime.binding import Binder, Runner, identity
from wavescope.variants.runtime.lowering import Schedule, lower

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


def read(program: Program) -> set[int]:
    """The addresses of the model's weights that the graph reads."""
    return {
        x.data_ptr() for node, x in program.traced.weights.items() if node.users and isinstance(x, Tensor)
    }


def replaceable(program: Program, viewed: Collection[fx.Node] = ()) -> dict[int, int]:
    """By their addresses, the bytes of the matrices that only sites read, and none of those in place."""
    inside = frozenset[fx.Node]().union(*(site.members for site in program.sites))
    needed = {effects.base(node) for node in viewed}
    for node in program.graph.nodes:
        if node not in inside:
            needed |= set(map(effects.base, node.all_input_nodes)) - {effects.base(node)}
    weights = {node: x for node, x in program.traced.weights.items() if node.users and isinstance(x, Tensor)}
    kept = {x.data_ptr() for node, x in weights.items() if node in needed}
    return {x.data_ptr(): x.nbytes for x in weights.values() if x.dim() > 1 and x.data_ptr() not in kept}


def room_bytes(program: Program, max_weight_mb: float | None, freed: bool = False) -> float:
    """What derived weights may take."""
    own = own_bytes(program)
    if max_weight_mb is None:
        return max((_DEFAULT_COPIES - 1) * own, _DEFAULT_ROOM_BYTES)
    own -= sum(replaceable(program).values()) if freed else 0
    if not max_weight_mb * 2**20 >= own:
        raise SearchError(
            f"The cap of {max_weight_mb:g} MB is below the model's own weights, {own / 2**20:.2f} MB, "
            'which stay for shapes that the plan cannot serve. Raise it, or pin "smallest".'
        )
    return max_weight_mb * 2**20 - own


def mix_in_force(plan: Plan) -> Mix | None:
    """The plan's mix, less what its pins overrule."""
    if plan.mix is None or {"original", "smallest"} & set(plan.pin):
        return None
    pinned = {front.subgraph for front in plan.fronts if any(v.id in plan.pin for v in front.variants)}
    mix = replace(plan.mix, variants={i: v for i, v in plan.mix.variants.items() if i not in pinned})
    return replace(mix, precisions=at_all_shapes(mix.precisions, -1)) if "fixed" in plan.pin else mix


class Selection:
    """What each site may run under a plan, and what it runs at given sizes."""

    def __init__(self, program: Program, plan: Plan) -> None:
        self._program = program
        self._fronts = plan.fronts
        self.mix = mix_in_force(plan)
        self._schedules: dict[int, list[Schedule]] = {}
        self._at_sample: dict[int, list[int]] = {}  # of each rounded site, which schedule runs
        self._rounded = [f for f in plan.fronts if self.mix and f.subgraph in self.mix.variants]
        rounded_bytes = self._round(self.mix) if self.mix else 0
        self.portfolios = choose(program, plan, rounded_bytes)
        self.extra_bytes = rounded_bytes + sum(kept.extra_bytes for kept in self.portfolios)
        self._predictors = [
            predictor.Predictor(front.features, kept.variants)
            for front, kept in zip(plan.fronts, self.portfolios, strict=True)
        ]
        kept = {f.subgraph: p.variants for f, p in zip(plan.fronts, self.portfolios, strict=True)}
        for index, group in enumerate(program.classes):
            graphs = [variant.graph for variant in kept.get(index, ())] or [group.graph]
            schedules = list(map(lower, graphs))
            self._schedules |= {site: schedules for site in group.sites if site not in self._at_sample}
        freed = sum(self.replaced().values()) if plan.free_weights else 0
        self.weight_bytes = own_bytes(program) - freed + self.extra_bytes

    def replaced(self) -> dict[int, int]:
        """By their addresses, the bytes of the model's weights that no site reads but through a copy."""
        viewed = [
            self._program.sites[site].weights[leaf]
            for site, schedules in self._schedules.items()
            for schedule in schedules
            for constant in filter(constants.is_view, schedule.constants)
            for leaf in constant.leaves
        ]
        return replaceable(self._program, viewed)

    def _round(self, mix: Mix) -> int:
        """Give the rounded sites their schedules, and count the bytes of the weights that those derive."""
        sizes: dict[Hashable, int] = {}
        for front in self._rounded:
            [graph] = [v.graph for v in front.variants if v.id == mix.variants[front.subgraph]]
            schedule = functools.cache(lambda row, graph=graph: lower(with_precisions(graph, row)))
            for site in self._program.classes[front.subgraph].sites:
                rows = list(dict.fromkeys(mix.precisions[site]))
                self._schedules[site] = list(map(schedule, rows))
                self._at_sample[site] = list(map(rows.index, mix.precisions[site]))
                weights = self._program.weights(site)
                for each in self._schedules[site]:
                    sizes |= {identity(node, weights): size for node, size in each.derived().items()}
        return sum(sizes.values())

    def bind(self, binder: Binder) -> list[list[Runner]]:
        """The runners of each site."""
        return [
            [binder.bind(schedule, self._program.weights(site)) for schedule in self._schedules[site]]
            for site in range(len(self._program.sites))
        ]

    def pick(self, binding: Binding) -> tuple[list[int], dict[int, str]]:
        """Which of its runners each site takes, and the id of each searched class's variant."""
        classes = self._program.classes
        choices = {}
        picks: dict[int, int] = {}
        for front, kept, predict in zip(self._fronts, self.portfolios, self._predictors, strict=True):
            group = classes[front.subgraph]
            pick = predict(predictor.features(group.input_dims, binding)) if len(kept.variants) > 1 else 0
            picks |= dict.fromkeys(group.sites, pick)
            choices[front.subgraph] = kept.variants[pick].id
        if self._rounded:
            # The first input holds the rows that meet the weights. Others, such as a cache, matter less.
            rows = [predictor.features(classes[f.subgraph].input_dims[:1], binding)[0] for f in self._rounded]
            samples = np.array([[sizes[0] for sizes in front.features] for front in self._rounded]).T
            sample = int(np.abs(np.log(samples / rows)).sum(axis=1).argmin())
            picks |= {site: indices[sample] for site, indices in self._at_sample.items()}
        return [picks.get(site, 0) for site in range(len(self._program.sites))], choices


def choose(program: Program, plan: Plan, taken_bytes: int = 0) -> list[Portfolio]:
    """One portfolio for each front: a greedy knapsack on time saved for each byte."""
    plan.check_pins()
    options = [_options(program, plan, front) for front in plan.fronts]
    room = room_bytes(program, plan.max_weight_mb, plan.free_weights) - taken_bytes
    chosen = [
        min(portfolios, key=lambda portfolio: (portfolio.extra_bytes, portfolio.cost))
        for portfolios in options
    ]
    if plan.max_weight_mb is not None and sum(portfolio.extra_bytes for portfolio in chosen) > room:
        raise SearchError(
            f"The {'rounded weights' if taken_bytes else 'pinned variants'} do not fit in "
            f"{plan.max_weight_mb:g} MB. Raise the cap, or {'search again' if taken_bytes else 'pin others'}."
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
    derived = {variant.id: lower(variant.graph).derived(group.dtype.itemsize) for variant in front.variants}
    shares = len(group.sites) / np.array(plan.model_us) / len(plan.model_us)

    def portfolio(variants: Sequence[Variant]) -> Portfolio:
        sizes = {node: size for variant in variants for node, size in derived[variant.id].items()}
        cost = float(np.min([variant.latency_us for variant in variants], axis=0) @ shares)
        ordered = tuple(sorted(variants, key=lambda variant: float(np.dot(variant.latency_us, shares))))
        return Portfolio(ordered, cost, sum(sizes.values()) * len(group.sites))

    if (mix := mix_in_force(plan)) and front.subgraph in mix.variants:
        rounded = [variant for variant in front.variants if variant.id == mix.variants[front.subgraph]]
        return [Portfolio(tuple(rounded), 0.0, 0)]  # its bytes depend on the site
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
