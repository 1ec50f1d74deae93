"""The words of a signal's or an instance's name."""

import re
from collections.abc import Iterator

from wavescope.cycles.waveforms.signals import Scope

INDEXED = re.compile(r"(.+)\[(\d{1,4})\]")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")


def snake(name: str) -> str:
    return _HUMP.sub("_", name).lower()


def words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", snake(name))


def likeness(name: str, other: str) -> tuple[int, int]:
    """The words that two names share, then those that start alike, as `wr` and `wclk` do."""
    ours, theirs = set(words(name)), set(words(other))
    return len(ours & theirs), len({word[0] for word in ours} & {word[0] for word in theirs})


def outwards(scope: Scope) -> Iterator[Scope]:
    return (scope[:depth] for depth in range(len(scope), -1, -1))


def encloses(outer: Scope, inner: Scope) -> bool:
    return len(outer) < len(inner) and inner[: len(outer)] == outer
