"""The tree search against enumeration and random search, on the attention block of MiniLM.

    python benchmarks/variants_search.py

Every variant is checked and measured once, as a search would do it. The strategies then draw on that one
table, so that they differ only in which variants they ask for.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

import numpy as np
import torch

from wavescope.variants.capture.samples import capture
from wavescope.variants.graph import Graph
from wavescope.variants.models import loading
from wavescope.variants.search.mcts import Search
from wavescope.variants.search.pareto import Floats, hypervolume, undominated
from wavescope.variants.search.rules.catalogue import moves, reachable
from wavescope.variants.search.rules.rule import Target
from wavescope.variants.search.searcher import Observer, Searcher

MODEL = "hf:sentence-transformers/all-MiniLM-L6-v2"
TARGET = Target(own_cpu=True, onednn=torch.backends.mkldnn.is_available())  # type: ignore[no-untyped-call]
SEEDS = range(10)
Table = dict[str, Floats]


def by_tree_search(graph: Graph, table: Table, count: int, seed: int) -> Floats:
    search = Search(graph, TARGET, lambda variant: table[variant.root.structure], seed)
    while len(search.nodes) < count and search.step():
        pass
    return np.array([node.objectives for node in search.nodes])


def by_random_walks(graph: Graph, table: Table, count: int, seed: int) -> Floats:
    rng, found = random.Random(seed), {graph.root.structure}
    while len(found) < count:
        current = graph
        for _ in range(rng.randint(1, 20)):
            current = current.replace(rng.choice(moves(current, TARGET)).changes)
        found.add(current.root.structure)
    return np.array([table[form] for form in found])


def by_uniform_draws(graph: Graph, table: Table, count: int, seed: int) -> Floats:
    return np.random.default_rng(seed).permutation(list(table.values()))[:count]


def report(graph: Graph, table: Table) -> None:
    """Objectives are scaled to the true front's own range, and the reference lies a tenth beyond it."""
    points = np.array(list(table.values()))
    front = points[undominated(points)]
    low, span, reference = front.min(axis=0), np.ptp(front, axis=0), np.full(points.shape[1], 1.1)
    truth = hypervolume((front - low) / span, reference)
    print(f"{len(table)} variants, {len(front)} on the true front, {points.shape[1]} objectives")
    print("| Evaluations | Strategy | Mean share of the true hypervolume | Worst seed |")
    for count in (len(table) // 10, len(table) // 100):
        for strategy in (by_tree_search, by_random_walks, by_uniform_draws):
            found = [strategy(graph, table, count, seed) for seed in SEEDS]
            shares = [hypervolume((seen - low) / span, reference) / truth for seen in found]
            name = strategy.__name__.removeprefix("by_").replace("_", " ")
            print(f"| {count} | {name} | {np.mean(shares):.3f} | {min(shares):.3f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stage", action="append", choices=["measure", "report"])
    parser.add_argument(
        "--table", type=Path, default=Path(tempfile.gettempdir()) / "wavescope-enumeration.json"
    )
    args = parser.parse_args()
    stages = args.stage or ["measure", "report"]
    torch.set_num_threads(2)
    torch.set_grad_enabled(False)
    loaded = loading.load(MODEL, seed=0)
    captured = capture(loaded.model, [loaded.example(shape) for shape in loaded.defaults])
    index, group = next(
        pair for pair in enumerate(captured.program.classes) if pair[1].graph.find("attention")
    )
    if "measure" in stages:
        searcher = Searcher(captured, None, 0, Observer())
        bench = searcher.bench(next(study for study in searcher.studies if study.index == index))
        measured = {graph.root.structure: bench(graph) for graph in reachable(group.graph, TARGET)}
        assert all(point is not None for point in measured.values()), "a variant was rejected"
        args.table.write_text(json.dumps(measured, default=list))
    if "report" in stages:
        report(
            group.graph, {form: np.array(point) for form, point in json.loads(args.table.read_text()).items()}
        )


if __name__ == "__main__":
    main()
