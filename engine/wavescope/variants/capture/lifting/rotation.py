"""Recognise rotary position embeddings: x * cos + [-second half, first half] * sin."""

import operator
from typing import Any

from torch import fx

from wavescope.variants.adapters.aten import name
from wavescope.variants.capture.lifting.attention import split_again, unsplit
from wavescope.variants.capture.lifting.lifter import Lifter
from wavescope.variants.capture.nodes import arguments, dims, is_last, is_plain, is_tensor, operand, value


def match(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    if not is_plain(node, "add") or len(dims(node)) != 4:
        return None
    _, heads, _, width = dims(node)
    if not (isinstance(heads, int) and isinstance(width, int)) or width % 2:
        return None
    for straight, crossed in (node.args, node.args[::-1]):
        for turned, sin in _factors(crossed):
            for x, cos in _factors(straight):
                fits = _rotate_half_source(turned) is x and lifter.varies(x) and dims(x) == dims(node)
                if fits and all(_is_table(lifter, table, x) for table in (cos, sin)):
                    merged = lifter.make(node, "rotate", unsplit(x), cos, sin, heads=heads, kernel="vendor")
                    return split_again(lifter, node, merged)
    return None


def _factors(node: Any) -> list[Any]:
    both = name(node) == "mul" and all(map(is_tensor, node.args))
    return [node.args, node.args[::-1]] if both else []


def _is_table(lifter: Lifter, table: fx.Node, x: fx.Node) -> bool:
    alike = dims(table)[-1:] == dims(x)[-1:] and value(table).dtype == value(x).dtype
    return alike and table not in lifter.volatile


def _rotate_half_source(node: fx.Node) -> Any:
    if name(node) not in ("cat", "concat") or not is_last(arguments(node)["dim"], node):
        return None
    if len(parts := operand(node)) != 2 or name(parts[0]) != "neg":
        return None
    source = _halved(parts[1], 0)
    return source if source is _halved(operand(parts[0]), 1) else None


def _halved(node: fx.Node, half: int) -> Any:
    """The tensor of whose last dimension this is the first (0) or second (1) half."""
    if node.target is operator.getitem and name(cut := operand(node)) in ("chunk", "split"):
        placed = operand(node, 1) == half
    elif name(cut := node) == "slice" and arguments(cut)["step"] == 1:
        placed = (arguments(cut)["start"] or 0) == half * dims(node)[-1]
    else:
        return None
    whole = operand(cut)
    return whole if placed and dims(whole) == (*dims(node)[:-1], 2 * dims(node)[-1]) else None
