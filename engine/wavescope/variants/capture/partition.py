"""Cut the lifted graph into subgraphs with one result each: an attention block, an MLP, a bottleneck."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from wavescope.variants import constants
from wavescope.variants.capture.effects import Stage
from wavescope.variants.capture.nodes import dims, is_tensor, lifted_op, operand, value
from wavescope.variants.graph import Graph, Node

_HEAVY = ("linear", "conv", "attention")
_MAX_DEPTH = 3  # heavy operators in a row; longer chains search slowly and repeat less often


@dataclass(frozen=True)
class Site:
    """One subgraph, and the nodes outside it that its inputs and weights stand for."""

    root: fx.Node
    members: frozenset[fx.Node]
    graph: Graph
    inputs: list[fx.Node]
    weights: list[fx.Node]

    @property
    def input_dims(self) -> list[tuple[Any, ...]]:
        return [dims(node) if is_tensor(node) else () for node in self.inputs]


def cut(graph: fx.Graph, stages: dict[fx.Node, Stage]) -> list[Site]:
    roots: dict[fx.Node, fx.Node] = {}
    depths: dict[fx.Node, int] = {}
    for node in reversed(graph.nodes):
        if not (op := lifted_op(node)):
            continue
        owners = {roots.get(user) for user in node.users}
        owner = owners.pop() if len(owners) == 1 else None
        depth = max((depths.get(user, 0) for user in node.users), default=0)
        chained = op == "linear" and all(lifted_op(user) == "linear" for user in node.users)
        if owner is not None and _joins(
            node, owner, depth < _MAX_DEPTH or (chained and _reduces_width(node))
        ):
            roots[node], depths[node] = owner, depth + (op in _HEAVY and not chained)
        else:
            roots[node], depths[node] = node, int(op in _HEAVY)
    members: dict[fx.Node, set[fx.Node]] = {}
    for node, root in roots.items():
        members.setdefault(root, set()).add(node)
    return [_site(node, frozenset(members[node]), stages) for node in graph.nodes if node in members]


def _reduces_width(linear: fx.Node) -> bool:
    outputs, inputs = dims(operand(linear, 1))
    return bool(outputs < inputs)


def _joins(node: fx.Node, root: fx.Node, has_room: bool) -> bool:
    op = lifted_op(node)
    users = {lifted_op(user) for user in node.users}
    if op == "add":
        # A residual sum ends a block, unless only the block's last activation is left.
        return _is_adapter(node) or (list(node.users) == [root] and users == {"activation"})
    if op == "embedding":
        return False
    if op == "norm":
        return True
    if op == "activation" and lifted_op(operand(node)) == "add" and not _is_adapter(operand(node)):
        return False
    shared = len(node.users) > 1 and users not in ({"linear"}, {"columns"})
    return has_room and not shared


def _is_adapter(total: fx.Node) -> bool:
    """Whether both terms are chains of projections from one input."""

    def sources(node: Any) -> set[fx.Node]:
        return {operand(node), *sources(operand(node))} if lifted_op(node) in ("linear", "scale") else set()

    return bool(sources(operand(total)) & sources(operand(total, 1)))


def _site(root: fx.Node, members: frozenset[fx.Node], stages: dict[fx.Node, Stage]) -> Site:
    inputs: list[fx.Node] = []
    weights: list[fx.Node] = []
    made: dict[fx.Node, Node] = {}

    def convert(node: Any, is_table: bool = False) -> Node:
        if node in made:
            return made[node]
        if node in members:
            params = dict(node.kwargs)
            op = params.pop("op")
            args = [arg and convert(arg, op in ("attention", "rotate")) for arg in node.args]
            made[node] = Node(op, *args, **params)
        elif stages[node] is Stage.WEIGHTS and not is_table:
            made[node] = Node("weight", shape=dims(node), index=len(weights))
            if value(node).dtype == torch.bfloat16 and value(root).dtype == torch.float32:
                made[node] = constants.widened(made[node])
            weights.append(node)
        else:
            made[node] = Node("input", index=len(inputs))
            inputs.append(node)
        return made[node]

    return Site(root, members, Graph(convert(root)), inputs, weights)
