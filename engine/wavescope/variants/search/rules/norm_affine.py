"""The gain and shift of a layer or RMS norm move into the projections that read it."""

from collections.abc import Iterator

from wavescope.variants import constants
from wavescope.variants.graph import Graph, Node
from wavescope.variants.search.rules.rule import Match, Rule, Target


def _matches(graph: Graph, _: Target) -> Iterator[Match]:
    for norm in graph.find("norm"):
        source, gain, shift = norm.args
        users = graph.users[norm]
        if (gain or shift) and users and all(user.op == "linear" and user.args[3] is None for user in users):
            plain = norm.having(source, None, None)
            yield norm, {user: _fold(user, plain, gain, shift) for user in users}


def _fold(linear: Node, source: Node, gain: Node | None, shift: Node | None) -> Node:
    weight = linear.arg(1)
    bias = constants.plus(linear.args[2], shift and constants.product(weight, shift))
    return linear.having(source, constants.times(weight, gain), bias, None)


RULE = Rule("fold_norm", "A norm's gain and shift move into the next projections.", _matches, -0.01)
