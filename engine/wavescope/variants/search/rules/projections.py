"""Projections of one input as one wide GEMM, or the reverse."""

from collections.abc import Iterator

from wavescope.variants import constants
from wavescope.variants.graph import Graph, Node
from wavescope.variants.search.rules.rule import Match, Rule, Target, unfused


def _merge(graph: Graph, _: Target) -> Iterator[Match]:
    for source in graph.nodes:
        group = [user for user in graph.users[source] if unfused(user, "linear")]
        if len(set(group)) < 2:
            continue
        group = sorted(
            set(group), key=lambda node: (min(node.arg(1).leaves), node.arg(1).params.get("start", 0))
        )
        biases = [node.args[2] or constants.zero_bias(node.arg(1)) for node in group]
        bias = constants.concat(biases) if any(node.args[2] for node in group) else None
        wide = group[0].copy_with(source, constants.concat([node.arg(1) for node in group]), bias, None)
        changes = {}
        start = 0
        for node in group:
            stop = start + node.arg(1).dims[0]
            changes[node] = Node("columns", wide, start=start, stop=stop)
            start = stop
        yield group[0], changes


def _split(graph: Graph, _: Target) -> Iterator[Match]:
    for wide in graph.find("linear"):
        parts = graph.users[wide]
        if unfused(wide, "linear") and parts and all(part.op == "columns" for part in parts):
            yield wide, {part: _slice(wide, part["start"], part["stop"]) for part in parts}


def _slice(wide: Node, start: int, stop: int) -> Node:
    bias = wide.args[2] and constants.rows(wide.arg(2), start, stop)
    bias = None if bias and bias.op == "const.zeros" else bias
    return wide.copy_with(wide.arg(0), constants.rows(wide.arg(1), start, stop), bias, None)


MERGE = Rule("merge_projections", "Projections of one input become one wide GEMM.", _merge, 0.02)
SPLIT = Rule("split_projection", "A wide GEMM whose result is cut up becomes one GEMM a part.", _split, -0.02)
