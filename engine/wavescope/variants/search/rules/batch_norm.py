"""Batch normalisation is a scale and a shift, which the convolution before it can hold."""

from collections.abc import Iterator

from wavescope.variants import constants
from wavescope.variants.graph import Graph
from wavescope.variants.search.rules.rule import Match, Rule, Target, bare


def _matches(graph: Graph, _: Target) -> Iterator[Match]:
    for norm in graph.find("batch_norm"):
        conv = norm.arg(0)
        if bare(conv, "conv") and graph.private(conv):
            factors = constants.times(constants.rsqrt(norm.arg(4), norm["eps"]), norm.args[1])
            centred = constants.plus(conv.args[2], constants.scaled(norm.arg(3), -1.0))
            bias = constants.plus(constants.times(factors, centred), norm.args[2])
            yield (
                conv,
                {norm: conv.having(conv.arg(0), constants.times_rows(conv.arg(1), factors), bias, None)},
            )


RULE = Rule(
    "fold_batch_norm", "Batch normalisation moves into the convolution's weights.", _matches, 0.2, sure=True
)
