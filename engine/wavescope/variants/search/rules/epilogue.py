"""A GEMM or convolution adds the residual and applies the activation while its tile is in cache."""

from collections.abc import Iterator

from wavescope.variants.graph import Graph
from wavescope.variants.search.rules.rule import Match, Rule, Target, unfused


def _activation(graph: Graph, _: Target) -> Iterator[Match]:
    for node in graph.find("activation"):
        source = node.arg(0)
        if source.op in ("linear", "conv") and source["activation"] is None and graph.single_use(source):
            yield source, {node: source.copy_with(activation=node["kind"])}


def _residual(graph: Graph, _: Target) -> Iterator[Match]:
    for node in graph.find("add"):
        for source, other in ((node.arg(0), node.arg(1)), (node.arg(1), node.arg(0))):
            if unfused(source, "linear", "conv") and graph.single_use(source):
                yield source, {node: source.copy_with(*source.args[:3], other)}


ACTIVATION = Rule(
    "fuse_activation",
    "The activation runs in the kernel's epilogue.",
    _activation,
    0.05,
    always_profitable=True,
)
RESIDUAL = Rule(
    "fuse_residual",
    "The residual is added in the kernel's epilogue.",
    _residual,
    0.03,
    always_profitable=True,
)
