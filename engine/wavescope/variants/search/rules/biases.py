"""A constant vector added after a projection becomes its bias."""

from collections.abc import Iterator

from wavescope.variants import constants
from wavescope.variants.graph import Graph
from wavescope.variants.search.rules.rule import Match, Rule, Target, bare


def _matches(graph: Graph, _: Target) -> Iterator[Match]:
    for shift in graph.find("shift"):
        linear = shift.arg(0)
        if bare(linear, "linear") and graph.private(linear):
            bias = constants.plus(linear.args[2], shift.arg(1))
            yield linear, {shift: linear.having(*linear.args[:2], bias, None)}


RULE = Rule("fold_bias", "A constant added after a projection becomes its bias.", _matches, 0.15, sure=True)
