"""Cross-attention with the key and value projections moved to the query side.

q (m Wk)^T = (q Wk^T) m^T, and p (m Wv) = (p m) Wv. With few queries this skips projecting a long
memory. The key bias adds the same amount to a whole row of scores, which the softmax cancels.
"""

from collections.abc import Iterator

from wavescope.variants.graph import Graph, Node
from wavescope.variants.search.rules.rule import Match, Rule, Target, unfused


def _matches(graph: Graph, _: Target) -> Iterator[Match]:
    for node in graph.find("attention"):
        query, key, value = (node.arg(index) for index in range(3))
        if not all(unfused(side, "linear") and graph.single_use(side) for side in (key, value)):
            continue
        memory = key.arg(0)
        own = query.op == "linear" and query.arg(0) == memory
        if value.arg(0) == memory and not own and node["heads"] == node["kv_heads"] and not node["causal"]:
            operands = (query, memory, node.args[3], key.arg(1), value.arg(1), value.args[2])
            absorbed = Node("absorbed_attention", *operands, heads=node["heads"], scale=node["scale"])
            yield node, {node: absorbed}


RULE = Rule(
    "absorb_cross_attention",
    "The key and value projections move to the query side.",
    _matches,
    shape_sensitive=True,
)
