"""Questions about the nodes of an exported FX graph."""

from typing import Any, NamedTuple, NoReturn

import torch
from torch import fx

from wavescope.variants.adapters.aten import name, schema
from wavescope.variants.adapters.symbolic_shapes import expression, hint

aten = torch.ops.aten
RESHAPES = ("view", "reshape", "_unsafe_view", "flatten", "unflatten", "view_as", "reshape_as")


class Described(NamedTuple):
    """What a lifted graph keeps of a fake tensor."""

    shape: tuple[Any, ...]
    dtype: torch.dtype
    device: torch.device
    contiguous: bool


def lifted(*operands: Any, **params: Any) -> NoReturn:
    """The target of a node that rules understand. Such nodes run as part of a subgraph, never alone."""
    raise NotImplementedError


def lifted_op(node: Any) -> str:
    return str(node.kwargs["op"]) if getattr(node, "target", None) is lifted else ""


def arguments(node: fx.Node) -> dict[str, Any]:
    """Every argument by its name in the operator's schema, defaults included."""
    defaults = {argument.name: argument.default_value for argument in schema(node).arguments}
    return defaults | dict(zip(defaults, node.args, strict=False)) | node.kwargs


def operand(node: fx.Node, index: int = 0) -> Any:
    return node.args[index]


def value(node: Any) -> Any:
    """The fake tensor or symbol that tracing left on the node or, once lifted, its description."""
    return node.meta.get("val") if isinstance(node, fx.Node) else None


def is_tensor(node: Any) -> bool:
    return isinstance(value(node), torch.Tensor | Described)


def dims(node: Any) -> tuple[Any, ...]:
    return tuple(expression(size) for size in value(node).shape)


def is_last(dim: int, node: fx.Node) -> bool:
    return dim in (-1, len(dims(node)) - 1)


def is_plain(node: Any, *names: str) -> bool:
    """Whether the node is one of these binary operators, with no `alpha` or rounding mode."""
    return name(node) in names and len(node.args) == 2 and not node.kwargs


def describe(graph: fx.Graph) -> None:
    """Swap what tracing left on each node for plain data, which is all that a saved graph can have."""
    for node in graph.nodes:
        fake = value(node)
        if isinstance(fake, torch.Tensor):
            node.meta = {"val": Described(dims(node), fake.dtype, fake.device, _is_contiguous(node))}
        else:
            node.meta = {"val": expression(fake) if isinstance(fake, torch.SymInt | int) else None}


def _is_contiguous(node: fx.Node) -> bool:
    if value(node).layout != torch.strided:
        return False
    hints = [hint(step) for step, size in zip(value(node).stride(), dims(node), strict=True) if size != 1]
    return hints == sorted(hints, reverse=True) and 0 not in hints
