"""A bf16 model on the CPU as an fp32 graph, since our kernels hand fp32 to each other.

Inputs are cast up and results cast back. The weights of projections and embeddings stay bf16 in memory.
"""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from wavescope.variants.adapters.aten import copy_as, name, pytree
from wavescope.variants.capture import effects
from wavescope.variants.capture.nodes import aten, is_tensor, lifted_op, operand, value


def widen(graph: fx.Graph) -> None:
    placeholders = graph.find_nodes(op="placeholder")
    on_cpu = all(value(node).device.type == "cpu" for node in placeholders if is_tensor(node))
    if not on_cpu or not any(map(_is_narrow, placeholders)):
        return
    narrow = set(filter(_is_narrow, graph.nodes))
    overwritten = {effects.base(target) for node in graph.nodes for target in effects.written(node)}
    if any(node in overwritten for node in narrow if _is_opaque(node)):
        return  # a cast is a copy, so the write would be lost
    for node in list(graph.nodes):
        if not _is_opaque(node):
            node.args, node.kwargs, node.meta["val"] = pytree.tree_map(
                _wide, (tuple(node.args), dict(node.kwargs), node.meta.get("val"))
            )
            continue
        for arg in node.all_input_nodes:
            if arg in narrow or _is_widening(arg):
                with graph.inserting_before(node):
                    node.replace_input_with(arg, _cast(arg, torch.bfloat16))
        if node in narrow and (users := list(node.users)):
            with graph.inserting_before(min(users)):
                wide = _cast(node, torch.float32)
            for user in users:
                user.replace_input_with(node, wide)


def keep_weights_narrow(graph: fx.Graph) -> None:
    """After lifting: a layer reads its weight from before the cast, so that no fp32 copy of it is kept."""
    for node in [node for node in graph.nodes if lifted_op(node) in ("linear", "embedding")]:
        weight = operand(node, 1)
        if _is_widening(weight):
            node.update_arg(1, operand(weight))
        elif name(weight) == "t" and _is_widening(operand(weight)):
            with graph.inserting_before(node):
                transposed = graph.call_function(aten.t.default, (operand(operand(weight)),))
            transposed.meta["val"] = value(operand(transposed)).t()
            node.update_arg(1, transposed)


def _is_narrow(node: fx.Node) -> bool:
    return is_tensor(node) and value(node).dtype == torch.bfloat16


def _is_widening(node: fx.Node) -> bool:
    return node.target is copy_as and _is_narrow(operand(node)) and value(node).dtype == torch.float32


def _is_opaque(node: fx.Node) -> bool:
    """Whether the node must keep its types: it is the graph's edge, has a body of its own, or reads bits."""
    if node.target is operator.getitem:
        return _is_opaque(operand(node))
    if node.op != "call_function" or node.target is aten.view.dtype:
        return True
    return not name(node) and getattr(node.target, "namespace", "wavescope") != "wavescope"


def _wide(leaf: Any) -> Any:
    if isinstance(leaf, Tensor) and leaf.dtype == torch.bfloat16:
        return _as(leaf, torch.float32)
    return torch.float32 if leaf is torch.bfloat16 else leaf


def _as(fake: Tensor, dtype: torch.dtype) -> Tensor:
    return fake.new_empty_strided(fake.shape, fake.stride(), dtype=dtype)


def _cast(node: fx.Node, dtype: torch.dtype) -> fx.Node:
    made = node.graph.call_function(copy_as, (node,), {"dtype": dtype})
    made.meta["val"] = _as(value(node), dtype)
    return made
