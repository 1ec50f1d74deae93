"""What a rule is, and the tests that several of them share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from wavescope.variants.graph import Graph, Node


@dataclass(frozen=True, slots=True)
class Target:
    """The kernels that a subgraph's device and dtype allow."""

    own_cpu: bool = False
    onednn: bool = False
    triton: bool = False
    tuned: bool = False


Match = tuple[Node, dict[Node, Node]]
"""The node that names the place, and the nodes to swap."""


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    summary: str
    matches: Callable[[Graph, Target], Iterator[Match]]
    prior_gain: float = 0.0
    """The share of time that the rule is guessed to save. It only orders the search's first tries."""
    always_profitable: bool = False
    """The rule only removes work. Its gain can be smaller than the noise, so finalists take it on trust."""
    shape_sensitive: bool = False
    """The rule wins at some sizes and can lose badly at others."""


def unfused(node: Node, *ops: str) -> bool:
    """Whether the node is one of these matrix operators, with nothing fused after it yet."""
    return node.op in ops and node.args[3] is None and node["activation"] is None


def kernel_rule(
    name: str,
    summary: str,
    kernel: str,
    fits: Callable[[Node, Target], bool],
    prior_gain: float = 0.0,
    shape_sensitive: bool = False,
) -> Rule:
    """A rule that gives an operator another kernel."""

    def matches(graph: Graph, target: Target) -> Iterator[Match]:
        for node in graph.nodes:
            if node.params.get("kernel", kernel) != kernel and fits(node, target):
                yield node, {node: node.copy_with(kernel=kernel)}

    return Rule(name, summary, matches, prior_gain, shape_sensitive=shape_sensitive)
