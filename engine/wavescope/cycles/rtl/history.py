"""Every change of some nets, with its time, so that each can be sampled on a clock that is chosen later.

The changes wait in a temporary file: they can take more room than the trace itself.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Self

import numpy as np

from wavescope.cycles.spans import Ints, Mask
from wavescope.cycles.waveforms.sampling import rising_edges
from wavescope.cycles.waveforms.signals import HASH_BIT, UNKNOWN, Block, Variable


@dataclass(frozen=True, slots=True)
class Wire:
    """A value to read: one net, a slice of one, or the bits of a vector that was dumped bit by bit."""

    parts: tuple[tuple[int, int], ...]  # each net, and the position of its lowest bit
    width_bits: int
    slice_from: int | None = None

    @classmethod
    def of(cls, variable: Variable) -> Self:
        return cls(((variable.net, 0),), variable.width_bits)

    @property
    def nets(self) -> list[int]:
        return [net for net, _ in self.parts]

    def lane(self, lane: int, lanes: int) -> Self | None:
        """One of several equal fields. A number too wide to be its own code has none."""
        width_bits, rest = divmod(self.width_bits, lanes)
        if rest or self.width_bits > HASH_BIT:
            return None
        return replace(self, width_bits=width_bits, slice_from=lane * width_bits)


@dataclass(frozen=True, slots=True)
class Timed:
    """From `times[i]` on a wire holds `values[i]`. The first time is before the trace's start."""

    times: Ints
    values: Ints

    def before(self, times: Ints) -> Ints:
        """What a flip-flop sees at each of these edges."""
        return self.values.take(np.searchsorted(self.times, times) - 1)

    def settled(self) -> "Timed":
        """With one value for each time stamp, and none repeated."""
        last = np.append(self.times[1:] != self.times[:-1], True)
        times, values = self.times.compress(last), self.values.compress(last)
        real = np.append(True, values[1:] != values[:-1])
        return Timed(times.compress(real), values.compress(real))

    def equals(self, level: int, edges: Ints) -> Mask:
        starts = np.searchsorted(edges, self.times, "right")
        return np.asarray(self.values == level).repeat(np.diff(starts, append=len(edges)))


class History:
    def __init__(self, nets: Iterable[int], file: IO[bytes]) -> None:
        self._file = file
        self._places = {net: place for place, net in enumerate(sorted(set(nets)))}
        count = len(self._places)
        self._place_of = np.full(max(self._places, default=0) + 2, count, np.min_scalar_type(count))
        self._place_of[list(self._places)] = np.arange(count)
        self._blocks: list[tuple[int, Ints]] = []  # where each is in the file, and its nets' first rows
        self._counts = np.zeros(count, np.int64)
        self._size_bytes = 0

    def add(self, block: Block) -> None:
        places = self._place_of.take(block.net, mode="clip")
        order = np.argsort(places, kind="stable")
        firsts = np.searchsorted(places.take(order), np.arange(len(self._places) + 1, dtype=places.dtype))
        self._counts += np.diff(firsts)
        rows = order[: firsts[-1]]
        self._blocks.append((self._size_bytes, firsts.astype(np.int32)))
        for column in (block.times.take(block.step.take(rows)), block.value.take(rows)):
            self._size_bytes += self._file.write(column.astype(np.int64, copy=False).data)

    def read(self, wire: Wire) -> Timed:
        parts = [self._net(net) for net in wire.nets]
        whole = _joined(parts, [position for _, position in wire.parts]) if parts[1:] else parts[0]
        if wire.slice_from is None:
            return whole
        field = whole.values >> wire.slice_from & (1 << wire.width_bits) - 1
        return Timed(whole.times, np.where(whole.values == UNKNOWN, UNKNOWN, field))

    def rises(self, net: int) -> Ints:
        edges = bytearray()  # grows in place, where joining pieces would need the memory twice
        level = UNKNOWN
        for times, values in self._pieces(net):
            edges += rising_edges(times, values, level).data
            level = int(values[-1])
        return np.frombuffer(edges, np.int64)

    def count(self, net: int) -> int:
        """Of the values that the trace gives it."""
        return int(self._counts[self._places[net]])

    def _net(self, net: int) -> Timed:
        both = np.empty((2, 1 + self.count(net)), np.int64)
        both[:, 0] = -1, UNKNOWN
        done = 1
        for piece in self._pieces(net):
            both[:, done : done + piece.shape[1]] = piece
            done += piece.shape[1]
        return Timed(both[0], both[1])

    def _pieces(self, net: int) -> Iterator[Ints]:
        """Each is a row of times and a row of values."""
        place = self._places[net]
        for offset, firsts in self._blocks:
            first, end = firsts[place : place + 2].tolist()
            if first < end:
                piece = np.empty((2, end - first), np.int64)
                for column, row in enumerate(piece):
                    self._file.seek(offset + row.itemsize * (column * int(firsts[-1]) + first))
                    self._file.readinto(row.data)  # type: ignore[attr-defined]
                yield piece


def _joined(parts: Sequence[Timed], positions: Sequence[int]) -> Timed:
    times = np.unique(np.concatenate([part.times for part in parts]))
    values = np.zeros(len(times), np.int64)
    unknown = np.zeros(len(times), np.bool_)
    for part, position in zip(parts, positions, strict=True):
        held = part.values.take(np.searchsorted(part.times, times, "right") - 1)
        values |= held << position
        unknown |= held == UNKNOWN
    values[unknown] = UNKNOWN
    return Timed(times, values)
