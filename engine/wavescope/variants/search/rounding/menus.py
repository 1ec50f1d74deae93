"""Grow each class's tree with error as an objective, and read each layer's precisions off its front."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from wavescope.variants import mix
from wavescope.variants.capture.program import Program
from wavescope.variants.graph import Graph
from wavescope.variants.plan import Front, Plan
from wavescope.variants.search.bench import Bench
from wavescope.variants.search.mcts import Search, TreeNode
from wavescope.variants.search.pareto import Floats, undominated
from wavescope.variants.search.rules import epilogue, folding, kernels
from wavescope.variants.search.rules.catalogue import moves
from wavescope.variants.search.rules.rule import Rule
from wavescope.variants.search.searcher import Searcher, Study, target_of
from wavescope.variants.settings import Settings

_KEEPING_WEIGHTS = (kernels.PACKED, kernels.ROWWISE, epilogue.ACTIVATION, epilogue.RESIDUAL)
_CLEAR_LEAD = 0.15
_MAX_STEPS = 60  # for each layer, after the ladder
_TIMING_SHARE = 0.6  # of a class's time, kept for timing its options again


@dataclass(frozen=True)
class Option:
    """One layer at one precision, with the rest of its subgraph exact."""

    layer: int
    precision: str
    graph: Graph
    latency_us: Floats  # of the whole subgraph, at each sample


@dataclass(frozen=True)
class Menu:
    base: TreeNode  # the exact variant that the options round
    layers: list[list[Option]]  # each layer's, the exact one first

    @property
    def rounded(self) -> list[Option]:
        return [option for options in self.layers for option in options[1:]]

    @property
    def fastest_us(self) -> Floats:
        """With each layer at its fastest precision, at each sample."""
        exact = self.layers[0][0].latency_us
        best = [np.min([option.latency_us for option in options], axis=0) for options in self.layers]
        return np.asarray(exact + np.sum(best - exact, axis=0))


def explore(
    searcher: Searcher, exact: Plan, rules: Sequence[Rule], settings: Settings, seconds: float
) -> dict[int, Menu]:
    """The menu of each class that has layers to round."""
    assert settings.max_error
    fronts = {front.subgraph: front for front in exact.fronts}
    studies = [study for study in searcher.studies if moves(study.group.graph, target_of(study.group), rules)]
    allowance = settings.max_error / math.sqrt(sum(len(study.group.sites) for study in studies) or 1)
    studies.sort(key=lambda study: len(study.group.sites) * sum(study.original_us))
    until_s = searcher.clock.elapsed_s() + seconds
    menus = {}
    for done, study in enumerate(studies):
        search, bench = searcher.trees[study.index]
        if settings.free_weights and _is_tied(searcher.program, study):
            start, folds = search.saturate(study.nodes[0], _KEEPING_WEIGHTS), []
        else:
            # A norm's gain can scale the activations or the weights, and may round better in either.
            start, folds = _fastest(study, fronts[study.index], exact.model_us, search), [folding.NORM]
        search.branch(start, [*rules, *folds], partial(_error_cost, bench, allowance))
        share_s = (until_s - searcher.clock.elapsed_s()) / (len(studies) - done)
        class_until_s = searcher.clock.elapsed_s() + share_s
        grown = _grow(searcher, study, rules, folds, class_until_s - _TIMING_SHARE * share_s)
        base = _least_hurt(search, bench, start, rules, folds)
        left_s = class_until_s - searcher.clock.elapsed_s()
        menus[study.index] = Menu(base, _options(bench, base.graph, [start, *grown], left_s))
    return menus


def _is_tied(program: Program, study: Study) -> bool:
    """Whether an embedding reads one of its weights. Folded, that one would be kept twice."""
    tables = [site for group in program.classes if group.graph.find("embedding") for site in group.sites]
    ours, theirs = (
        {weight.data_ptr() for site in sites for weight in program.weights(site)}
        for sites in (study.group.sites, tables)
    )
    return bool(ours & theirs)


def _error_cost(bench: Bench, allowance: float, graph: Graph) -> float:
    """`allowance` is an even share of the bound. Errors far below it hardly count."""
    return math.log1p(bench.rounding_error(graph) / allowance)


def _fastest(study: Study, front: Front, model_us: Sequence[float], search: Search) -> TreeNode:
    """The exact variant to round: the first rollout's, unless another clearly won the race.

    The race compared fp32 kernels, which the layers are about to leave, so a small lead means nothing here.
    """
    raced = [variant for variant in front.variants[1:] if variant.noise] or front.variants[:1]
    shares = [np.divide(variant.latency_us, model_us).sum() for variant in raced]
    best = raced[int(np.argmin(shares)) if min(shares) < (1 - _CLEAR_LEAD) * shares[0] else 0]
    return search.canonicalize(next(node for node in study.nodes if study.id_of(node) == best.id))


def _grow(
    searcher: Searcher, study: Study, rules: Sequence[Rule], folds: Sequence[Rule], until_s: float
) -> list[TreeNode]:
    search = searcher.trees[study.index][0]
    first = len(search.nodes)
    # However short the budget, each precision is tried on the whole subgraph.
    for root in dict.fromkeys([search.root, search.saturate(search.root, folds)]):
        for rule in rules:
            search.saturate(root, [rule])
    for _ in range(_MAX_STEPS * len(mix.layers(search.root.graph))):
        if searcher.clock.elapsed_s() > until_s or not search.step():
            break
    return search.nodes[first:]


def _options(bench: Bench, base: Graph, nodes: Sequence[TreeNode], seconds: float) -> list[list[Option]]:
    """Each precision that a layer has somewhere on the front of these nodes."""
    valid = [node for node in nodes if node.cost is not None]
    front: Iterator[TreeNode] = itertools.compress(
        valid, undominated(np.array([node.cost for node in valid]))
    )
    # A rounded table is no faster, and saves memory only once the model's own copy has gone.
    front = iter(valid) if base.find("embedding") else front
    found = {pair for node in front for pair in enumerate(map(mix.precision_of, mix.layers(node.graph)))}
    places = range(len(mix.layers(base)))
    pairs = [(layer, mix.EXACT) for layer in places] + sorted(pair for pair in found if pair[1] != mix.EXACT)
    graphs = [
        mix.with_precisions(base, [name if place == layer else mix.EXACT for place in places])
        for layer, name in pairs
    ]
    timed = zip(pairs, graphs, bench.latencies(graphs, seconds), strict=True)
    options = [Option(*pair, graph, latency_us) for pair, graph, latency_us in timed]
    return [[option for option in options if option.layer == layer] for layer in places]


def _least_hurt(
    search: Search, bench: Bench, start: TreeNode, rules: Sequence[Rule], folds: Sequence[Rule]
) -> TreeNode:
    """Of the exact variant and its folded form, the one that rounding moves less."""

    def hurt(root: TreeNode) -> float:
        errors = [bench.rounding_error(search.saturate(root, [rule]).graph) for rule in rules]
        return sum(map(math.log, filter(None, errors)))

    return min(dict.fromkeys([start, search.saturate(start, folds)]), key=hurt)
