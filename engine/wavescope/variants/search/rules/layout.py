"""Convolutions with channels innermost."""

from wavescope.variants.search.rules.rule import kernel_rule

RULE = kernel_rule(
    "channels_last",
    "The convolution runs with channels innermost.",
    "channels_last",
    lambda node, _: node.op == "conv",
    0.04,
)
