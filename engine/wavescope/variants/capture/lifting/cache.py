"""Writes to a key-value cache. They count as pure, since writing the same rows twice is harmless."""

import torch
from torch import fx

from wavescope.variants.capture.lifting.attention import unsplit
from wavescope.variants.capture.lifting.lifter import Lifter
from wavescope.variants.capture.nodes import dims, operand, value
from wavescope.variants.runtime.operators.attention import fill

_LIBRARY = torch.library.Library("wavescope", "FRAGMENT")  # type: ignore[no-untyped-call]
for _name in ("append", "fill"):
    _LIBRARY.define(f"{_name}(Tensor room, Tensor new) -> Tensor")  # type: ignore[no-untyped-call]
    torch.library.register_fake(
        f"wavescope::{_name}", lambda room, _: room.new_empty(room.shape), lib=_LIBRARY
    )

APPEND = torch.ops.wavescope.append.default
"""`room`, [batch, heads, tokens, width], with `new` written over its last tokens. Only for tracing."""
FILL = torch.ops.wavescope.fill.default
"""`room` with `new` written over all of it, which only the first call of a generation has to do."""


def match(lifter: Lifter, node: fx.Node) -> fx.Node | None:
    if node.target is APPEND:
        return lifter.make(node, "append", operand(node), unsplit(operand(node, 1)), heads=dims(node)[1])
    if node.target is FILL:
        return lifter.insert(node, fill, operand(node), operand(node, 1), fake=value(node))
    return None
