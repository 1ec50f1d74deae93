"""What `accelerate` needs to know of a family of calls, such as those that carry a key-value cache."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from torch import nn

from wavescope.variants.capture.calls import Call
from wavescope.variants.capture.samples import Captured, capture
from wavescope.variants.plan import PATTERNS
from wavescope.variants.runtime import freeing
from wavescope.variants.runtime.dispatcher import Dispatcher
from wavescope.variants.serving.original import Original

Server = Callable[[Call], Any]
"""Gives the call's result, or raises `Unserved` before it has changed anything."""

_EXAMPLES = 4
_HELD_OUT = 16
_Item = TypeVar("_Item")


class Kind(ABC):
    """Calls of one module that one capture serves."""

    model: nn.Module
    """What is captured: the module itself, or a stand-in that takes and gives only tensors."""
    examples: list[Any] | None = None
    """Calls of `model`. None in a kind restored from a plan, until the plan's shapes supply them."""
    held_out: Sequence[Any] = ()
    label: str = ""
    """Follows the module's name in messages."""

    def capture(self, patterns: int = PATTERNS) -> Captured:
        return capture(self.model, self.examples or [], patterns, self.held_out)

    def for_search(self, captured: Captured, seconds: float) -> Captured:
        """The capture with the examples that a search should time, of which none should take longer."""
        return captured

    def left_over(self, captured: Captured) -> list[Call]:
        """Recorded calls that the capture cannot serve, and that another might."""
        return []

    def saved(self) -> dict[str, Any]:
        """What `Family.restore` needs, as JSON."""
        return {}

    def rehearse(self, dispatcher: Dispatcher) -> None:
        """Before the model's weights are freed, make the checks that later calls would need them for."""
        freeing.rehearse(dispatcher)

    @abstractmethod
    def server(self, dispatcher: Dispatcher) -> Server: ...


class Family(ABC):
    name: str
    most_calls = 32
    """Of one key. Past this, a random choice is kept."""

    @abstractmethod
    def claims(self, original: Original, call: Call) -> bool: ...

    @abstractmethod
    def keep(self, call: Call) -> Call:
        """A copy that running the call will not change."""

    @abstractmethod
    def key(self, original: Original, call: Call) -> Hashable:
        """Equal for calls that one capture serves. Raises `Unserved` for a call that none can."""

    @abstractmethod
    def kind(self, original: Original, calls: list[Call]) -> Kind:
        """From kept calls of one key, in the order in which they were made. It may raise `CaptureError`."""

    @abstractmethod
    def restore(self, original: Original, saved: dict[str, Any]) -> Kind: ...

    def release(self, call: Call) -> None:
        """Undo what serving has done to the call's arguments, since the original is about to run on them."""
        return


def spread(calls: Sequence[_Item], size: Callable[[_Item], int]) -> tuple[list[_Item], list[_Item]]:
    """A few examples that span the calls' sizes evenly by ratio, smallest first, and some other calls."""
    by_size = {max(1, size(call)): call for call in calls}
    low, high = min(by_size), max(by_size)
    wanted = [low * (high / low) ** (step / (_EXAMPLES - 1)) for step in range(_EXAMPLES)]
    nearest = {min(by_size, key=lambda found: max(found / aim, aim / found)) for aim in wanted}
    examples = [by_size[found] for found in sorted(nearest)]
    others = [call for call in calls if not any(call is example for example in examples)]
    return examples, others[:: -(-len(others) // _HELD_OUT) or 1]
