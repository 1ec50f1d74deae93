"""x W^T as (W x^T)^T, which gives a BLAS library's threads the long side to share."""

from wavescope.variants.search.rules.rule import kernel_rule

RULE = kernel_rule(
    "swap_operands", "x W^T becomes (W x^T)^T.", "swapped", lambda node, _: node.op == "linear", 0.04
)
