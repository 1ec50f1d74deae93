"""Recognise projections, convolutions, norms and arithmetic, by pattern. Anything else is left alone."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from wavescope.variants.adapters.aten import name
from wavescope.variants.capture.export import Trace
from wavescope.variants.capture.lifting import activation, attention, cache, conv, rotation, widening
from wavescope.variants.capture.lifting.lifter import Lifter
from wavescope.variants.capture.nodes import (
    RESHAPES,
    arguments,
    aten,
    dims,
    is_last,
    is_plain,
    lifted_op,
    operand,
    value,
)
from wavescope.variants.capture.simplify import cse, dce

Pattern = Callable[[Lifter, fx.Node], fx.Node | None]

_SPLITS = ("split", "chunk", "split_with_sizes")


def lift(traced: Trace) -> None:
    for patterns in _passes(traced.patterns):
        lifter = Lifter(traced)
        for node in list(traced.graph.nodes):
            if node.op == "call_function" and lifter.varies(node):
                for pattern in patterns:
                    if replacement := pattern(lifter, node):
                        node.replace_all_uses_with(replacement)
                        break
        dce(traced.graph)
    if traced.patterns > 2:
        widening.keep_weights_narrow(traced.graph)
        dce(traced.graph)
    cse(traced.graph)


def _passes(version: int) -> list[list[Pattern]]:
    # Chains go first: once their pieces are lifted one by one, they no longer match.
    chains: list[Pattern] = [activation.match, _rms_chain, attention.merge_heads]
    singles: list[Pattern] = [_linear, _unflattened, _batch_norm, _max_pool, _norm, _arithmetic, _columns]
    if version < 2:
        return [[*chains, attention.match], [*singles, conv.over_image]]
    return [
        [*chains, rotation.match, cache.match, attention.match_grouped],
        [*singles, conv.over_image, conv.over_line, *[_embedding] * (version > 2)],
        [conv.keep_as_image],
        [conv.join_images],
    ]


def _projection(lifter: Lifter, like: fx.Node, x: Any, weight: Any, bias: Any) -> fx.Node:
    return lifter.make(like, "linear", x, weight, bias, None, activation=None, kernel="vendor")


def _linear(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    given = arguments(node) if name(node) else {}
    if name(node) == "linear":
        x, weight, bias = given.values()
    elif name(node) == "addmm" and given["alpha"] == given["beta"] == 1:
        x, weight, bias = given["mat1"], given["mat2"], given["self"]
    elif name(node) in ("matmul", "mm"):
        x, weight, bias = operand(node), operand(node, 1), None
    else:
        return None
    if not (
        lifter.varies(x)
        and lifter.constant(weight, bias)
        and len(dims(weight)) == 2
        and 0 not in dims(weight)
    ):
        return None
    if bias and dims(bias) != dims(node)[-1:]:
        return None
    if name(node) != "linear":
        weight = lifter.insert(node, aten.t.default, weight, fake=value(weight).t())
    return _projection(lifter, node, x, weight, bias)


def _embedding(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    """A table of tokens, which can then be rounded with the projection that it is tied to."""
    if name(node) != "embedding" or not lifter.varies(node) or operand(node, 1) in lifter.volatile:
        return None
    table, ids = node.args[:2]
    if lifter.constant(table) and value(node).dtype == torch.float32 and value(node).device.type == "cpu":
        return lifter.make(node, "embedding", ids, table, kernel="vendor")  # type: ignore[arg-type]
    return None


def _unflattened(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    """A projection between a reshape to two dimensions and a reshape back."""
    if name(node) not in RESHAPES or lifted_op(flat := operand(node)) != "linear" or len(flat.users) > 1:
        return None
    if name(operand(flat)) not in RESHAPES or not lifter.varies(x := operand(operand(flat))):
        return None
    if dims(x)[-1:] == dims(operand(flat))[-1:] and dims(node) == (*dims(x)[:-1], dims(flat)[-1]):
        return _projection(lifter, node, x, *flat.args[1:3])
    return None


def _batch_norm(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    if name(node) != "batch_norm" or (given := arguments(node))["training"]:
        return None
    weights = [given[key] for key in ("weight", "bias", "running_mean", "running_var")]
    if lifter.varies(given["input"]) and lifter.constant(*weights):
        return lifter.make(node, "batch_norm", given["input"], *weights, eps=given["eps"])
    return None


def _max_pool(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    if name(node) != "max_pool2d" or len(dims(node)) != 4 or len(node.all_input_nodes) > 1:
        return None
    given = arguments(node)
    if given["ceil_mode"] or conv.pair(given["dilation"]) != (1, 1) or not lifter.varies(operand(node)):
        return None
    window, padding = conv.pair(given["kernel_size"]), conv.pair(given["padding"])
    stride = conv.pair(given["stride"] or window)
    return lifter.make(
        node, "max_pool", operand(node), window=window, stride=stride, padding=padding, kernel="vendor"
    )


def _norm(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    if name(node) not in ("layer_norm", "rms_norm"):
        return None
    given = arguments(node)
    x, gain, shift = given["input"], given["weight"], given.get("bias")
    if len(given["normalized_shape"]) == 1 and lifter.varies(x) and lifter.constant(gain, shift):
        eps = torch.finfo(value(node).dtype).eps if given["eps"] is None else given["eps"]
        return lifter.make(
            node, "norm", x, gain, shift, eps=eps, centre=name(node) == "layer_norm", kernel="vendor"
        )
    return None


def _rms_chain(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    """x * rsqrt(mean(x ** 2) + eps), as most language models spell it."""
    if name(node) != "mul":
        return None
    for x, root in ((operand(node), operand(node, 1)), (operand(node, 1), operand(node))):
        if name(root) != "rsqrt" or not is_plain(total := operand(root), "add"):
            continue
        mean, eps = total.args
        if _is_mean_square(mean, x) and isinstance(eps, float) and _alike(lifter, x, node):
            return lifter.make(node, "norm", x, None, None, eps=eps, centre=False, kernel="vendor")
    return None


def _is_mean_square(mean: Any, x: fx.Node) -> bool:
    if name(mean) != "mean" or not (given := arguments(mean)).get("keepdim"):
        return False
    square = (name(operand(mean)), operand(mean).args)
    last = len(given["dim"] or ()) == 1 and is_last(given["dim"][0], mean)
    return last and square in (("pow", (x, 2)), ("mul", (x, x)), ("square", (x,)))


def _alike(lifter: Lifter, x: Any, node: fx.Node) -> bool:
    return lifter.varies(x) and dims(x) == dims(node) and value(x).dtype == value(node).dtype


def _arithmetic(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    kind = name(node)
    if not is_plain(node, "add", "mul", "div"):
        return None
    x, y = operand(node), operand(node, 1)
    if kind != "div" and not _alike(lifter, x, node):
        x, y = y, x
    if not _alike(lifter, x, node):
        return None
    if isinstance(y, int | float):
        return (
            lifter.make(node, "scale", x, by=1 / y if kind == "div" else y) if kind != "add" and y else None
        )
    if kind == "div":
        return None
    if _alike(lifter, y, node):
        return lifter.make(node, kind, x, y)
    if not (
        lifter.constant(y) and dims(y) and dims(y) == dims(node)[-1:] and value(y).dtype == value(node).dtype
    ):
        return None
    if kind == "mul" and lifted_op(x) == "norm" and x.args[1:] == (None, None) and len(x.users) == 1:
        return lifter.make(
            node, "norm", operand(x), y, None, **{k: v for k, v in x.kwargs.items() if k != "op"}
        )
    return lifter.make(node, "gain" if kind == "mul" else "shift", x, y)


def _columns(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    """One part of a projection's result."""
    if node.target is not operator.getitem or name(split := operand(node)) not in _SPLITS:
        return None
    if lifted_op(wide := operand(split)) != "linear" or not is_last(arguments(split)["dim"], node):
        return None
    widths = [part.shape[-1] for part in value(split)]
    if not all(isinstance(width, int) and width for width in widths):
        return None
    start = sum(widths[: operand(node, 1)])
    return lifter.make(node, "columns", wide, start=start, stop=start + widths[operand(node, 1)])
