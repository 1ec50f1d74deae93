"""A call's arguments as a flat list of tensors, however the caller spelled them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from wavescope.variants.adapters.aten import pytree
from wavescope.variants.errors import SearchError

Call = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class FullCall:
    """An example with arguments of both kinds."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def as_call(example: Any) -> Call:
    """An example is a tuple of positional arguments, a mapping of keyword arguments, or one tensor."""
    if isinstance(example, FullCall):
        return example.args, example.kwargs
    if isinstance(example, Mapping):
        return (), dict(example)
    if isinstance(example, Tensor):
        return (example,), {}
    if isinstance(example, tuple | list):
        return tuple(example), {}
    raise SearchError(
        f"An example is a tuple of arguments or a dict of keyword arguments, not {type(example).__name__}."
    )


@dataclass(frozen=True)
class Convention:
    """The structure of the captured call: where its tensors sit, and what its other arguments were."""

    signature: inspect.Signature
    spec: pytree.TreeSpec
    leaves: list[Any]  # `Tensor`, the class, stands for each tensor
    names: list[str]

    @staticmethod
    def of(forward: Callable[..., Any], call: Call) -> "Convention":
        signature = inspect.signature(forward)
        try:
            paths, spec = pytree.tree_flatten_with_path(_named(signature, call))
        except TypeError as error:
            raise SearchError(
                f"The first example does not fit the model's forward{signature}: {error}."
            ) from error
        leaves = [Tensor if isinstance(leaf, Tensor) else leaf for _, leaf in paths]
        names = [
            pytree.keystr(path).replace("['", ".").replace("']", "")[1:]
            for path, leaf in paths
            if isinstance(leaf, Tensor)
        ]
        return Convention(signature, spec, leaves, names)

    def positions(self, call: Call) -> list[int] | None:
        """Where the captured tensors are among `tree_leaves(call)`; None for a call of another kind."""
        given, spec = pytree.tree_flatten(call)
        numbered = [
            _Position(index) if isinstance(leaf, Tensor) else leaf for index, leaf in enumerate(given)
        ]
        try:
            leaves, spec = pytree.tree_flatten(_named(self.signature, pytree.tree_unflatten(numbered, spec)))
        except TypeError:
            return None
        if spec != self.spec or not all(map(_agrees, leaves, self.leaves)):
            return None
        return [leaf.index for leaf in leaves if isinstance(leaf, _Position)]

    def tensors(self, call: Call) -> list[Tensor] | None:
        positions = self.positions(call)
        leaves = pytree.tree_leaves(call)
        return None if positions is None else [leaves[position] for position in positions]

    def call(self, tensors: Sequence[Tensor]) -> Call:
        supply = iter(tensors)
        leaves = [next(supply) if leaf is Tensor else leaf for leaf in self.leaves]
        bound = inspect.BoundArguments(self.signature, pytree.tree_unflatten(leaves, self.spec))
        return bound.args, bound.kwargs


@dataclass(frozen=True)
class _Position:
    index: int


def _agrees(given: Any, captured: Any) -> bool:
    if captured is Tensor:
        return isinstance(given, _Position)
    plain = type(given) is type(captured) and isinstance(given, int | float | str)
    return given is captured or (plain and given == captured)


def _named(signature: inspect.Signature, call: Call) -> dict[str, Any]:
    """Arguments by name, without those that only repeat a default."""
    bound = signature.bind(*call[0], **dict(sorted(call[1].items())))
    variadic = any(
        signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL for name in bound.arguments
    )
    return {
        name: value
        for name, value in bound.arguments.items()
        if variadic or not _agrees(value, signature.parameters[name].default)
    }
