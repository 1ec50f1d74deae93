"""Subgraphs in words, for people."""

import json

from wavescope.variants.graph import Graph, Node

_KERNELS = {
    "vendor": "",
    "own": "fused",
    "packed": "packed GEMM",
    "tuned": "packed GEMM, tuned tile",
    "gemm": "packed GEMM",
    "onednn": "oneDNN",
    "swapped": "operands swapped",
    "channels_last": "channels last",
    "winograd2": "Winograd F(2,3)",
    "winograd4": "Winograd F(4,3)",
}


def title(graph: Graph) -> str:
    weighted = graph.find("linear", "conv")
    if attention := graph.find("attention"):
        return f"attention, {attention[0]['heads']} heads"
    if not weighted:
        return _name(graph.root)
    chain = []
    node = weighted[-1] if len(weighted) < 3 else max(weighted, key=_depth)
    while node.op != "input":
        chain += [node.arg(1).dims] if node in weighted else []
        node = node.arg(0)
    widths = "→".join(map(str, [chain[-1][1], *(dims[0] for dims in reversed(chain))]))
    kind = "convolution" if weighted[0].op == "conv" else "projection"
    return f"{kind}{'s' * (len(weighted) > 1)} {widths}"


def _depth(node: Node) -> int:
    return 0 if node.op == "input" else 1 + _depth(node.arg(0))


def drawing(graph: Graph) -> str:
    """The `graph` column of `variant_nodes`."""
    places = {node: place for place, node in enumerate(graph.nodes)}
    boxes = [
        {"text": _text(node), "inputs": [places[arg] for arg in node.args if arg in places]}
        for node in places
    ]
    return json.dumps(boxes, ensure_ascii=False)


def _name(node: Node) -> str:
    if node.op == "norm":
        return ("layer norm" if node["centre"] else "RMS norm") + ("" if any(node.args[1:]) else ", no gain")
    if node.op == "rotate":
        return "rotary embedding"
    if node.op == "append":
        return "append to cache"
    if node.op == "columns":
        return f"columns {node['start']}:{node['stop']}"
    return str(node.params.get("kind", node.op.replace("_", " ")))


def _text(node: Node) -> str:
    head = _name(node)
    notes = []
    if node.op in ("linear", "conv"):
        outputs, inputs, *window = node.arg(1).dims
        head += f" {'×'.join(map(str, window))} {inputs}→{outputs}".replace("  ", " ")
        notes = ["+ residual" if node.args[3] else "", node["activation"] and f"+ {node['activation']}"]
    kernel = node.params.get("kernel", "vendor")
    return "\n".join(filter(None, [head, _KERNELS.get(kernel, kernel), " ".join(filter(None, notes))]))
