"""What every waveform format becomes: variables, and blocks of changes to their nets."""

import hashlib
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self

import numpy as np

from wavescope.cycles import errors
from wavescope.cycles.errors import within
from wavescope.cycles.spans import Ints

UNKNOWN = -1
HASH_BIT = 62  # set in every hashed code
WORD_BITS = 56  # wherever these start in a byte, one 64-bit load holds them
MAX_MIXED_BITS = 1024  # up to here a number is hashed in a way that suits whole arrays
_ALL_BITS = (1 << 64) - 1
_MIXER = 0x9E3779B97F4A7C15
_MAX_LABELS = 1 << 16  # a text signal can take a new value in every cycle
_WEAK_LEVELS = str.maketrans("hHlL", "1100")

Scope = tuple[str, ...]
Progress = Callable[[int, int], None]
Value = int | float | str


def check_scope(scope: Scope) -> None:
    within(len(scope), errors.MAX_NESTING, "nested scopes")
    within(sum(map(len, scope)), errors.MAX_PATH_CHARS, "characters in a scope's path")


@dataclass(frozen=True, slots=True)
class Variable:
    """A name for a net. Simulators give one net many names."""

    scope: Scope
    name: str
    net: int
    width_bits: int
    kind: Literal["bits", "real", "text", "event"] = "bits"
    enum: tuple[tuple[int, str], ...] = ()
    declared_as: str = ""  # such as reg, wire or parameter

    @property
    def path(self) -> str:
        return ".".join((*self.scope, self.name))

    @property
    def is_bit(self) -> bool:
        return self.kind == "bits" and self.width_bits == 1


@dataclass(frozen=True, slots=True)
class Block:
    """A stretch of a waveform. Change `i` gives `net[i]` the `value[i]` at `times[step[i]]`.

    Each net's changes are in order, but may repeat a value.
    """

    times: Ints
    step: Ints
    net: Ints
    value: Ints

    @classmethod
    def timed(cls, time: Ints, net: Ints, value: Ints, last_time: int = 0) -> Self:
        times, step = np.unique(np.append(time, max(last_time, time.max(initial=0))), return_inverse=True)
        return cls(times, step[:-1], net, value)

    def before(self, time: int) -> "Block":
        count = int(np.searchsorted(self.times, time))
        kept = self.step < count
        return Block(
            np.append(self.times[:count], time - 1), self.step[kept], self.net[kept], self.value[kept]
        )

    def joined(self, other: "Block") -> "Block":
        """With other nets' changes over the same time stamps."""
        step = np.searchsorted(self.times[:-1], other.times)[other.step]
        pairs = (self.step, step), (self.net, other.net), (self.value, other.value)
        return Block(self.times, *map(np.concatenate, pairs))


def hashed(words: Iterable[Any]) -> Any:
    """The code of a number, or of an array of them, from its words. Leading zeros change nothing."""
    code = 0
    for word in words:
        code = (code ^ word) * _MIXER & _ALL_BITS
        code ^= code >> 29
    return code >> 2 | 1 << HASH_BIT


@dataclass(slots=True)
class Codes:
    """Gives each value a 63-bit code: a number is its own, and text, reals and wider numbers are hashed.

    `labels` says what the codes of text stand for, or with `label_all` every hashed code.
    """

    labels: dict[int, str] = field(default_factory=dict)
    label_all: bool = False

    def encode(self, value: Value, kind: str) -> int:
        if isinstance(value, str) and kind == "bits":
            digits = value.translate(_WEAK_LEVELS)
            if not digits or digits.strip("01"):
                return UNKNOWN
            value = int(digits, 2)
        if isinstance(value, int) and 0 <= value < 1 << 63:
            return value
        if isinstance(value, int) and value.bit_length() <= MAX_MIXED_BITS and not self.label_all:
            lows = reversed(range(0, value.bit_length(), WORD_BITS))
            return int(hashed(value >> low & (1 << WORD_BITS) - 1 for low in lows))
        text = hex(value) if isinstance(value, int) else str(value)
        data = text.encode(errors="replace")
        code = 1 << HASH_BIT | int.from_bytes(hashlib.blake2b(data, digest_size=7).digest())
        if self.label_all or (isinstance(value, str) and len(self.labels) < _MAX_LABELS):
            self.labels[code] = text
        return code


class Waveform(Protocol):
    name: str
    variables: list[Variable]
    timescale: str
    codes: Codes
    notes: list[str]

    def blocks(self, nets: Sequence[int], progress: Progress | None = None) -> Generator[Block, None, None]:
        """The changes of those nets in order of time, in bounded memory. Can be called again."""

    def likely_rises(self, net: int) -> int:
        """About how often a bit rises, found without reading the whole waveform."""
