"""Recognise attention, as one operator or as two products around a softmax.

The lifted operator reads each operand as [batch, tokens, heads * width] where the model split the
heads itself, or else as [batch, heads, tokens, width]. Its result always has the heads merged.
"""

import math
from typing import Any, NamedTuple

from torch import fx

from wavescope.variants.adapters.aten import name
from wavescope.variants.capture.effects import Stage
from wavescope.variants.capture.lifting.lifter import Lifter
from wavescope.variants.capture.nodes import (
    RESHAPES,
    arguments,
    dims,
    is_last,
    is_plain,
    is_tensor,
    lifted_op,
    operand,
    value,
)
from wavescope.variants.runtime.operators.attention import (
    additive_mask,
    nan_hidden_rows,
    simplified_mask,
    split_heads,
)


class _Parts(NamedTuple):
    query: Any
    key: Any
    value: Any
    mask: Any
    scale: float | None
    causal: bool = False
    mask_keeps: bool = True  # whether True in a boolean mask keeps a score, or hides it


def match(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    return _lift(lifter, node, _fused(node) or _decomposed(node, lifter.volatile))


def match_grouped(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    """As `match`, but where the model repeats its key and value heads, the operator reads them unrepeated."""
    parts = _fused(node) or _decomposed(node, lifter.volatile)
    # On a GPU, PyTorch's fast kernels take grouped heads or a mask, but not both.
    if parts and (value(node).is_cpu or not parts.mask):
        key, values = _unrepeated(parts.key), _unrepeated(parts.value)
        if key and values and (found := _lift(lifter, node, parts._replace(key=key, value=values))):
            return found
    return _lift(lifter, node, parts)


def _lift(lifter: Lifter, node: fx.Node, parts: _Parts | None) -> fx.Node | None:
    if parts is None or not all(lifter.varies(x) and len(dims(x)) == len(dims(node)) for x in parts[:3]):
        return None
    if len(dims(node)) not in (3, 4) or parts.mask in lifter.volatile:
        return None
    query, key, values = (dims(x) if len(dims(x)) == 4 else (dims(x)[0], 1, *dims(x)[1:]) for x in parts[:3])
    static = all(isinstance(size, int) for size in (query[1], key[1], query[3], values[3]))
    if not static or query[0] != key[0] or key[:3] != values[:3] or query[1] % key[1]:
        return None
    if parts.mask and (parts.causal or len(dims(node)) == 3 <= len(dims(parts.mask))):
        return None
    mask = parts.mask and _mask(lifter, node, parts, (query[2], key[2]))
    scale = query[3] ** -0.5 if parts.scale is None else parts.scale
    operands = [unsplit(x) for x in parts[:3]]
    params = {"heads": query[1], "kv_heads": key[1], "scale": scale, "causal": parts.causal}
    merged = lifter.make(node, "attention", *operands, mask, kernel="vendor", **params)
    return merged if len(dims(node)) == 3 else split_again(lifter, node, merged)


def split_again(lifter: Lifter, like: fx.Node, merged: fx.Node) -> fx.Node:
    """A lifted operator's result, whose heads are merged, in the shape of the node that it stands for."""
    (batch, _, tokens, _), (_, heads, _, width) = value(like).shape, dims(like)
    merged.meta["val"] = value(like).new_empty((batch, tokens, heads * width))
    return lifter.insert(like, split_heads, merged, heads, fake=value(like))


def merge_heads(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    """The model's own merging of heads undoes the split that `match` added."""
    if name(node) in RESHAPES and _swaps(swapped := _through_copies(operand(node)), 1, 2):
        split = _through_copies(operand(swapped))
        if split.target is split_heads and lifted_op(merged := operand(split)) and dims(merged) == dims(node):
            return merged  # type: ignore[no-any-return]
    return None


def _mask(lifter: Lifter, node: fx.Node, parts: _Parts, scores: tuple[Any, Any]) -> fx.Node:
    fake = value(parts.mask)
    mask = lifter.insert(node, additive_mask, parts.mask, value(node).dtype, parts.mask_keeps, fake=fake)
    if name(node) != "scaled_dot_product_attention":
        mask = lifter.insert(node, nan_hidden_rows, mask, fake=fake)
    if lifter.stages[mask] is Stage.CALL:
        return mask
    return lifter.insert(node, simplified_mask, mask, dims(parts.mask)[-2:] == scores, fake=None)


def _fused(node: fx.Node) -> _Parts | None:
    if name(node) != "scaled_dot_product_attention" or isinstance(arguments(node)["scale"], fx.Node):
        return None
    given = arguments(node)
    if not isinstance(given["is_causal"], bool):
        return None
    return _Parts(*(given[key] for key in ("query", "key", "value", "attn_mask", "scale", "is_causal")))


def _decomposed(node: fx.Node, volatile: set[fx.Node]) -> _Parts | None:
    if name(node) not in ("matmul", "bmm") or name(softmax := operand(node)) != "softmax":
        return None
    if len(softmax.users) > 1 or not is_last(operand(softmax, 1), softmax):
        return None
    scores = operand(softmax)
    mask = None
    scale = 1.0
    hides = name(scores) == "masked_fill" and operand(scores, 2) == -math.inf
    adds = is_plain(scores, "add") and is_tensor(operand(scores, 1))
    if hides or (adds and value(operand(scores, 1)).dtype == value(node).dtype):
        scores, mask = scores.args[:2]
    while is_plain(scores, "mul", "div") and isinstance(by := operand(scores, 1), int | float) and by:
        scale = scale * (by if name(scores) == "mul" else 1 / by)
        scores = operand(scores)
    if name(scores) not in ("matmul", "bmm") or dims(scores) != dims(softmax) or len(scores.users) > 1:
        return None
    step = softmax
    while step is not scores and step not in volatile:
        step = operand(step)
    key = operand(scores, 1)
    if step in volatile or value(scores).dtype != value(node).dtype or not _swaps(key, -2, -1):
        return None
    return _Parts(operand(scores), operand(key), operand(node, 1), mask, scale, mask_keeps=not hides)


def _swaps(node: Any, first: int, second: int) -> bool:
    """Whether the node exchanges these two dimensions."""
    if name(node) not in ("transpose", "permute") or (rank := len(dims(node))) < 3:
        return False
    order = list(range(rank))
    order[first], order[second] = order[second], order[first]
    if name(node) == "permute":
        return [dim % rank for dim in operand(node, 1)] == order
    return {dim % rank for dim in node.args[1:]} == {first % rank, second % rank}


def _through_copies(node: Any) -> Any:
    while name(node) == "contiguous":
        node = operand(node)
    return node


def _unrepeated(heads: fx.Node) -> Any:
    """The tensor each of whose heads is repeated in `heads`, if there is one."""
    if len(dims(heads := _through_copies(heads))) != 4:
        return None
    if name(heads) == "repeat_interleave" and isinstance(operand(heads, 1), int):
        return operand(heads) if arguments(heads)["dim"] in (1, -3) else None
    if name(heads) not in RESHAPES or name(wide := operand(heads)) != "expand" or len(dims(wide)) != 5:
        return None
    batch, count, repeats, *rest = dims(wide)
    widened = operand(wide)
    fits = dims(widened) == (batch, count, 1, *rest) and dims(heads) == (batch, count * repeats, *rest)
    plain = name(widened) == "unsqueeze" and operand(widened, 1) in (2, -3)
    return operand(widened) if fits and plain else None


def unsplit(heads: fx.Node) -> Any:
    """The [batch, tokens, heads * width] tensor that `heads` is a view of, or else `heads`."""
    swapped = _through_copies(heads)
    if swapped.target is split_heads and lifted_op(operand(swapped)) == "rotate":
        return operand(swapped)
    if len(dims(heads)) == 4 and _swaps(swapped, 1, 2) and name(view := operand(swapped)) in RESHAPES:
        batch, tokens, count, width = dims(view)
        if dims(operand(view)) == (batch, tokens, count * width):
            return operand(view)
    return heads
