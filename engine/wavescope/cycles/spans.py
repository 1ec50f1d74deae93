"""Sets of cycles. `Spans` keeps them small; as the bits of an `int`, `&`, `|` and `~` combine them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]


def bits_of(mask: Mask) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def mask_of(bits: int, cycles: int) -> Mask:
    packed = np.frombuffer(bits.to_bytes(-(-cycles // 8), "little"), np.uint8)
    return np.unpackbits(packed, count=cycles, bitorder="little").view(np.bool_)


def any_of(sets: Iterable[int]) -> int:
    union = 0
    for bits in sets:
        union |= bits
    return union


@dataclass(frozen=True, slots=True, eq=False)
class Spans:
    """Sorted, half-open intervals, as `start, end, start, end, ...`."""

    edges: Ints

    @classmethod
    def of(cls, starts: Ints, ends: Ints) -> Self:
        """From sorted intervals that do not overlap. Those that touch are joined."""
        edges = np.column_stack([starts, ends]).ravel().astype(np.int32)
        touching = np.flatnonzero(starts[1:] == ends[:-1])
        return cls(np.delete(edges, np.concatenate([2 * touching + 1, 2 * touching + 2])))

    @classmethod
    def from_bits(cls, bits: int) -> Self:
        changes = bits ^ (bits << 1)
        return cls(np.flatnonzero(mask_of(changes, changes.bit_length())).astype(np.int32))

    @classmethod
    def from_cycles(cls, cycles: Ints) -> Self:
        """From sorted cycles, none repeated."""
        lasts = np.flatnonzero(np.diff(cycles) != 1)
        edges = np.empty(2 * len(lasts) + 2 if len(cycles) else 0, np.int32)
        edges[:1], edges[2::2] = cycles[:1], cycles[1:].take(lasts)
        edges[1:-1:2], edges[-1:] = cycles.take(lasts) + 1, cycles[-1:] + 1
        return cls(edges)

    def bits(self) -> int:
        """Cycle `k` is bit `k`."""
        if not len(self):
            return 0
        marks = np.zeros(int(self.edges[-1]) + 1, np.bool_)
        marks[self.ends] = True
        ends = bits_of(marks)
        marks[self.ends] = False
        marks[self.starts] = True
        return ends - bits_of(marks)  # 2**end - 2**start has exactly the interval's bits

    def split(self, cycles: Ints) -> "Spans":
        """With a break before each of the sorted `cycles` that falls strictly inside a span."""
        place = np.searchsorted(self.edges, cycles)
        inside = (place % 2 == 1) & (np.searchsorted(self.edges, cycles, "right") == place)
        if not inside.any():
            return self
        return Spans(np.insert(self.edges, place[inside].repeat(2), cycles[inside].repeat(2)))

    @property
    def starts(self) -> Ints:
        return self.edges[0::2]

    @property
    def ends(self) -> Ints:
        return self.edges[1::2]

    @property
    def lengths(self) -> Ints:
        return self.ends - self.starts

    @property
    def total(self) -> int:
        return int(self.lengths.sum())

    def __len__(self) -> int:
        return len(self.edges) // 2


NEVER = Spans(np.zeros(0, np.int32))
