"""Forms of attention."""

from wavescope.variants.search.rules.rule import kernel_rule

EXPLICIT = kernel_rule(
    "explicit_attention",
    "Attention as two products and a softmax.",
    "explicit",
    lambda node, _: node.op == "attention",
    narrow=True,
)
FUSED = kernel_rule(
    "fused_attention",
    "Our attention kernel, which reads heads in place.",
    "own",
    lambda node, target: node.op == "attention" and target.own_cpu,
    0.08,
)
TRITON = kernel_rule(
    "triton_attention",
    "Our Triton flash attention.",
    "triton",
    lambda node, target: node.op == "attention" and target.triton,
    0.02,
)
