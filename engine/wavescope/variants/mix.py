"""Mixed precision: which of a model's layers are rounded, to what, and at which shapes."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from wavescope.kernels.cpu.elements import NAMES
from wavescope.variants import constants
from wavescope.variants.accuracy import Accuracy
from wavescope.variants.graph import Graph, Node

EXACT = "exact"
"""In place of a precision: the layer multiplies the weights that the model has by fp32 activations."""
Precisions = dict[int, list[tuple[str, ...]]]
"""[site][sample][layer]"""
_KERNELS = {"linear": ("packed", "tuned"), "conv": ("gemm",), "embedding": ("gather",)}


@dataclass(frozen=True)
class Mix:
    """Calls take all their precisions from the nearest sample, since only whole sets were checked."""

    max_error: float
    variants: dict[int, str]  # the variant of each class whose layers are rounded
    precisions: Precisions  # of each site of those classes
    weights: str  # a digest of the weights on which the error was measured
    accuracy: Accuracy | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(saved: dict[str, Any], samples: int) -> "Mix":
        precisions = {int(site): list(map(tuple, rows)) for site, rows in saved["precisions"].items()}
        names = {name for rows in precisions.values() for row in rows for name in row}
        if not names <= {EXACT, *NAMES} or any(len(rows) != samples for rows in precisions.values()):
            raise ValueError("expected a known precision for each layer at each sample")
        if not 0 < float(saved["max_error"]) < math.inf:
            raise ValueError("expected a positive bound")
        return Mix(
            float(saved["max_error"]),
            {int(index): str(variant) for index, variant in saved["variants"].items()},
            precisions,
            str(saved["weights"]),
            saved["accuracy"] and Accuracy(**saved["accuracy"]),
        )


def at_all_shapes(precisions: Precisions, sample: int) -> Precisions:
    return {site: [rows[sample]] * len(rows) for site, rows in precisions.items()}


def is_layer(node: Node) -> bool:
    """Whether the operator can take rounded weights."""
    dense = node.op != "conv" or (node["groups"] == 1 and node["dilation"] == (1, 1))
    return node.op in _KERNELS and dense


def layers(graph: Graph) -> list[Node]:
    return list(filter(is_layer, graph.nodes))


def depth(layer: Node) -> int:
    """The products in each of its sums."""
    return math.prod(layer.arg(1).dims[1:])


def is_rounded(graph: Graph) -> bool:
    return any("precision" in node.params for node in graph.nodes)


def precision_of(layer: Node) -> str:
    return str(layer.params.get("precision", EXACT))


def at_precision(layer: Node, name: str) -> Node:
    kernels = _KERNELS[layer.op]
    kernel = layer["kernel"] if layer["kernel"] in kernels else kernels[0]
    if name != EXACT:
        name = str(NAMES[name].stored) if layer.op == "embedding" else name  # it has no activations
        return layer.copy_with(kernel=kernel, precision=name)
    if layer.op != "linear":
        return layer
    # Ours even so, or it would cut the one tape that its rounded neighbours are on.
    narrow = {"precision": "bf16-fp32"} if constants.narrowed(layer.arg(1)) else {}
    return layer.copy_with(kernel=kernel, **narrow)


def with_precisions(graph: Graph, names: Sequence[str]) -> Graph:
    """The exact graph, with one precision for each of its `layers`."""
    wanted = dict(zip(layers(graph), names, strict=True))
    rebuilt: dict[Node, Node] = {}
    for node in graph.nodes:
        copy = node.copy_with(*(arg and rebuilt.get(arg, arg) for arg in node.args))
        rebuilt[node] = at_precision(copy, wanted[node]) if node in wanted else copy
    return Graph(rebuilt[graph.root])
