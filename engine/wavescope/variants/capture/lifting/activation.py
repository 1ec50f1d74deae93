"""Recognise activations. One that is spelled out in arithmetic is recognised by its values."""

import functools
from typing import Any

import torch
from torch import Tensor, fx

from wavescope.variants.adapters.aten import name
from wavescope.variants.capture.lifting.lifter import Lifter
from wavescope.variants.capture.nodes import arguments, operand, value
from wavescope.variants.runtime.operators.pointwise import ACTIVATIONS

# Smooth functions only, so that agreement on a grid means agreement between its points.
_SMOOTH = ("add", "sub", "mul", "div", "neg", "pow", "exp", "tanh", "erf", "sigmoid")
_MAX_CHAIN = 12


def match(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    if name(node) in ("relu", "gelu", "silu") and lifter.varies(operand(node)):
        kind = "gelu_tanh" if arguments(node).get("approximate") == "tanh" else name(node)
        return lifter.make(node, "activation", operand(node), kind=kind)
    if name(node) not in ("mul", "div"):
        return None
    for source in _ancestors(node):
        if lifter.varies(source) and value(source).dtype == value(node).dtype:
            values = _evaluate(node, {source: _grid()}, _MAX_CHAIN)
            for kind, function in ACTIVATIONS.items() if values is not None else ():
                if torch.allclose(values, function(_grid()), rtol=1e-7, atol=1e-7):
                    return lifter.make(node, "activation", source, kind=kind)
    return None


@functools.cache
def _grid() -> Tensor:
    positive = torch.logspace(-3, 4, 64, dtype=torch.float64, device="cpu")
    return torch.cat([-positive, positive])


def _ancestors(node: fx.Node) -> list[fx.Node]:
    found = [node]
    for current in found:
        if name(current) in _SMOOTH and len(found) < _MAX_CHAIN:
            found += [arg for arg in current.all_input_nodes if arg not in found]
    return found[1:]


def _evaluate(node: fx.Node, known: dict[fx.Node, Any], depth: int) -> Any:
    """The node's values, or None unless it is a smooth function of the known node alone."""
    if node not in known:
        smooth = depth and name(node) in _SMOOTH and not node.kwargs
        if not smooth or any(_evaluate(arg, known, depth - 1) is None for arg in node.all_input_nodes):
            return None
        target: Any = node.target
        known[node] = target(*fx.map_arg(node.args, known.__getitem__))
    return known[node]
