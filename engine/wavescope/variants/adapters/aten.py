"""Operators, tensors, modules and nested arguments."""

import operator
from typing import Any, Self

import torch
from torch import fx, nn
from torch.utils import _pytree as pytree

__all__ = ["ModuleWatchingMoves", "is_dynamo_buffer", "name", "pytree", "safe_softmax", "schema", "version"]

version = operator.attrgetter("_version")
"""Counts the writes to a tensor's memory. An inference tensor has none."""
safe_softmax = torch._safe_softmax
"""As in PyTorch's fused attention, a row that is all -inf gives zeros."""


def name(node: Any) -> str:
    """The ATen operator without its overload, such as "linear"; "" for anything else."""
    target = getattr(node, "target", None)
    is_aten = isinstance(target, torch._ops.OpOverload) and target.namespace == "aten"
    return str(node.target._opname) if is_aten else ""


def schema(node: fx.Node) -> Any:
    return getattr(node.target, "_schema", None)


def is_dynamo_buffer(placeholder: fx.Node) -> bool:
    """Dynamo passes a module's buffers as plain tensors, and names each by the way to it."""
    return "_buffers_" in placeholder.name


class ModuleWatchingMoves(nn.Module):
    """`_moved` turns true once `to`, `half` or the like has changed a parameter's dtype or device."""

    _moved = False

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        before = [(weight.dtype, weight.device) for weight in self.parameters()]
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._moved |= before != [(weight.dtype, weight.device) for weight in self.parameters()]
        return self
