"""Multi-objective Monte Carlo tree search over rule sequences.

A node is a variant, and every variant is a valid answer. Each node keeps the Pareto front of all
that was found beneath it. Each descent draws a new trade-off between the objectives and follows the
upper confidence bound of the front's best point under it, so the search spreads over the whole front.
Most rewrites have no inverse, so a promising variant is also tried with one of its moves left out.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from wavescope.variants.graph import Graph
from wavescope.variants.search.pareto import Floats, undominated
from wavescope.variants.search.rules.catalogue import RULES, Move, moves, replay
from wavescope.variants.search.rules.rule import Rule, Target

Evaluate = Callable[[Graph], Floats | None]
"""A variant's objectives, all positive; None if it is wrong or fails."""

# Costs are logarithms of ratios to the original, so 0.01 is about one percent.
_EXPLORATION = 0.02
_PRIOR_DEVIATION = 0.05  # about a move's effect, before it has been tried
_ROLLOUT_CHANCE = 0.5
_OMISSION_CHANCE = 0.25
_FIRST_TRIES = 8  # all of them go forwards, and mostly seek speed alone
_MAX_ROLLOUT = 48
_ROLLOUT_STOP_CHANCE = 0.3  # at each move, so that the graphs on the way are evaluated too
_GREEDY_NODES = 4  # until then, moves follow the rules' priors more than chance
_VENDOR_GAIN = 0.1  # the part of a kernel's prior that is spent once the vendor's has been replaced
# Dirichlet concentrations. Above 1, draws weigh the objectives alike; below it, they favour a few.
_SPEED_CONCENTRATION, _FRONT_CONCENTRATION = 2.0, 0.7
_BALANCE = 0.3  # the share of the weighted sum in the augmented Chebyshev cost


@dataclass(eq=False)
class TreeNode:
    number: int
    graph: Graph
    parent: TreeNode | None
    moves: tuple[str, ...]  # from the parent
    objectives: Floats | None
    cost: Floats | None = None
    front: Floats = field(default_factory=lambda: np.empty((0, 0)))
    untried: list[Move] | None = None
    untried_omissions: list[tuple[TreeNode, int]] | None = None  # each an ancestor, and a place in its moves
    children: list[TreeNode] = field(default_factory=list)
    visits: int = 1
    expansions: int = 0
    merges: int = 0  # other rule sequences that led to this graph
    exhausted: bool = False

    def path(self) -> Iterator[TreeNode]:
        """From this node up to the root."""
        node: TreeNode | None = self
        while node:
            yield node
            node = node.parent

    @property
    def sequence(self) -> list[str]:
        return [move for node in reversed(list(self.path())) for move in node.moves]


class _Rave:
    """What each move has done to the objectives wherever in the tree it was made (RAVE)."""

    def __init__(self, objectives: int, samples: int) -> None:
        self._sums: dict[tuple[str, str | None], Floats] = defaultdict(lambda: np.zeros(objectives))
        self._counts: dict[tuple[str, str | None], int] = defaultdict(int)
        self._latencies: Floats = np.array([1.0] * samples + [0.0] * (objectives - samples))

    def learn(self, move: Move, change: Floats) -> None:
        self._sums[move.name, move.replaces] += change
        self._counts[move.name, move.replaces] += 1

    def guess(self, move: Move, rng: np.random.Generator, deviation: float) -> Floats:
        """A draw from what the move may do."""
        key = (move.name, move.replaces)
        if count := self._counts[key]:
            mean: Floats = self._sums[key] / count
            return mean + rng.normal(0, deviation / (2 + 2 * count)) * self._latencies
        prior_gain = move.rule.prior_gain - (_VENDOR_GAIN if move.replaces not in (None, "vendor") else 0)
        return (rng.normal(0, deviation) - prior_gain) * self._latencies


