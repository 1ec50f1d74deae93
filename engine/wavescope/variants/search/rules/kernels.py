"""Kernel choices that leave the graph's structure as it is."""

from wavescope.variants.search.rules.rule import kernel_rule

VENDOR = kernel_rule("vendor_kernel", "PyTorch's own kernel.", "vendor", lambda node, _: True, -0.1)
ONEDNN = kernel_rule(
    "onednn_packed",
    "oneDNN, with the weight packed once.",
    "onednn",
    lambda node, target: target.onednn and node.op in ("linear", "conv"),
    0.06,
)
PACKED = kernel_rule(
    "packed_gemm",
    "Our packed GEMM, with a tile sized by rule of thumb.",
    "packed",
    lambda node, target: target.own_cpu and node.op == "linear",
    0.12,
)
TUNED = kernel_rule(
    "tuned_gemm",
    "Our packed GEMM, with the tile that the tuning engine picks for each shape.",
    "tuned",
    lambda node, target: target.tuned and node.op == "linear",
    0.1,
    narrow=True,
)
TRITON = kernel_rule(
    "triton_gemm",
    "Our Triton GEMM.",
    "triton",
    lambda node, target: target.triton and node.op == "linear",
    0.05,
)
ROWWISE = kernel_rule(
    "fused_kernel",
    "Our one-pass kernel for a norm or a pooling.",
    "own",
    lambda node, target: target.own_cpu and node.op in ("norm", "max_pool"),
    0.05,
)
