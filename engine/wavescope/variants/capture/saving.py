"""A lifted graph as JSON and back, so that loading a plan need not trace the model.

The JSON names operators from fixed lists, and weights by their paths. Nothing in it is executed or imported.
"""

import base64
import keyword
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor, fx

from wavescope.variants.adapters.aten import is_kernel, name, pytree
from wavescope.variants.capture import effects, expressions
from wavescope.variants.capture.export import Trace
from wavescope.variants.capture.lifting import conv
from wavescope.variants.capture.nodes import Described, aten, lifted, value
from wavescope.variants.capture.sizes import SizeSpace
from wavescope.variants.runtime.operators import attention

_ARITHMETIC = "add sub mul truediv floordiv mod pow neg pos abs and_ or_ not_ eq ne lt le gt ge getitem"
_SYMBOLIC = "sym_int sym_float sym_max sym_min sym_not sym_ite sym_sum sym_sqrt"
FUNCTIONS: dict[str, Any] = {
    **{f"operator.{word}": getattr(operator, word) for word in _ARITHMETIC.split()},
    **{f"math.{word}": getattr(math, word) for word in ("floor", "ceil", "trunc", "sqrt", "pow")},
    **{f"torch.{word}": getattr(torch, word) for word in _SYMBOLIC.split()},
    **{
        function.__name__: function
        for function in (
            lifted,
            conv.as_line,
            attention.additive_mask,
            attention.fill,
            attention.nan_hidden_rows,
            attention.simplified_mask,
            attention.split_heads,
        )
    },
}
_NAMES = {function: word for word, function in FUNCTIONS.items()}
# ATen's other private operators skip checks of their operands.
_PRIVATE = {"_assert_async", "_assert_scalar", "_local_scalar_dense", "_safe_softmax", "_softmax", "_to_copy"}
_PRIVATE |= {"_unsafe_view", "_log_softmax", "__and__", "__or__", "__xor__", "__iand__", "__ior__"}
_FORBIDDEN = ("from_file", "set_", "resize")
_KINDS = (torch.dtype, torch.layout, torch.memory_format)
_CONSTANTS = {str(x): x for x in vars(torch).values() if isinstance(x, _KINDS)}
_MAX_CONSTANT_BYTES = 1 << 13  # anything larger may be a weight, and a plan holds none


class UnsavableError(Exception):
    """The graph holds something that is not data. The message names it."""


def graph_to_json(traced: Trace, paths: Sequence[str | None]) -> dict[str, Any]:
    """`paths` are those of the trace's weights, with None for a constant."""
    places = {node: place for place, node in enumerate(traced.graph.nodes)}
    if not all(isinstance(weight, Tensor) for weight in traced.weights.values()):
        raise UnsavableError("control flow, or a block under another grad mode or autocast")
    where = dict(zip(traced.weights, paths, strict=True))
    described = {found: place for place, found in enumerate(dict.fromkeys(map(value, places)))}
    nodes = []
    for node in places:
        entry: dict[str, Any] = {"value": described[value(node)]}
        if node in where:
            entry |= {"weight": where[node]} if where[node] else {"constant": _constant(traced.weights[node])}
        elif node in traced.inputs:
            entry["input"] = traced.inputs.index(node)
        else:
            entry["op"] = "output" if node.op == "output" else _operator_name(node)
            entry["args"] = _encode(list(node.args), places)
            entry["kwargs"] = {key: _encode(given, places) for key, given in node.kwargs.items()}
        nodes.append(entry)
    try:
        return {
            "nodes": nodes,
            "values": list(map(_value_to_json, described)),
            **_sizes_to_json(traced.sizes),
        }
    except KeyError as error:
        raise UnsavableError(f"a size computed with {error}") from error


def sizes_from_json(saved: dict[str, Any]) -> SizeSpace:
    symbols = _symbols(saved)
    described = {node["input"]: saved["values"][node["value"]] for node in saved["nodes"] if "input" in node}
    inputs = [_value_from_json(described[index], symbols) for index in range(len(described))]
    return SizeSpace(
        [found.shape for found in inputs],
        [(found.dtype, found.device) for found in inputs],
        {symbols[symbol]: (int(index), int(dim)) for symbol, (index, dim) in saved["symbols"].items()},
        *(
            {expressions.from_json(condition, symbols): bool(flag) for condition, flag in saved[key]}
            for key in ("guards", "questions")
        ),
    )


