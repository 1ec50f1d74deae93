"""The one loop that times alternatives against each other, for the tuner and for the variants search."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

Contestant = TypeVar("Contestant")
Reading = TypeVar("Reading")


def timed(function: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    """Microseconds by the host's clock, and the result."""
    start = time.perf_counter()
    result = function(*args)
    return 1e6 * (time.perf_counter() - start), result


def rounds(
    contestants: Sequence[Contestant],
    measure: Callable[[Contestant], Reading],
    fewest: int,
    most: int = 0,
    seconds: float = 0.0,
    seed: int = 0,
) -> Iterator[list[Reading]]:
    """A reading of each contestant, for `fewest` rounds and then, while `seconds` last, for up to `most`.

    Each round has a new order, so that a drift in the machine's speed falls on every contestant alike.
    """
    start = time.perf_counter()
    shuffler = random.Random(seed)
    order = list(range(len(contestants)))
    for done in range(max(fewest, most)):
        # A round can take seconds, so one begins only if half of it fits in the time left.
        if done >= fewest and (time.perf_counter() - start) * (done + 0.5) > seconds * done:
            return
        shuffler.shuffle(order)
        readings = {index: measure(contestants[index]) for index in order}
        yield [readings[index] for index in range(len(contestants))]
