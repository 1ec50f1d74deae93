"""Algebra on weights. Rules build these expressions; they are computed once, when a variant is bound."""

import numpy as np

from wavescope.variants.graph import Node


def is_view(node: Node) -> bool:
    """Whether the constant shares the memory of the model's own weight."""
    return node.op == "weight" or (node.op in ("const.rows", "const.reshape") and is_view(node.arg(0)))


def widened(x: Node) -> Node:
    """A bf16 weight, in a graph that computes in fp32."""
    return Node("const.widened", x, shape=x.dims)


def narrowed(x: Node) -> Node | None:
    """The constant in bf16, if it only rearranges bf16 weights."""
    if x.op == "const.widened":
        return x.arg(0)
    parts = [narrowed(arg) for arg in x.args if arg]
    return (
        x.copy_with(*parts)
        if x.op in ("const.rows", "const.reshape", "const.concat") and all(parts)
        else None
    )


def rows(x: Node, start: int, stop: int) -> Node:
    if x.op == "const.concat":
        first = 0
        for part in filter(None, x.args):
            if (first, first + part.dims[0]) == (start, stop):
                return part
            first += part.dims[0]
    if (start, stop) == (0, x.dims[0]):
        return x
    return Node("const.rows", x, shape=(stop - start, *x.dims[1:]), start=start, stop=stop)


def reshape(x: Node, *sizes: int) -> Node:
    return x if x.dims == sizes else Node("const.reshape", x, shape=sizes, sizes=sizes)


def concat(parts: list[Node]) -> Node:
    shape = (sum(part.dims[0] for part in parts), *parts[0].dims[1:])
    whole = parts[0].args[0] if parts[0].op == "const.rows" else None
    if whole and whole.dims == shape:
        starts = np.cumsum([0, *(part.dims[0] for part in parts)]).tolist()
        if parts == [rows(whole, *starts[index : index + 2]) for index in range(len(parts))]:
            return whole
    return Node("const.concat", *parts, shape=shape)


def zero_bias(weight: Node) -> Node:
    return Node("const.zeros", weight, shape=weight.dims[:1])


def times(x: Node, y: Node | None) -> Node:
    return Node("const.times", x, y, shape=np.broadcast_shapes(x.dims, y.dims)) if y else x


def times_rows(weight: Node, factors: Node) -> Node:
    """Each output channel of the weight times its own factor."""
    return times(weight, reshape(factors, weight.dims[0], *[1] * (len(weight.dims) - 1)))


def plus(x: Node | None, y: Node | None) -> Node | None:
    """The sum, where None stands for zero."""
    return Node("const.plus", x, y, shape=x.dims) if x and y else x or y


def scaled(x: Node, by: float) -> Node:
    return Node("const.scaled", x, shape=x.dims, by=by)


def product(matrix: Node, other: Node) -> Node:
    return Node("const.product", matrix, other, shape=(matrix.dims[0], *other.dims[1:]))


def rsqrt(x: Node, eps: float) -> Node:
    return Node("const.rsqrt", x, shape=x.dims, eps=eps)
