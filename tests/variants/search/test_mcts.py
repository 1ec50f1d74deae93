"""The tree search on real graphs, with made-up costs so that the true front is known."""

import random

import numpy as np
import pytest
import torch

from support.variants import mlp
from wavescope.variants.capture.samples import capture
from wavescope.variants.models import built_ins
from wavescope.variants.runtime.lowering import lower
from wavescope.variants.search.mcts import Search
from wavescope.variants.search.pareto import hypervolume, relative_hypervolume, undominated
from wavescope.variants.search.rules.catalogue import moves, reachable
from wavescope.variants.search.rules.rule import Target

TARGET = Target(own_cpu=True)


def costs(graph):
    schedule, total = lower(graph), np.zeros(2)
    for step in schedule.steps:
        rng = random.Random(
            repr((step.op, [arg and (arg.shape, min(arg.leaves, default=0)) for arg in step.args]))
        )
        total += [rng.uniform(1, 3), rng.uniform(1, 3)]
    return np.array([*total, 4096 + sum(schedule.derived().values())])


@pytest.fixture(scope="module")
def small():
    return capture(mlp(), [(torch.randn(2, 3, 32),)]).program.classes[0].graph


@pytest.fixture(scope="module")
def large():
    return capture(built_ins.Layer(32, 4).eval(), [(torch.randn(2, 3, 32),)]).program.classes[0].graph


def grow(graph, seed, count, evaluate=costs):
    search = Search(graph, TARGET, evaluate, seed)
    while len(search.nodes) < count and search.step():
        pass
    return search


def test_dominance_agrees_with_comparing_all_pairs():
    points = np.unique(np.random.default_rng(0).integers(0, 6, (200, 4)).astype(float), axis=0)
    expected = [
        not any((other <= point).all() and (other < point).any() for other in points) for point in points
    ]
    assert undominated(points).tolist() == expected


@pytest.mark.parametrize("objectives", [3, 9])
def test_the_original_alone_has_a_relative_hypervolume_of_one(objectives):
    original = np.arange(1.0, objectives + 1)
    assert relative_hypervolume(original[None], original) == pytest.approx(1, rel=0.1)


def test_with_time_enough_every_variant_is_evaluated_exactly_once(small):
    search = grow(small, 0, 10_000)
    assert sorted(node.graph.root.structure for node in search.nodes) == sorted(
        g.root.structure for g in reachable(small, TARGET)
    )
    assert sum(node.merges for node in search.nodes) > 0


def test_the_root_backs_up_the_front_of_the_whole_tree(large):
    search = grow(large, 0, 60)
    points = np.array([node.cost for node in search.nodes])
    assert sorted(map(tuple, search.root.front)) == sorted(map(tuple, points[undominated(points)]))


def test_a_seed_repeats_the_search(large):
    first, again, other = ([node.sequence for node in grow(large, seed, 30).nodes] for seed in (1, 1, 2))
    assert first == again != other


def test_a_nodes_rules_lead_to_its_graph(large):
    for node in grow(large, 3, 25).nodes:
        graph = large
        for name in node.sequence:
            graph = graph.replace(next(move for move in moves(graph, TARGET) if move.name == name).changes)
        assert graph.root.structure == node.graph.root.structure


def test_a_move_with_no_inverse_is_left_out_of_a_good_variant(large):
    sequences = [node.sequence for node in grow(large, 0, 60).nodes]
    assert any(
        earlier[:place] + earlier[place + 1 :] == later
        for number, later in enumerate(sequences)
        for earlier in sequences[:number]
        for place in range(len(earlier) - 1)
        if len(later) > 3 and earlier[place].startswith(("fuse_residual", "fold_norm"))
    )


def test_a_rejected_variant_is_not_built_upon(small):
    def refuse_packed(graph):
        return None if any(node.params.get("kernel") == "packed" for node in graph.nodes) else costs(graph)

    rejected = [node for node in grow(small, 0, 10_000, refuse_packed).nodes if node.objectives is None]
    assert rejected
    assert not any(node.children for node in rejected)


def test_a_tenth_of_the_evaluations_finds_most_of_the_volume_and_beats_random_search(large):
    table = {graph.root.structure: costs(graph) for graph in reachable(large, TARGET)}
    points = np.array(list(table.values()))
    reference, budget = points.max(axis=0), len(points) // 10
    ours, chance = [], []
    for seed in range(2):
        nodes = grow(large, seed, budget, lambda graph: table[graph.root.structure]).nodes
        ours.append(hypervolume(np.array([node.objectives for node in nodes]), reference))
        chance.append(hypervolume(np.random.default_rng(seed).permutation(points)[:budget], reference))
    assert np.mean(ours) > max(np.mean(chance), 0.95 * hypervolume(points, reference))
