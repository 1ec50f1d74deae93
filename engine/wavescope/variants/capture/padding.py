"""Trace what `nn.TransformerEncoder` does with padding at inference.

Without gradients it drops trailing padding and hands back zeros there. A trace takes its other path, which
leaves numbers at those positions.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def zeroed_padding(model: nn.Module) -> Iterator[None]:
    with ExitStack() as hooks:
        for part in model.modules() if torch.backends.mha.get_fastpath_enabled() else ():
            if isinstance(part, nn.TransformerEncoder) and part.use_nested_tensor and not part.training:
                _hook(part, hooks)
        yield


def _hook(encoder: nn.TransformerEncoder, hooks: ExitStack) -> None:
    def zero(_: nn.Module, args: Any, kwargs: dict[str, Any], result: Tensor) -> Tensor:
        padding = kwargs.get("src_key_padding_mask")
        if padding is None or kwargs.get("src_mask") is not None or result.dim() != 3:
            return result
        padded = padding != 0
        trailing = (padded == (padded.cumsum(1) > 0)).all()
        return result.masked_fill((padded & trailing).unsqueeze(2), 0.0)

    hooks.enter_context(encoder.layers[-1].register_forward_hook(zero, with_kwargs=True))
