"""The interface between an executor and its workers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from wavescope.errors import WavescopeError

Item = TypeVar("Item")
Result = TypeVar("Result")
_In = TypeVar("_In", contravariant=True)
_Out = TypeVar("_Out", covariant=True)

START_TIMEOUT_S = 300  # importing PyTorch from a cold network disk takes minutes


class ExecutorError(WavescopeError):
    """No worker can be started or reached."""


class FatalWorkerError(Exception):
    """Raised by a worker whose process cannot go on, as after a CUDA fault. The piece is lost."""


@dataclass(frozen=True, slots=True)
class Lost:
    """In place of the result of a piece that crashed, hung or was fatal to its worker."""

    reason: str


class Worker(Protocol[_In, _Out]):
    """Lives in its own process, perhaps on another machine, and never touches the store."""

    def facts(self) -> Mapping[str, Any]:
        """What it measures on. Only workers with equal facts work together, so timings never mix."""

    def __call__(self, item: _In, /) -> _Out: ...


# It is pickled, as are items and results: use a class or a `functools.partial` of one.
MakeWorker = Callable[[], Worker[Item, Result]]


class Executor(Protocol[Item, _Out]):
    facts: Mapping[str, Any]

    def map(self, items: Iterable[Item]) -> Iterator[tuple[Item, _Out | Lost]]:
        """Each item with its result, in the order given. A worker's exception is raised here."""

    def close(self) -> None: ...