class Search:
    def __init__(
        self, graph: Graph, target: Target, evaluate: Evaluate, seed: int, rules: Sequence[Rule] = RULES
    ) -> None:
        self._target = target
        self._evaluate = evaluate
        self._rules = rules
        self._rng = np.random.default_rng(seed)
        self.nodes: list[TreeNode] = []
        self._by_structure: dict[str, TreeNode] = {}
        self.on_found: Callable[[], None] = lambda: None
        """Called whenever `nodes` has grown by one."""
        self._error_cost: Callable[[Graph], float] | None = None
        self.root = self._add(graph, None, ())
        self._samples = self.root.front.shape[1] - 1
        self._rave = _Rave(self._samples + 1, self._samples)

    def branch(self, node: TreeNode, rules: Sequence[Rule], error_cost: Callable[[Graph], float]) -> None:
        """Go on beneath this node alone, with other rules, and with error as one more objective."""
        self.root, self._rules, self._error_cost = node, rules, error_cost
        self._rave = _Rave(self._samples + 2, self._samples)
        for each in self.nodes:
            each.exhausted, each.untried, each.untried_omissions = each is not node, None, []
            if each.cost is not None:
                each.cost = np.append(each.cost, 0.0)
                each.front = each.cost[None]

    def step(self) -> TreeNode | None:
        """Find and evaluate one new variant; None once there are no more."""
        while not self.root.exhausted:
            weights = self._trade_off()
            node = self._select(weights)
            omit = len(self.nodes) > _FIRST_TRIES and self._rng.random() < _OMISSION_CHANCE
            if found := (omit and self._omit(node)) or self._expand(node, weights):
                return found
        return None

    def canonicalize(self, node: TreeNode) -> TreeNode:
        """The node's variant after every rule that is always profitable, unless that one is rejected."""
        return self.saturate(node, [rule for rule in self._rules if rule.always_profitable])

    def saturate(self, node: TreeNode, rules: Sequence[Rule]) -> TreeNode:
        """The node's variant after these rules have been applied everywhere, unless that one is rejected."""
        graph = node.graph
        made = []
        while options := moves(graph, self._target, rules):
            graph = graph.replace(options[0].changes)
            made.append(options[0].name)
        if graph.root.structure not in self._by_structure:
            self._back_up(node, self._add(graph, node, tuple(made)))
        settled = self._by_structure[graph.root.structure]
        return node if settled.objectives is None else settled

    def _trade_off(self) -> Floats:
        count = self.root.front.shape[1]
        # Speed first, in case the budget is short; then ever more often, any point of the front.
        if self._rng.random() < _FIRST_TRIES / (_FIRST_TRIES - 1 + len(self.nodes)):
            speed = self._rng.dirichlet(np.full(self._samples, _SPEED_CONCENTRATION))
            return np.pad(speed, (0, count - self._samples))
        return self._rng.dirichlet(np.full(count, _FRONT_CONCENTRATION))

    def _cost(self, points: Floats, weights: Floats) -> float:
        """The best point's Chebyshev cost, which unlike a weighted sum can favour any point of a front."""
        gaps = (points - self.root.front.min(axis=0)) * weights
        return float(((1 - _BALANCE) * gaps.max(axis=-1) + _BALANCE * gaps.sum(axis=-1)).min())

    def _select(self, weights: Floats) -> TreeNode:
        node = self.root
        while True:
            bonus = _EXPLORATION / len(weights) * math.sqrt(math.log(1 + node.visits))
            options = [
                (self._cost(child.front, weights) - bonus / math.sqrt(child.visits), child)
                for child in node.children
                if not child.exhausted
            ]
            if node.untried != [] and node.cost is not None:
                options.append(
                    (self._cost(node.cost, weights) - bonus / math.sqrt(1 + node.expansions), node)
                )
            chosen = min(options, key=lambda option: option[0])[1]
            if chosen is node:
                return node
            node = chosen

    def _expand(self, node: TreeNode, weights: Floats) -> TreeNode | None:
        if node.untried is None:
            node.untried = moves(node.graph, self._target, self._rules)
        node.expansions += 1
        found = None
        if node.untried:
            first = self._best_move(node.untried, weights)[1]
            graph = node.graph.replace(first.changes)
            made = [first]
            if len(self.nodes) == 1 or self._rng.random() < _ROLLOUT_CHANCE:
                graph = self._roll_out(graph, made, weights)
            if len(made) == 1:
                node.untried.remove(first)
            if found := self._by_structure.get(graph.root.structure):
                found.merges += 1
                known, found = found, None
            else:
                known = found = self._add(graph, node, tuple(move.name for move in made))
            if len(made) == 1 and node.cost is not None:
                change = np.ones(len(weights)) if known.cost is None else known.cost - node.cost
                self._rave.learn(first, change)
        self._back_up(node, found)
        return found

    def _omit(self, node: TreeNode) -> TreeNode | None:
        """A new variant that has the node's moves but one. It branches off where that move was made."""
        if node.untried_omissions is None:
            own = itertools.takewhile(lambda made: made is not self.root, node.path())
            places = [(made, place) for made in own for place in range(len(made.moves))]
            node.untried_omissions = [places[index] for index in self._rng.permutation(len(places))]
        while node.untried_omissions:
            made, place = node.untried_omissions.pop()
            assert made.parent is not None
            later = node.sequence[len(made.parent.sequence) :]
            del later[place]
            graph, names = replay(made.parent.graph, later, self._target, self._rules)
            if graph.root.structure not in self._by_structure:
                self._back_up(made.parent, found := self._add(graph, made.parent, names))
                return found
        return None

    def _best_move(self, options: Sequence[Move], weights: Floats) -> tuple[float, Move]:
        deviation = _PRIOR_DEVIATION * min(1.0, (len(self.nodes) - 1) / _GREEDY_NODES)
        guesses = [(float(self._rave.guess(move, self._rng, deviation) @ weights), move) for move in options]
        return min(guesses, key=lambda guess: guess[0])

    def _roll_out(self, graph: Graph, made: list[Move], weights: Floats) -> Graph:
        """Go on, without evaluating, for as long as some move looks like a gain."""
        while len(made) < _MAX_ROLLOUT:
            names = {move.name for move in made}
            settled = {move.place for move in made if move.replaces}
            options = [
                move
                for move in moves(graph, self._target, self._rules)
                if move.name not in names and not (move.replaces and move.place in settled)
            ]
            change, move = self._best_move(options, weights) if options else (0.0, made[0])
            if change >= 0 or (len(self.nodes) > 2 and self._rng.random() < _ROLLOUT_STOP_CHANCE):
                break
            graph = graph.replace(move.changes)
            made.append(move)
        return graph

    def _add(self, graph: Graph, parent: TreeNode | None, made: tuple[str, ...]) -> TreeNode:
        node = TreeNode(len(self.nodes), graph, parent, made, self._evaluate(graph))
        self.nodes.append(node)
        self._by_structure[graph.root.structure] = node
        if node.objectives is None:
            node.exhausted = True
        else:
            node.cost = np.log(node.objectives / np.asarray(self.nodes[0].objectives))
            if self._error_cost:
                node.cost = np.append(node.cost, self._error_cost(graph))
            node.front = node.cost[None]
        if parent:
            parent.children.append(node)
            self.on_found()
        return node

    def _back_up(self, start: TreeNode, found: TreeNode | None) -> None:
        for node in start.path():
            node.visits += 1
            node.exhausted = node.untried == [] and all(child.exhausted for child in node.children)
            if found and found.cost is not None:
                points = np.vstack([node.front, found.cost])
                node.front = points[undominated(points)]