def graph_from_json(
    saved: dict[str, Any], tensors: Mapping[str, Tensor], results: pytree.TreeSpec, patterns: int
) -> Trace:
    symbols = _symbols(saved)
    values = [_value_from_json(found, symbols) for found in saved["values"]]
    graph, inputs = fx.Graph(), {}
    nodes: list[fx.Node] = []
    weights: dict[fx.Node, Any] = {}
    for entry in saved["nodes"]:
        if "op" not in entry:
            node = graph.placeholder(f"given_{len(nodes)}")
            if "input" in entry:
                inputs[entry["input"]] = node
            else:
                weights[node] = tensors[entry["weight"]] if "weight" in entry else _tensor(entry["constant"])
        elif entry["op"] == "output":
            node = graph.output(*_decode(entry["args"], nodes))
        elif not all(key.isidentifier() and not keyword.iskeyword(key) for key in entry["kwargs"]):
            raise ValueError("not the name of an argument")
        else:
            kwargs = {key: _decode(given, nodes) for key, given in entry["kwargs"].items()}
            args = tuple(_decode(entry["args"], nodes))
            node = graph.create_node("call_function", _operator(entry["op"]), args, kwargs, f"n{len(nodes)}")
        node.meta["val"] = values[entry["value"]]
        if any(effects.base(target).op == "placeholder" for target in effects.written(node)):
            raise ValueError("a graph may not write to its inputs or weights")
        nodes.append(node)
    ordered = [inputs[index] for index in range(len(inputs))]
    return Trace(graph, ordered, weights, sizes_from_json(saved), results, patterns)


def weight_paths(saved: dict[str, Any]) -> list[str | None]:
    return [node.get("weight") for node in saved["nodes"] if "weight" in node or "constant" in node]


def _allowed(word: str, target: Any) -> bool:
    return (word in _PRIVATE or not word.startswith(("_", *_FORBIDDEN))) and is_kernel(target)


def _operator_name(node: fx.Node) -> str:
    if name(node) and _allowed(name(node), node.target):
        return str(node.target)
    if node.op != "call_function" or node.target not in _NAMES:
        raise UnsavableError(f"the operator {node.target}")
    return _NAMES[node.target]


def _operator(text: str) -> Any:
    if text in FUNCTIONS:
        return FUNCTIONS[text]
    space, word, overload = text.split(".")
    if space != "aten" or not _allowed(word, target := getattr(getattr(aten, word), overload)):
        raise ValueError(f"a plan cannot name {text}")
    return target


def _encode(given: Any, places: Mapping[fx.Node, int]) -> Any:
    if isinstance(given, fx.Node):
        return {"node": places[given]}
    if isinstance(given, list):
        return [_encode(item, places) for item in given]
    if isinstance(given, tuple):
        return {"tuple": _encode(list(given), places)}
    if isinstance(given, torch.device):
        return {"device": str(given)}
    if isinstance(given, _KINDS):
        return {"torch": str(given)}
    if type(given) is float and not math.isfinite(given):
        return {"float": str(given)}
    if given is None or type(given) in (bool, int, float, str):
        return given
    raise UnsavableError(f"an argument that is a {type(given).__name__}")


def _decode(saved: Any, nodes: Sequence[fx.Node]) -> Any:
    if isinstance(saved, list):
        return [_decode(item, nodes) for item in saved]
    if not isinstance(saved, dict):
        return saved
    [(kind, held)] = saved.items()
    if kind == "node":
        return nodes[held]
    if kind == "tuple":
        return tuple(_decode(held, nodes))
    readers: dict[str, Any] = {"device": torch.device, "torch": _CONSTANTS.__getitem__, "float": float}
    return readers[kind](held)


def _constant(tensor: Tensor) -> dict[str, Any]:
    if tensor.layout != torch.strided or tensor.nbytes > _MAX_CONSTANT_BYTES:
        raise UnsavableError(f"a tensor of shape {list(tensor.shape)} that is no attribute of the model")
    held = tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
    kind = {"dtype": str(tensor.dtype), "device": str(tensor.device), "shape": list(tensor.shape)}
    return {**kind, "bytes": base64.b64encode(held).decode()}


def _tensor(saved: dict[str, Any]) -> Tensor:
    held = torch.tensor(list(base64.b64decode(saved["bytes"])), dtype=torch.uint8)
    dtype: Any = _CONSTANTS[saved["dtype"]]
    return held.view(dtype).view(saved["shape"]).to(saved["device"])


def _value_to_json(found: Any) -> Any:
    if not isinstance(found, Described):
        return None if found is None else {"size": expressions.to_json(found)}
    shape = list(map(expressions.to_json, found.shape))
    return {"shape": shape, "dtype": str(found.dtype), "device": str(found.device), "dense": found.contiguous}


def _value_from_json(saved: Any, symbols: Mapping[str, Any]) -> Any:
    def size(held: Any) -> Any:
        return held if isinstance(held, int) else expressions.from_json(held, symbols)

    if saved is None or "size" in saved:
        return saved and size(saved["size"])
    dtype: Any = _CONSTANTS[saved["dtype"]]
    return Described(
        tuple(map(size, saved["shape"])), dtype, torch.device(saved["device"]), bool(saved["dense"])
    )


def _sizes_to_json(sizes: SizeSpace) -> dict[str, Any]:
    return {
        "symbols": {symbol.name: place for symbol, place in sizes.places.items()},
        "guards": [[expressions.to_json(guard), own] for guard, own in sizes.guards.items()],
        "questions": [[expressions.to_json(asked), answer] for asked, answer in sizes.questions.items()],
    }


def _symbols(saved: dict[str, Any]) -> dict[str, Any]:
    return {symbol: sympy.Symbol(symbol, integer=True, positive=True) for symbol in saved["symbols"]}
