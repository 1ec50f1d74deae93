"""Constant folding: a fixed scale or shift moves into the weights of the operator beside it."""

from collections.abc import Iterator

from wavescope.variants import constants
from wavescope.variants.graph import Graph, Node
from wavescope.variants.search.rules.rule import Match, Rule, Target, unfused


def _batch_norm(graph: Graph, _: Target) -> Iterator[Match]:
    for norm in graph.find("batch_norm"):
        conv = norm.arg(0)
        if unfused(conv, "conv") and graph.single_use(conv):
            factors = constants.times(constants.rsqrt(norm.arg(4), norm["eps"]), norm.args[1])
            centred = constants.plus(conv.args[2], constants.scaled(norm.arg(3), -1.0))
            bias = constants.plus(constants.times(factors, centred), norm.args[2])
            weight = constants.times_rows(conv.arg(1), factors)
            yield conv, {norm: conv.copy_with(conv.arg(0), weight, bias, None)}


BATCH_NORM = Rule(
    "fold_batch_norm",
    "Batch normalisation moves into the convolution's weights.",
    _batch_norm,
    0.2,
    always_profitable=True,
)


def _norm(graph: Graph, _: Target) -> Iterator[Match]:
    for norm in graph.find("norm"):
        source, gain, shift = norm.args
        users = graph.users[norm]
        if (gain or shift) and users and all(user.op == "linear" and user.args[3] is None for user in users):
            plain = norm.copy_with(source, None, None)
            yield norm, {user: _with_norm(user, plain, gain, shift) for user in users}


def _with_norm(linear: Node, source: Node, gain: Node | None, shift: Node | None) -> Node:
    weight = linear.arg(1)
    bias = constants.plus(linear.args[2], shift and constants.product(weight, shift))
    return linear.copy_with(source, constants.times(weight, gain), bias, None)


NORM = Rule("fold_norm", "A norm's gain and shift move into the next projections.", _norm, -0.01)


def _times(factor: Node, constant: Node, by_row: bool) -> Node:
    if factor.op == "scale":
        return constants.scaled(constant, factor["by"])
    return (constants.times_rows if by_row else constants.times)(constant, factor.arg(1))


def _scale(graph: Graph, _: Target) -> Iterator[Match]:
    for factor in graph.find("scale", "gain"):
        source = factor.arg(0)
        users = graph.users[factor]
        absorbs = unfused(source, "linear") or (unfused(source, "conv") and factor.op == "scale")
        if absorbs and graph.single_use(source):
            weight, bias = (arg and _times(factor, arg, by_row=True) for arg in source.args[1:3])
            yield source, {factor: source.copy_with(source.arg(0), weight, bias, None)}
        elif users and all(user.op == "linear" and user.args[3] is None for user in users):
            weights = {user: _times(factor, user.arg(1), by_row=False) for user in users}
            yield users[0], {user: user.copy_with(source, weights[user], *user.args[2:]) for user in users}


SCALE = Rule(
    "fold_scale",
    "A constant factor moves into the projection beside it.",
    _scale,
    0.15,
    always_profitable=True,
)


def _bias(graph: Graph, _: Target) -> Iterator[Match]:
    for shift in graph.find("shift"):
        linear = shift.arg(0)
        if unfused(linear, "linear") and graph.single_use(linear):
            bias = constants.plus(linear.args[2], shift.arg(1))
            yield linear, {shift: linear.copy_with(*linear.args[:2], bias, None)}


BIAS = Rule(
    "fold_bias", "A constant added after a projection becomes its bias.", _bias, 0.15, always_profitable=True
)
