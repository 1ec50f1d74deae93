"""Kernel choices that leave the graph's structure as it is."""

from wavescope.variants.search.rules.rule import kernel_rule
from wavescope.variants.triton_tiles import TRITON_TILES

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
    shape_sensitive=True,
)
TRITON_GEMMS = [
    kernel_rule(
        kernel.replace("triton", "triton_gemm"),
        f"Our Triton GEMM, in tiles of {tile.block_m} by {tile.block_n}.",
        kernel,
        lambda node, target: target.triton and node.op == "linear",
        0.05 if kernel == "triton" else 0.04,
        shape_sensitive=kernel != "triton",
    )
    for kernel, tile in TRITON_TILES.items()
]
ROWWISE = kernel_rule(
    "fused_kernel",
    "Our one-pass kernel for a norm or a pooling.",
    "own",
    lambda node, target: target.own_cpu and node.op in ("norm", "max_pool"),
    0.05,
)
# This gives a BLAS library's threads the long side to share.
SWAPPED = kernel_rule(
    "swap_operands", "x W^T becomes (W x^T)^T.", "swapped", lambda node, _: node.op == "linear", 0.04
)
CHANNELS_LAST = kernel_rule(
    "channels_last",
    "The convolution runs with channels innermost.",
    "channels_last",
    lambda node, _: node.op == "conv",
    0.04,
)
EXPLICIT_ATTENTION = kernel_rule(
    "explicit_attention",
    "Attention as two products and a softmax.",
    "explicit",
    lambda node, _: node.op == "attention",
    shape_sensitive=True,
)
FUSED_ATTENTION = kernel_rule(
    "fused_attention",
    "Our attention kernel, which reads heads in place.",
    "own",
    lambda node, target: node.op == "attention" and target.own_cpu,
    0.08,
)
TRITON_ATTENTION = kernel_rule(
    "triton_attention",
    "Our Triton flash attention.",
    "triton",
    lambda node, target: node.op == "attention" and target.triton,
    0.02,
)
