"""Pick narrow nets out of a VCD body that has one change a line, as simulators write it.

pywellen parses every net and hands each change over as a Python tuple, which costs more than all the rest of
a Calyx profile. This does the narrow job with whole-array operations, and declines any text it is unsure of.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from wavescope.cycles.spans import Ints
from wavescope.cycles.waves.signals import UNKNOWN, Block, Variable

Bytes = NDArray[np.uint8]

_MAX_WIDTH_BITS = 32
_MAX_CODE_BYTES = 7
_MAX_TIME_DIGITS = 18
_PADDING = b"\0" * (_MAX_WIDTH_BITS - 1) + b"\n"  # lets any line be read backwards from its end
_COMMANDS = {b"$dumpvars", b"$dumpall", b"$dumpon", b"$dumpoff", b"$end"}
_SCALAR, _VECTOR, _OTHER_VALUE, _TIME, _BLANK, _COMMAND, _ODD = range(7)


def _table(default: int, meanings: Mapping[bytes, int]) -> bytes:
    table = bytearray([default] * 256)
    for characters, meaning in meanings.items():
        for character in characters:
            table[character] = meaning
    return bytes(table)


_KIND = _table(
    _ODD,
    {
        b"01xXzZuUwWhHlL-": _SCALAR,
        b"bB": _VECTOR,
        b"rRsS": _OTHER_VALUE,
        b"#": _TIME,
        b"\n": _BLANK,
        b"$": _COMMAND,
    },
)
_BIT = _table(255, {b"0lL": 0, b"1hH": 1})


def is_narrow(code: bytes, variable: Variable) -> bool:
    return len(code) <= _MAX_CODE_BYTES and variable.kind == "bits" and variable.width_bits <= _MAX_WIDTH_BITS


class LineScanner:
    def __init__(self, nets: Mapping[bytes, Variable]) -> None:
        keyed = sorted((int.from_bytes(code, "little"), variable.net) for code, variable in nets.items())
        self._keys = np.array([key for key, _ in keyed], np.uint64)
        self._nets = np.array([net for _, net in keyed], np.int32)
        self._code_bytes = max(map(len, nets))
        # By a line's last two bytes, whether it could be a change of ours.
        likely = np.zeros((256, 256), np.bool_)
        for code in nets:
            likely[code[-1], code[-2] if len(code) > 1 else list(b" 01xXzZuUwWhHlL-")] = True
        self._likely = likely.ravel()

    def scan(self, body: bytes) -> Block | None:
        """`body` ends with a newline. None means that it needs a full parser."""
        data = _PADDING + (body.replace(b"\r\n", b"\n") if b"\r" in body else body)
        text = np.frombuffer(data, np.uint8)
        breaks = np.flatnonzero(text == ord("\n"))
        starts, ends = breaks[:-1], breaks[1:]  # a line is `text[start + 1 : end]`
        pair = ends - 2
        first, last = text[1:].take(starts), text[1:].take(pair)
        kind = _mapped(first, _KIND)
        if (last == ord(" ")).any() or not _regular(data, kind, breaks):
            return None
        stamps = np.flatnonzero(kind == _TIME)
        times = _numbers(text, starts[stamps] + 2, ends[stamps], 10, _MAX_TIME_DIGITS)
        if times is None or (times < 0).any() or (times[1:] < times[:-1]).any():
            return None
        ending = last.astype(np.uint16) * 256 + text.take(pair)
        lines = np.flatnonzero(self._likely.take(ending) & (kind <= _VECTOR))
        found = self._changes(data, starts.take(lines) + 1, ends.take(lines), first.take(lines))
        if found is None:
            return None
        ours, net, value = found
        ahead = np.searchsorted(lines[ours], stamps)
        step = np.arange(len(stamps) + 1, dtype=np.int32).repeat(np.diff(ahead, prepend=0, append=len(net)))
        # Only the first slice of a body has changes before its first time stamp.
        if len(stamps) and not ahead[0]:
            return Block(times, step - 1, net, value)
        return Block(np.append(0, times), step, net, value)

    def _changes(self, data: bytes, starts: Ints, ends: Ints, first: Bytes) -> tuple[Ints, Ints, Ints] | None:
        text = np.frombuffer(data, np.uint8)
        code_bytes = ends - starts - 1
        vectors = np.flatnonzero(_mapped(first, _KIND) == _VECTOR)
        vector_ends = ends[vectors]
        sizes = np.zeros(len(vectors), np.int64)
        for size in range(1, self._code_bytes + 1):
            sizes[(text[vector_ends - size - 1] == ord(" ")) & (sizes == 0)] = size
        code_bytes[vectors] = sizes
        # The shift leaves a line's code; it leaves 0, which is no key, for a code that is too long.
        words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))  # the word that starts at each byte
        keys = words[ends - 8] >> (64 - 8 * code_bytes).view(np.uint64)
        place = np.searchsorted(self._keys[:-1], keys)
        matches = self._keys.take(place) == keys
        value = _mapped(first, _BIT).view(np.int8).astype(np.int64)
        vectors = vectors[matches[vectors]]
        digits_end = ends[vectors] - code_bytes[vectors] - 1
        numbers = _numbers(text, starts[vectors] + 1, digits_end, 2, _MAX_WIDTH_BITS)
        if numbers is None:
            return None
        value[vectors] = numbers
        ours = np.flatnonzero(matches)
        return ours, self._nets.take(place.take(ours)), value.take(ours)


def _mapped(text: Bytes, table: bytes) -> Bytes:
    return np.frombuffer(text.tobytes().translate(table), np.uint8)


def _regular(data: bytes, kind: Bytes, breaks: Ints) -> bool:
    """Whether the only white space is one break a line, and one gap in each line that has two words."""
    text = np.frombuffer(data, np.uint8)[len(_PADDING) :]
    gaps = np.count_nonzero((kind == _VECTOR) | (kind == _OTHER_VALUE))
    if np.count_nonzero(text <= ord(" ")) != len(kind) + gaps or np.count_nonzero(text == ord(" ")) != gaps:
        return False
    rare = np.flatnonzero(kind >= _COMMAND)
    return all(data[breaks[line] + 1 : breaks[line + 1]] in _COMMANDS for line in rare)


def _numbers(text: Bytes, starts: Ints, ends: Ints, base: int, max_digits: int) -> Ints | None:
    """The number in each range, or UNKNOWN where a character is no digit. None if one is empty or long."""
    if not len(starts):
        return np.zeros(0, np.int64)
    lengths = ends - starts
    width, shortest = int(lengths.max()), int(lengths.min())
    if width > max_digits or shortest < 1:
        return None
    firsts = ends - width
    numbers, unknown = np.zeros(len(starts), np.int64), np.zeros(len(starts), np.bool_)
    for column in range(width):
        characters = text[column:].take(firsts)
        digits = _mapped(characters, _BIT) if base == 2 else characters - ord("0")
        if width - column > shortest:
            digits = digits * (lengths >= width - column)
        numbers *= base
        numbers += digits
        unknown |= digits >= base
    numbers[unknown] = UNKNOWN
    return numbers
