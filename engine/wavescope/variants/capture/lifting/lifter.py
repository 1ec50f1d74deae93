"""The means to swap ATen nodes for the few operators that rules understand."""

from collections.abc import Callable
from typing import Any

from torch import fx

from wavescope.variants.capture import effects
from wavescope.variants.capture.effects import Stage
from wavescope.variants.capture.export import Trace
from wavescope.variants.capture.nodes import is_tensor, lifted, value


class Lifter:
    def __init__(self, traced: Trace) -> None:
        self.graph = traced.graph
        self.stages = effects.stages(traced.graph, set(traced.weights), set(traced.sizes.places))
        self.volatile = effects.volatile(traced.graph)

    def constant(self, *nodes: Any) -> bool:
        """Whether each node is absent, or a tensor that depends on weights alone."""
        return all(node is None or (is_tensor(node) and self.stages[node] is Stage.WEIGHTS) for node in nodes)

    def varies(self, node: Any) -> bool:
        """Whether the node is a tensor of floats that changes with each call, and is never overwritten."""
        if not is_tensor(node) or node in self.volatile:
            return False
        return self.stages[node] is Stage.CALL and bool(value(node).is_floating_point())

    def insert(self, before: fx.Node, target: Callable[..., Any], *args: Any, fake: Any) -> fx.Node:
        with self.graph.inserting_before(before):
            node = self.graph.call_function(target, args)
        node.meta["val"] = fake
        self.stages[node] = max(self.stages[arg] for arg in node.all_input_nodes)
        return node

    def make(self, like: fx.Node, op: str, *operands: fx.Node | None, **params: Any) -> fx.Node:
        node = self.insert(like, lifted, *operands, fake=value(like))
        node.kwargs = {"op": op, **params}
        return node
