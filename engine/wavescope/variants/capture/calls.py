"""A call's arguments as a flat list of tensors, however the caller spelled them."""

import inspect
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from wavescope.variants.adapters.aten import pytree
from wavescope.variants.capture.structure import VALUES, flatten, identity, named_leaves, repeats, unflatten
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
    repeats: tuple[int, ...] = ()
    """Where each tensor first occurs, if the model was seen to care that one is passed twice."""

    @staticmethod
    def of(forward: Callable[..., Any], call: Call) -> "Convention":
        signature = inspect.signature(forward)
        try:
            named = _named(signature, call)
        except TypeError as error:
            raise SearchError(
                f"The first example does not fit the model's forward{signature}: {error}."
            ) from error
        leaves, spec = flatten(named)
        names = [name for name, leaf in named_leaves(named).items() if isinstance(leaf, Tensor)]
        return Convention(signature, spec, [Tensor if isinstance(x, Tensor) else x for x in leaves], names)

    @property
    def objects(self) -> dict[str, Any]:
        """The arguments that are neither tensors nor values. Calls must pass these very objects."""
        leaves = named_leaves(unflatten(self.leaves, self.spec))
        return {name: x for name, x in leaves.items() if x is not Tensor and not isinstance(x, VALUES)}

    def positions(self, call: Call) -> list[int] | None:
        """Where the captured tensors are among the call's leaves; None for a call of another kind."""
        given, spec = flatten(call)
        numbered = [
            _Position(index) if isinstance(leaf, Tensor) else leaf for index, leaf in enumerate(given)
        ]
        try:
            leaves, spec = flatten(_named(self.signature, unflatten(numbered, spec)))
        except TypeError:
            return None
        if spec != self.spec or not all(map(_agrees, leaves, self.leaves)):
            return None
        found = [leaf.index for leaf in leaves if isinstance(leaf, _Position)]
        return None if self.repeats and repeats([given[i] for i in found]) != self.repeats else found

    def tensors(self, call: Call) -> list[Tensor] | None:
        positions = self.positions(call)
        leaves = flatten(call)[0]
        return None if positions is None else [leaves[position] for position in positions]

    def call(self, tensors: Sequence[Tensor]) -> Call:
        supply = iter([tensors[first] for first in self.repeats] or tensors)
        leaves = [next(supply) if leaf is Tensor else leaf for leaf in self.leaves]
        bound = inspect.BoundArguments(self.signature, unflatten(leaves, self.spec))
        return bound.args, bound.kwargs

    def difference(self, call: Call) -> tuple[str, str]:
        """Why a call is of another kind: a reason that holds no value, and the values."""
        try:
            given = self._leaves_by_name(_named(self.signature, call))
        except TypeError as error:
            return "the arguments do not fit forward", str(error)
        captured = self._leaves_by_name(unflatten(self.leaves, self.spec))
        for name in given | captured:
            now, then = (_describe(leaves, name) for leaves in (given, captured))
            both = name in given and name in captured
            if not both or not (now == then == "a tensor" or _agrees(given[name], captured[name])):
                detail = f"it is {now}, and was {'another' if now == then else then}"
                return f"the argument {name} differs from the captured call's", detail
        if self.repeats:
            return "the captured call passed one tensor twice, and this one does not", ""
        return "the arguments are nested otherwise than the captured call's", ""

    def _leaves_by_name(self, named: dict[str, Any]) -> dict[str, Any]:
        """As the caller would name them: what `**kwargs` collects goes by its keyword."""
        spread: dict[str, Any] = {}
        for name, value in named.items():
            collects = self.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            spread |= value if collects else {name: value}
        return named_leaves(spread)


class _Position:
    def __init__(self, index: int) -> None:
        self.index = index


def _describe(leaves: dict[str, Any], name: str) -> str:
    if name not in leaves:
        return "left out"
    if leaves[name] is Tensor or isinstance(leaves[name], Tensor):
        return "a tensor"
    return (
        reprlib.repr(leaves[name]) if isinstance(leaves[name], VALUES) else f"a {type(leaves[name]).__name__}"
    )


def _agrees(given: Any, captured: Any) -> bool:
    return isinstance(given, _Position) if captured is Tensor else identity(given) == identity(captured)


def _named(signature: inspect.Signature, call: Call) -> dict[str, Any]:
    """Arguments by name, without those that only repeat a default value."""
    bound = signature.bind(*call[0], **dict(sorted(call[1].items())))
    variadic = any(
        signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL for name in bound.arguments
    )
    return {
        name: value
        for name, value in bound.arguments.items()
        if variadic or not (isinstance(value, VALUES) and _agrees(value, signature.parameters[name].default))
    }
