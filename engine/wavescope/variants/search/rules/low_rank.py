"""Re-association of chained projections, which folds a low-rank adapter into its base weight."""

from collections.abc import Iterator

from wavescope.variants import constants
from wavescope.variants.graph import Graph, Node
from wavescope.variants.search.rules.rule import Match, Rule, Target, unfused


def _chain(graph: Graph, _: Target) -> Iterator[Match]:
    for outer in graph.find("linear"):
        inner = outer.arg(0)
        if unfused(inner, "linear") and graph.single_use(inner):
            yield outer, {outer: _compose(outer, inner)}


def _compose(outer: Node, inner: Node) -> Node:
    weight = outer.arg(1)
    bias = constants.plus(outer.args[2], inner.args[2] and constants.product(weight, inner.arg(2)))
    return outer.copy_with(inner.arg(0), constants.product(weight, inner.arg(1)), bias, outer.args[3])


def _as_projection(graph: Graph, node: Node, source: Node) -> Node | None:
    """The node as one projection of `source`, if it is a chain of projections and scales."""
    if not graph.single_use(node) or not (node.op == "scale" or unfused(node, "linear")):
        return None
    if node.op == "linear" and node.arg(0) == source:
        return node
    inner = _as_projection(graph, node.arg(0), source)
    if inner is None:
        return None
    if node.op == "linear":
        return _compose(node, inner)
    weight, bias = (arg and constants.scaled(arg, node["by"]) for arg in inner.args[1:3])
    return inner.copy_with(source, weight, bias, None)


def _adapter(graph: Graph, _: Target) -> Iterator[Match]:
    for total in graph.find("add"):
        for base, branch in ((total.arg(0), total.arg(1)), (total.arg(1), total.arg(0))):
            if unfused(base, "linear") and (update := _as_projection(graph, branch, base.arg(0))):
                weight, bias = (constants.plus(base.args[i], update.args[i]) for i in (1, 2))
                yield base, {total: base.copy_with(base.arg(0), weight, bias, None)}
                break


CHAIN = Rule("reassociate_chain", "(x A) B becomes x (A B).", _chain, -0.05)
ADAPTER = Rule("merge_adapter", "x W + s (x A) B becomes x (W + s A B).", _adapter, 0.3)
