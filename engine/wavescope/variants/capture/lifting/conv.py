"""Recognise convolutions. One over a line is lifted as a convolution over an image of one row."""

from typing import Any

from torch import Tensor, fx

from wavescope.variants.adapters.aten import name
from wavescope.variants.capture.lifting.lifter import Lifter
from wavescope.variants.capture.nodes import arguments, aten, dims, lifted_op, operand, value


def pair(sizes: Any) -> tuple[int, ...]:
    return (sizes, sizes) if isinstance(sizes, int) else tuple(sizes * 2)[:2]


def over_image(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    if name(node) != "conv2d" or len(dims(node)) != 4 or not (window := _window(lifter, node)):
        return None
    given = arguments(node)
    return lifter.make(node, "conv", given["input"], given["weight"], given["bias"], None, **window)


def over_line(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    if name(node) != "conv1d" or len(dims(node)) != 3 or not (window := _window(lifter, node)):
        return None
    given = arguments(node)
    for key, first in (("stride", 1), ("padding", 0), ("dilation", 1)):
        window[key] = (first, window[key][1])
    x, weight = (_as_image(lifter, node, given[key]) for key in ("input", "weight"))
    return _to_line(lifter, node, lifter.make(node, "conv", x, weight, given["bias"], None, **window))


def keep_as_image(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    """What follows a convolution over a line stays an image too, so that both are in one subgraph."""
    op = lifted_op(node)
    lines: Any = node.args if op == "add" else node.args[:1]
    if op not in ("activation", "batch_norm", "add") or all(line.target is not as_line for line in lines):
        return None
    operands: list[Any] = [*(_as_image(lifter, node, line) for line in lines), *node.args[len(lines) :]]
    params = {key: given for key, given in node.kwargs.items() if key != "op"}
    return _to_line(lifter, node, lifter.make(node, op, *operands, **params))


def join_images(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    again = node.target is aten.unsqueeze.default and operand(node, 1) == 2
    return operand(operand(node)) if again and operand(node).target is as_line else None


def _window(lifter: Lifter, node: fx.Node) -> dict[str, Any] | None:
    given = arguments(node)
    if not (lifter.varies(given["input"]) and lifter.constant(given["weight"], given["bias"])):
        return None
    if isinstance(given["padding"], str):
        sides = pair(dims(given["weight"])[2:])
        reach = [(size - 1) * step for size, step in zip(sides, pair(given["dilation"]), strict=True)]
        if given["padding"] == "same" and any(extent % 2 for extent in reach):
            return None
        given["padding"] = [extent // 2 if given["padding"] == "same" else 0 for extent in reach]
    window = {key: pair(given[key]) for key in ("stride", "padding", "dilation")}
    if not all(isinstance(size, int) for size in (given["groups"], *sum(window.values(), ()))):
        return None
    return {**window, "groups": given["groups"], "activation": None, "kernel": "vendor"}


def as_line(image: Tensor) -> Tensor:
    return image.squeeze(2)


def _as_image(lifter: Lifter, before: fx.Node, line: Any) -> fx.Node:
    return lifter.insert(before, aten.unsqueeze.default, line, 2, fake=value(line).unsqueeze(2))


def _to_line(lifter: Lifter, like: fx.Node, image: fx.Node) -> fx.Node:
    image.meta["val"] = value(like).unsqueeze(2)
    return lifter.insert(like, as_line, image, fake=value(like))
