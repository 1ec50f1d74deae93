"""Convolutions on our packed GEMM: over gathered patches, or by Winograd's minimal filtering."""

from wavescope.variants.graph import Node
from wavescope.variants.search.rules.rule import Target, kernel_rule

_WIDEST_VECTOR = 16  # the transforms take whole vectors of channels, and a plan may move to another CPU


def _dense(node: Node, target: Target) -> bool:
    return target.own_cpu and node.op == "conv" and node["groups"] == 1 and node["dilation"] == (1, 1)


def _winograd(node: Node, target: Target) -> bool:
    if not _dense(node, target):
        return False
    outputs, inputs, *window = node.arg(1).dims
    return (
        window == [3, 3]
        and node["stride"] == (1, 1)
        and not (outputs % _WIDEST_VECTOR or inputs % _WIDEST_VECTOR)
    )


AS_GEMM = kernel_rule(
    "conv_as_gemm", "The convolution becomes our packed GEMM over patches.", "gemm", _dense, 0.12
)
WINOGRAD_2 = kernel_rule(
    "winograd_2", "Winograd F(2,3): 16 products for 4 outputs.", "winograd2", _winograd, 0.11
)
WINOGRAD_4 = kernel_rule(
    "winograd_4", "Winograd F(4,3): 36 products for 16 outputs.", "winograd4", _winograd, 0.11
)
