"""From a variant's graph to kernel calls, with each weight in the layout that its kernel streams."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from wavescope.kernels.cpu.elements import NAMES
from wavescope.variants import constants
from wavescope.variants.graph import Graph, Node, walk
from wavescope.variants.runtime.operators import attention, conv, linear, pointwise, weights

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **weights.KERNELS,
    **pointwise.KERNELS,
    **attention.KERNELS,
    **linear.KERNELS,
    **conv.KERNELS,
}

OWN_KERNELS = {name for name in FUNCTIONS if name.endswith((".own", ".packed", ".tuned"))}
OWN_KERNELS |= {"conv.gemm", "conv.winograd"}


@dataclass(frozen=True, slots=True)
class Schedule:
    """Kernel calls in order; the last gives the result."""

    steps: list[Node]
    inputs: list[Node]
    constants: list[Node]

    def derived(self, itemsize: int = 4) -> dict[Node, int]:
        """The bytes of each weight that must be kept beside the model's own."""
        return {node: size_bytes(node, itemsize) for node in self.constants if not constants.is_view(node)}


def size_bytes(constant: Node, itemsize: int) -> int:
    if "precision" not in constant.params:
        return math.prod(constant.dims) * itemsize
    return constant.dims[0] * NAMES[constant["precision"]].column_bytes(math.prod(constant.dims[1:]))


def lower(graph: Graph) -> Schedule:
    lowered: dict[Node, Node] = {}
    # Beside our GEMM, plain arithmetic is ours too, so that one tape holds the whole subgraph.
    taped = any(node["kernel"] in ("packed", "tuned") for node in graph.find("linear"))
    for node in graph.nodes:
        args = [arg and lowered.get(arg, arg) for arg in node.args]
        params = dict(node.params)
        kernel = params.pop("kernel", "own" if taped and f"{node.op}.own" in FUNCTIONS else None)
        if node.op == "linear":
            lowered[node] = _linear(kernel, node.arg(1), args, params)
        elif node.op == "embedding":
            table = constants.narrowed(node.arg(1)) or node.arg(1)
            table = _packed("pack.linear", node.arg(1), None, params)[0] if kernel == "gather" else table
            lowered[node] = Node(f"embedding.{kernel}", args[0], table)
        elif node.op == "conv":
            lowered[node] = _conv(kernel, node.arg(1), args, params)
        else:
            lowered[node] = Node(f"{node.op}.{kernel}" if kernel else node.op, *args, **params)
    nodes = walk(lowered[graph.root])
    used = {arg: None for node in nodes for arg in node.args if arg and arg.constant}
    return Schedule([n for n in nodes if n.op != "input"], [n for n in nodes if n.op == "input"], list(used))


def _packed(op: str, weight: Node, bias: Node | None, params: dict[str, Any]) -> tuple[Node, dict[str, Any]]:
    """The packed weight, which precisions of one storage share, and how the kernel is to read it."""
    narrow = constants.narrowed(weight)
    name = params.get("precision", narrow and "bf16-bf16")
    stored = {"precision": str(NAMES[name].stored)} if name else {}
    return Node(op, narrow or weight, bias, shape=weight.dims, **stored), {"precision": name} if name else {}


def own_kernel(step: Node, kernel: Callable[..., Any]) -> Callable[..., Any] | None:
    """The step's kernel if it is ours, or else one of ours that takes the same operands."""
    if step.op in OWN_KERNELS:
        return kernel
    twin = FUNCTIONS.get(f"{step.op.partition('.')[0]}.own")
    return twin and partial(twin, **step.params)


def _linear(kernel: str, weight: Node, args: list[Node | None], params: dict[str, Any]) -> Node:
    x, _, bias, residual = args
    if kernel in ("packed", "tuned"):
        packed, reading = _packed("pack.linear", weight, bias, params)
        return Node(f"linear.{kernel}", x, packed, residual, activation=params["activation"], **reading)
    if kernel == "vendor" and (narrow := constants.narrowed(weight)):
        kernel, args = "bf16", [x, narrow, bias, residual]
    elif kernel == "onednn":
        args = [x, Node("pack.linear_onednn", weight, shape=weight.dims), bias, residual]
    return Node(f"linear.{kernel}", *args, activation=params["activation"])


def _conv(kernel: str, weight: Node, args: list[Node | None], params: dict[str, Any]) -> Node:
    x, _, bias, residual = args
    window = {key: value for key, value in params.items() if key != "activation"}
    common = {key: params[key] for key in ("padding", "activation")}
    if kernel == "gemm":
        filters, reading = _packed("pack.patches", weight, bias, params)
        common |= {"window": weight.dims[2:], "stride": params["stride"]}
        return Node("conv.gemm", x, filters, residual, **common, **reading)
    if kernel in ("winograd2", "winograd4"):
        side = int(kernel[-1])
        filters = Node("pack.winograd", weight, bias, shape=(*weight.dims[:2], side + 2, side + 2), side=side)
        return Node("conv.winograd", x, filters, residual, **common)
    if kernel == "onednn":
        filters = Node("pack.conv_onednn", weight, shape=weight.dims, **window)
        return Node("conv.onednn", x, filters, bias, residual, activation=params["activation"])
    if kernel == "channels_last" and weight.dims[2:] != (1, 1):
        weight = Node("pack.channels_last", weight, shape=weight.dims)
    return Node(f"conv.{kernel}", x, weight, bias, residual, **params)
