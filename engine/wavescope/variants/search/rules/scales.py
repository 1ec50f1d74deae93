"""A constant factor before or after a projection moves into its weights."""

from collections.abc import Iterator

from wavescope.variants import constants
from wavescope.variants.graph import Graph, Node
from wavescope.variants.search.rules.rule import Match, Rule, Target, bare


def _apply(factor: Node, constant: Node, by_row: bool) -> Node:
    if factor.op == "scale":
        return constants.scaled(constant, factor["by"])
    return (constants.times_rows if by_row else constants.times)(constant, factor.arg(1))


def _matches(graph: Graph, _: Target) -> Iterator[Match]:
    for factor in graph.find("scale", "gain"):
        source, users = factor.arg(0), graph.users[factor]
        if (bare(source, "linear") or (bare(source, "conv") and factor.op == "scale")) and graph.private(
            source
        ):
            weight, bias = (arg and _apply(factor, arg, by_row=True) for arg in source.args[1:3])
            yield source, {factor: source.having(source.arg(0), weight, bias, None)}
        elif users and all(user.op == "linear" and user.args[3] is None for user in users):
            weights = {user: _apply(factor, user.arg(1), by_row=False) for user in users}
            yield users[0], {user: user.having(source, weights[user], *user.args[2:]) for user in users}


RULE = Rule("fold_scale", "A constant factor moves into the projection beside it.", _matches, 0.15, sure=True)
