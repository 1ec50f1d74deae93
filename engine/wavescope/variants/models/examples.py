"""From a shape such as 1x128 to a call of a model."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from wavescope.errors import LimitError
from wavescope.variants.errors import ShapeError
from wavescope.variants.models.specs import Shape, shape_text

TEXT = ((1, 3), (1, 20), (1, 80), (3, 96))
_PAIRS = ((1, 96, 2), (1, 160, 12), (1, 48, 48), (2, 112, 96))
_MAX_ELEMENTS = 1 << 26

Tokens = Callable[[int, int], Tensor]
"""Gives a batch of so many rows of so many tokens."""


@dataclass(frozen=True)
class LoadedModel:
    model: nn.Module
    pattern: str  # what the sizes of a shape mean
    defaults: Sequence[Shape]
    make: Callable[..., dict[str, Any]]
    reads_text: bool = False  # its examples are cut from real text

    def example(self, shape: Shape) -> dict[str, Any]:
        try:
            inspect.signature(self.make).bind(*shape)
        except TypeError:
            raise ShapeError(
                f"This model's shapes are {self.pattern}; {shape_text(shape)} is not one."
            ) from None
        return self.make(*shape)


def random_tokens(vocabulary: int, device: str, *shape: int) -> Tensor:
    return torch.randint(min(4, vocabulary - 1), vocabulary, shape).to(device)


def random_floats(device: str, *shape: int) -> Tensor:
    if math.prod(shape) > _MAX_ELEMENTS:
        raise LimitError(
            f"An input of shape {shape_text(shape)} is past the limit of {_MAX_ELEMENTS:,} elements."
        )
    return torch.randn(shape).to(device)


def images(model: nn.Module, name: str, channels: int, defaults: Sequence[Shape], device: str) -> LoadedModel:
    def make(batch: int, height: int, width: int | None = None) -> dict[str, Any]:
        return {name: random_floats(device, batch, channels, height, width or height)}

    return LoadedModel(model, "batch x pixels a side, or batch x height x width", defaults, make)


def pairs(model: nn.Module, names: tuple[str, str], draw: Tokens) -> LoadedModel:
    def make(batch: int, source: int, target: int) -> dict[str, Any]:
        return {names[0]: draw(batch, source), names[1]: draw(batch, target)}

    return LoadedModel(model, "batch x source tokens x target tokens", _PAIRS, make)
