"""Questions about the nodes of an exported FX graph."""

from typing import Any, NoReturn

import torch
from torch import fx

aten = torch.ops.aten
RESHAPES = ("view", "reshape", "_unsafe_view", "flatten", "unflatten", "view_as", "reshape_as")


def lifted(*operands: Any, **params: Any) -> NoReturn:
    """The target of a node that rules understand. Such nodes run as part of a subgraph, never alone."""
    raise NotImplementedError


def name(node: Any) -> str:
    """The ATen operator without its overload, such as "linear"; "" for anything else."""
    target = getattr(node, "target", None)
    return (
        str(target._opname)
        if isinstance(target, torch._ops.OpOverload) and target.namespace == "aten"
        else ""
    )


def lifted_op(node: Any) -> str:
    return str(node.kwargs["op"]) if getattr(node, "target", None) is lifted else ""


def schema(node: fx.Node) -> Any:
    return getattr(node.target, "_schema", None)


def arguments(node: fx.Node) -> dict[str, Any]:
    """Every argument by its name in the operator's schema, defaults included."""
    formal = schema(node).arguments
    defaults = {argument.name: argument.default_value for argument in formal}
    return (
        defaults
        | {argument.name: value for argument, value in zip(formal, node.args, strict=False)}
        | node.kwargs
    )


def operand(node: fx.Node, index: int = 0) -> Any:
    return node.args[index]


def value(node: Any) -> Any:
    """The fake tensor or symbol that tracing left on the node."""
    return node.meta.get("val") if isinstance(node, fx.Node) else None


def is_tensor(node: Any) -> bool:
    return isinstance(value(node), torch.Tensor)


def expression(size: Any) -> Any:
    """A size as an int or a sympy expression. Comparing these adds no guard, unlike comparing SymInts."""
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_Integer else size.node.expr


def dims(node: Any) -> tuple[Any, ...]:
    return tuple(expression(size) for size in value(node).shape)


def is_last(dim: int, node: fx.Node) -> bool:
    return dim in (-1, len(dims(node)) - 1)
