"""Which input sizes a captured graph can serve."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor

from wavescope.variants.adapters.symbolic_shapes import expression, guards_of, symbols_of

Binding = dict[Any, Any]


class Fit(enum.Enum):
    PROVEN = enum.auto()
    # Tracing assumes that no size is 1, be it an input's or a deep feature map's, to reason about memory
    # layouts. The graph is nearly always right there too, but must be checked.
    UNPROVEN = enum.auto()
    NONE = enum.auto()


@dataclass(frozen=True)
class SizeSpace:
    """The inputs' symbolic sizes, and what tracing assumed about them."""

    inputs: list[tuple[Any, ...]]
    kinds: list[tuple[torch.dtype, torch.device]]
    places: dict[Any, tuple[int, int]]  # symbol -> (input, dimension)
    guards: dict[Any, bool]  # with whether each is the model's own

    @staticmethod
    def of(fakes: Sequence[Any]) -> "SizeSpace":
        places: dict[Any, tuple[int, int]] = {}
        for index, fake in enumerate(fakes):
            for dim, size in enumerate(fake.shape):
                for symbol in symbols_of(size):
                    places.setdefault(symbol, (index, dim))
        inputs = [tuple(map(expression, fake.shape)) for fake in fakes]
        free = [fakes[index].shape[dim] for index, dim in places.values()]
        guards = guards_of(free[0], set(places)) if free else {}
        return SizeSpace(inputs, [(fake.dtype, fake.device) for fake in fakes], places, guards)

    def bind(self, tensors: Sequence[Tensor]) -> tuple[Fit, Binding]:
        for tensor, kind in zip(tensors, self.kinds, strict=True):
            if tensor.layout != torch.strided or tensor.is_nested or (tensor.dtype, tensor.device) != kind:
                return Fit.NONE, {}
        return self.bind_shapes([tensor.shape for tensor in tensors])

    def bind_shapes(self, shapes: Sequence[Sequence[int]]) -> tuple[Fit, Binding]:
        if any(
            len(shape) != len(sizes) or 0 in shape for shape, sizes in zip(shapes, self.inputs, strict=True)
        ):
            return Fit.NONE, {}
        binding = {symbol: sympy.Integer(shapes[i][dim]) for symbol, (i, dim) in self.places.items()}
        for shape, sizes in zip(shapes, self.inputs, strict=True):
            if [evaluate(size, binding) for size in sizes] != list(shape):
                return Fit.NONE, {}
        broken = [guard for guard in self.guards if not _holds(guard, binding)]
        lifted = {symbol: max(size, sympy.Integer(2)) for symbol, size in binding.items()}
        if any(
            self.guards[guard] and not (_excludes_one(guard) or _holds(guard, lifted)) for guard in broken
        ):
            return Fit.NONE, {}
        return (Fit.UNPROVEN if broken or lifted != binding else Fit.PROVEN), binding

    def free_dims(self, index: int) -> list[int]:
        return [dim for dim, size in enumerate(self.inputs[index]) if not isinstance(size, int)]


def evaluate(size: Any, binding: Binding) -> int | None:
    """The size as a number; None if it depends on the data."""
    if isinstance(size, int):
        return size
    number = size.xreplace(binding)
    return int(number) if number.is_Integer else None


def _holds(guard: Any, binding: Binding) -> bool:
    try:
        return bool(guard.xreplace(binding) == sympy.true)
    except ZeroDivisionError:
        return False


def _excludes_one(guard: Any) -> bool:
    return isinstance(guard, sympy.Ne) and guard.rhs == 1
