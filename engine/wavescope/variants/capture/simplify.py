"""Remove what inference does not need, so that rules see the same graph however a model was written."""

from typing import Any

import torch
from torch import fx

from wavescope.variants.adapters.aten import name, schema
from wavescope.variants.capture import effects
from wavescope.variants.capture.nodes import RESHAPES, arguments, aten, dims, is_tensor, operand, value
from wavescope.variants.errors import CaptureError, TrainingError

_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
_SAME_IF_SHAPE_IS = (*RESHAPES, "expand", "slice", "alias", "detach", "detach_", "to", "type_as")


def simplify(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        _refuse_training(node)
        if name(node) == "_assert_tensor_metadata":
            graph.erase_node(node)
        elif _is_identity(node):
            node.replace_all_uses_with(operand(node))
            graph.erase_node(node)
    position = {node: index for index, node in enumerate(graph.nodes)}
    for node in list(graph.nodes):
        _make_functional(node, position)
    for node in graph.nodes:
        for target in effects.written(node):
            if effects.base(target).op == "placeholder":
                raise CaptureError(
                    f"The model overwrites an input or a buffer, with {node.target}{source_line(node)}. "
                    "Only a model without side effects can be searched; work on a clone there."
                )
    cse(graph)
    dce(graph)


def source_line(node: fx.Node) -> str:
    places = [line.strip() for line in (node.stack_trace or "").splitlines() if 'File "' in line]
    return f" ({places[-1]})" if places else ""


def _refuse_training(node: fx.Node) -> None:
    given = arguments(node) if name(node) else {}
    drops = name(node).rstrip("_") in _DROPOUTS and given["train"] and given["p"] > 0
    updates = name(node) == "batch_norm" and given["training"] and given["running_mean"]
    if drops or updates or given.get("dropout_p"):
        raise TrainingError(
            f"The model runs {name(node)} in training mode{source_line(node)}. "
            "Wavescope is for inference only: call model.eval() first."
        )


def _is_identity(node: fx.Node) -> bool:
    if name(node).rstrip("_") in _DROPOUTS:
        return True
    if name(node) not in _SAME_IF_SHAPE_IS or not is_tensor(node) or not is_tensor(operand(node)):
        return False
    before, after = value(operand(node)), value(node)
    alike = (before.dtype, before.device, dims(operand(node))) == (after.dtype, after.device, dims(node))
    return alike and not arguments(node).get("copy") and not arguments(node).get("memory_format")


def _make_functional(node: fx.Node, position: dict[fx.Node, int]) -> None:
    """Turn `x.add_(y)` into `x.add(y)` where nothing can see the old x afterwards."""
    if not name(node).endswith("_") or effects.written(node) != list(node.args[:1]):
        return
    target = operand(node)
    functional = getattr(getattr(aten, name(node)[:-1], None), schema(node).overload_name or "default", None)
    earlier = [user for user in target.users if user is not node]
    unseen = all(position[user] < position[node] and effects.base(user) is user for user in earlier)
    # In place, the result keeps the target's dtype; out of place it would be promoted.
    dtypes = {value(arg).dtype for arg in node.all_input_nodes if is_tensor(arg)} - {torch.bool}
    fresh = target.op == "call_function" and effects.base(target) is target
    if functional and fresh and unseen and len(dtypes) <= 1 and torch.Tag.pointwise in functional.tags:
        node.target = functional


def cse(graph: fx.Graph) -> None:
    """Common subexpression elimination. Results stay apart, since callers may write to one of them."""
    unsafe = effects.volatile(graph)
    unsafe |= {effects.base(result) for result in graph.output_node().all_input_nodes}
    seen: dict[Any, fx.Node] = {}
    for node in list(graph.nodes):
        if node.op == "call_function" and node not in unsafe and effects.pure(node):
            first = seen.setdefault((node.target, repr(node.args), repr(node.kwargs)), node)
            if first is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)


def dce(graph: fx.Graph) -> None:
    """Dead code elimination."""
    graph.eliminate_dead_code(
        lambda node: node.op != "call_function" or not effects.pure(node) or "assert" in name(node)
    )
