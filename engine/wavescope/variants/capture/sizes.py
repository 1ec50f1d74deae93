"""Which input sizes a captured graph can serve."""

import enum
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy
import torch
from torch import Tensor

from wavescope.variants.adapters.symbolic_shapes import expression, guards_of, symbols_of
from wavescope.variants.capture.expressions import Binding, compiled

__all__ = ["Binding", "Fit", "SizeSpace", "evaluate"]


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
    questions: dict[Any, bool]
    """The comparisons of sizes that the model's own code made, with their answers in the trace."""

    @staticmethod
    def of(fakes: Sequence[Any], questions: Mapping[Any, bool]) -> "SizeSpace":
        places: dict[Any, tuple[int, int]] = {}
        for index, fake in enumerate(fakes):
            for dim, size in enumerate(fake.shape):
                for symbol in symbols_of(size):
                    places.setdefault(symbol, (index, dim))
        inputs = [tuple(map(expression, fake.shape)) for fake in fakes]
        free = [fakes[index].shape[dim] for index, dim in places.values()]
        guards = guards_of(free[0], set(places)) if free else {}
        asked = {
            question: answer
            for question, answer in questions.items()
            if question.free_symbols and question.free_symbols <= {*places}
        }
        return SizeSpace(inputs, [(fake.dtype, fake.device) for fake in fakes], places, guards, asked)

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
        binding = {symbol: shapes[index][dim] for symbol, (index, dim) in self.places.items()}
        for shape, sizes in zip(shapes, self.inputs, strict=True):
            if [evaluate(size, binding) for size in sizes] != list(shape):
                return Fit.NONE, {}
        broken = [(test, binds) for test, binds in self._guards if not _holds(test, binding)]
        lifted = {symbol: max(size, 2) for symbol, size in binding.items()}
        if any(binds and not _holds(test, lifted) for test, binds in broken):
            return Fit.NONE, {}
        return (Fit.UNPROVEN if broken or lifted != binding else Fit.PROVEN), binding

    @cached_property
    def _guards(self) -> list[tuple[Callable[[Binding], Any], bool]]:
        """With whether each rules out the sizes that break it, unless a size of 1 is the cause."""
        return [(compiled(guard), own and not _excludes_one(guard)) for guard, own in self.guards.items()]

    @cached_property
    def _questions(self) -> list[tuple[Callable[[Binding], Any], bool]]:
        return [(compiled(question), answer) for question, answer in self.questions.items()]

    def doubt(self, binding: Binding) -> Hashable | None:
        """Equal for unproven sizes that one check settles: the same are 1, and the same guards are broken.

        None if the model's own code would take another turn here than in the trace. What it then asks of
        the other sizes is unknown, so a check says nothing about any other shape.
        """
        if any(_holds(test, binding) != answer for test, answer in self._questions):
            return None
        return *(size == 1 for size in binding.values()), *(_holds(test, binding) for test, _ in self._guards)

    def free_dims(self, index: int) -> list[int]:
        return [dim for dim, size in enumerate(self.inputs[index]) if not isinstance(size, int)]


def evaluate(size: Any, binding: Binding) -> int | None:
    """The size as a number; None if it depends on the data."""
    if isinstance(size, int):
        return size
    try:
        number = compiled(size)(binding)
    except KeyError:
        return None
    return number if isinstance(number, int) else None


def _holds(test: Callable[[Binding], Any], binding: Binding) -> bool:
    try:
        return bool(test(binding))
    except (ZeroDivisionError, KeyError):
        return False


def _excludes_one(guard: Any) -> bool:
    return isinstance(guard, sympy.Ne) and guard.rhs == 1
