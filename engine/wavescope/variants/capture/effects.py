"""Which nodes write to memory, which share it, and which can be computed ahead of the call."""

import enum
import operator
from typing import Any

import torch
from torch import fx

from wavescope.variants.adapters.aten import name, schema
from wavescope.variants.adapters.symbolic_shapes import expression
from wavescope.variants.capture.nodes import is_tensor, value


class Stage(enum.IntEnum):
    """How often a value can change."""

    WEIGHTS = 0
    SHAPE = 1
    CALL = 2


def written(node: fx.Node) -> list[fx.Node]:
    """The operands that the node overwrites."""
    found: list[fx.Node] = []
    for index, formal in enumerate(schema(node).arguments if schema(node) else ()):
        if formal.alias_info and formal.alias_info.is_write:
            fx.map_arg(
                node.args[index] if index < len(node.args) else node.kwargs.get(formal.name), found.append
            )
    return found


def base(node: fx.Node) -> fx.Node:
    """The node that owns the memory which this node may be a view of."""
    while node.args and isinstance(node.args[0], fx.Node) and _may_alias(node):
        node = node.args[0]
    return node


def _may_alias(node: fx.Node) -> bool:
    if node.target is operator.getitem or name(node) in ("type_as", "_unsafe_view"):
        return True
    return bool(schema(node) and schema(node).arguments and schema(node).arguments[0].alias_info)


def volatile(graph: fx.Graph) -> set[fx.Node]:
    """Nodes that touch memory which is overwritten at some point. They must stay as and where they are."""
    overwritten = {base(target) for node in graph.nodes for target in written(node)}
    shared = {node for node in graph.nodes if base(node) in overwritten}
    return shared.union(*(node.users for node in shared))


def pure(node: fx.Node) -> bool:
    """Whether the same operands are known to give the same result, and nothing else happens."""
    if name(node):
        target: Any = node.target
        random = torch.Tag.nondeterministic_seeded in target.tags and "attention" not in name(node)
        return not (random or written(node) or "empty" in name(node) or name(node) == "_print")
    if getattr(node.target, "namespace", None) == "wavescope":
        return True
    module = getattr(node.target, "__module__", "")
    return module in ("_operator", "math", "torch") or module.startswith("wavescope.variants")


def stages(graph: fx.Graph, weights: set[fx.Node], symbols: set[Any]) -> dict[fx.Node, Stage]:
    """The earliest stage at which each node can be computed, given the symbols of the input sizes."""
    unsafe = volatile(graph)
    found: dict[fx.Node, Stage] = {}
    for node in graph.nodes:
        if node in weights:
            found[node] = Stage.WEIGHTS
        elif is_size(node, symbols):
            found[node] = Stage.SHAPE
        elif node.op != "call_function" or node in unsafe or not pure(node):
            found[node] = Stage.CALL
        else:
            found[node] = max((found[arg] for arg in node.all_input_nodes), default=Stage.WEIGHTS)
    return found


def is_size(node: fx.Node, symbols: set[Any]) -> bool:
    """Whether the node reads a size that follows from the sizes of the inputs."""
    if name(node) not in ("sym_size", "sym_numel") or is_tensor(node):
        return False
    size = expression(value(node))
    return isinstance(size, int) or size.free_symbols <= symbols
