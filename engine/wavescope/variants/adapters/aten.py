"""Operators, tensors, modules and nested arguments."""

import operator
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

__all__ = [
    "copy_as",
    "is_dynamo_buffer",
    "is_kernel",
    "is_transformed",
    "name",
    "pytree",
    "safe_softmax",
    "schema",
    "version",
]

version = operator.attrgetter("_version")
"""Counts the writes to a tensor's memory. An inference tensor has none."""
copy_as = torch.ops.aten._to_copy.default
"""A cast that, unlike `to`, is never taken for a view."""
safe_softmax = torch._safe_softmax
"""As in PyTorch's fused attention, a row that is all -inf gives zeros."""


def name(node: Any) -> str:
    """The ATen operator without its overload, such as "linear"; "" for anything else."""
    target = getattr(node, "target", None)
    is_aten = isinstance(target, torch._ops.OpOverload) and target.namespace == "aten"
    return str(node.target._opname) if is_aten else ""


def is_kernel(target: Any) -> bool:
    """Whether it is an operator on tensors. ATen also lists TorchScript's own, which can write files."""
    overload: Any = target
    return isinstance(target, torch._ops.OpOverload) and torch._C._dispatch_has_kernel(overload.name())


def schema(node: fx.Node) -> Any:
    return getattr(node.target, "_schema", None)


def is_dynamo_buffer(placeholder: fx.Node) -> bool:
    """Dynamo passes a module's buffers as plain tensors, and names each by the way to it."""
    return "_buffers_" in placeholder.name


def is_transformed() -> bool:
    """Whether `torch.jit.trace`, `vmap` or the like is at work. It would not see a native kernel."""
    return bool(torch._C._is_tracing() or torch._C._are_functorch_transforms_active())
