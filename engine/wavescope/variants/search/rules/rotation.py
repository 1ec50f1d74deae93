"""Rotary position embeddings in one pass, where PyTorch takes five."""

from collections.abc import Iterator

from wavescope.variants.graph import Graph, walk
from wavescope.variants.search.rules.rule import Match, Rule, Target


def _matches(graph: Graph, target: Target) -> Iterator[Match]:
    plain = [node for node in graph.find("rotate") if node["kernel"] == "vendor"]
    # Queries and keys change together, but one change may not depend on another.
    plain = [node for node in plain if not set(walk(node)[:-1]) & set(plain)]
    if plain and target.own_cpu:
        yield plain[0], {node: node.copy_with(kernel="own") for node in plain}


RULE = Rule(
    "fused_rotation",
    "Our one-pass kernel for rotary position embeddings.",
    _matches,
    0.1,
    always_profitable=True,
)
