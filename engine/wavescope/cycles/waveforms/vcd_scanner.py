"""Pick nets of up to 1,024 bits out of a VCD body that has one change a line, as simulators write it.

pywellen parses every net and hands each change over as a Python tuple, which costs more than all the rest of
a Calyx profile. This does the common case with whole-array operations, and declines any text it is unsure of.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavescope.cycles.spans import Ints
from wavescope.cycles.waveforms.signals import MAX_MIXED_BITS, UNKNOWN, WORD_BITS, Block, Variable, hashed

Bytes = NDArray[np.uint8]

_MAX_CODE_BYTES = 7  # a code is compared as one 64-bit word
_MAX_TIME_DIGITS = 18  # so that a time fits in 63 bits
_PADDING = b"\0" * 63 + b"\n"  # lets any line be read backwards from its end
_MASKS = np.array([(1 << bits) - 1 for bits in range(WORD_BITS + 1)], np.uint64)
_COMMANDS = {b"$dumpvars", b"$dumpall", b"$dumpon", b"$dumpoff", b"$end"}
_SCALAR, _VECTOR, _OTHER_VALUE, _TIME, _BLANK, _COMMAND, _ODD = range(7)
_OURS, _DECLARED, _UNDECLARED = range(3)


def _table(default: int, meanings: Mapping[bytes, int]) -> bytes:
    table = bytearray([default] * 256)
    for characters, meaning in meanings.items():
        for character in characters:
            table[character] = meaning
    return bytes(table)


_VALUE_KINDS = {b"01xXzZuUwWhHlL-": _SCALAR, b"bB": _VECTOR, b"rRsS": _OTHER_VALUE}
_KIND = _table(_ODD, _VALUE_KINDS | {b"#": _TIME, b"\n": _BLANK, b"$": _COMMAND})  # by a line's first byte
_BIT = _table(255, {b"0lL": 0, b"1hH": 1})


def is_scannable(code: bytes, variable: Variable, most_bits: int) -> bool:
    return len(code) <= _MAX_CODE_BYTES and variable.kind == "bits" and variable.width_bits <= most_bits


@dataclass(frozen=True, slots=True)
class Scan:
    """`undeclared_line` counts from 0 to the first change whose id code is plainly not a declared one."""

    block: Block
    undeclared_line: int | None


class LineScanner:
    def __init__(self, nets: Mapping[bytes, Variable], declared: Collection[bytes]) -> None:
        keyed = sorted((int.from_bytes(code, "little"), variable.net) for code, variable in nets.items())
        self._keys = np.array([key for key, _ in keyed], np.uint64)
        self._nets = np.array([net for _, net in keyed], np.int32)
        self._longest_code = max(map(len, declared))
        # Looking up is several times faster than searching, and two bytes name 8,000 nets.
        short = max(map(len, nets)) <= 2
        self._places = (
            np.searchsorted(self._keys[:-1], np.arange(1 << 16, dtype=np.uint64)) if short else None
        )
        # By a line's last two bytes, whose change it could be.
        owners = np.full((256, 256), _UNDECLARED, np.uint8)
        for owner, codes in ((_DECLARED, declared), (_OURS, nets)):
            for end in {code[-2:] for code in codes}:
                owners[end[-1], end[0] if len(end) > 1 else list(b" 01xXzZuUwWhHlL-")] = owner
        self._owners = owners.ravel()

    def scan(self, body: bytes) -> Scan | None:
        """`body` ends with a newline. None means that it needs a full parser."""
        data = _PADDING + (body.replace(b"\r\n", b"\n") if b"\r" in body else body)
        text = np.frombuffer(data, np.uint8)
        breaks = np.flatnonzero(text == ord("\n"))
        starts, ends = breaks[:-1], breaks[1:]  # a line is `text[start + 1 : end]`
        kind = _mapped(text[1:].take(starts), _KIND)
        code_bytes = _code_bytes(data, kind, breaks)
        if code_bytes is None:
            return None
        stamps = np.flatnonzero(kind == _TIME)
        times = _times(text, starts[stamps] + 2, ends[stamps])
        if times is None or (times[1:] < times[:-1]).any():
            return None
        pair = ends - 2
        owner = self._owners.take(text[1:].take(pair).astype(np.uint16) * 256 + text.take(pair))
        lines = np.flatnonzero((owner == _OURS) & (kind <= _VECTOR))
        found = self._changes(data, starts.take(lines) + 1, ends.take(lines), code_bytes.take(lines))
        if found is None:
            return None
        ours, net, value = found
        ahead = np.searchsorted(lines[ours], stamps)
        step = np.arange(len(stamps) + 1, dtype=np.int32).repeat(np.diff(ahead, prepend=0, append=len(net)))
        others = ((owner == _UNDECLARED) | (code_bytes > self._longest_code)) & (kind <= _OTHER_VALUE)
        # Only the first slice of a body has changes before its first time stamp.
        times, step = (times, step - 1) if len(stamps) and not ahead[0] else (np.append(0, times), step)
        return Scan(Block(times, step, net, value), int(others.argmax()) if others.any() else None)

    def _changes(
        self, data: bytes, starts: Ints, ends: Ints, code_bytes: Ints
    ) -> tuple[Ints, Ints, Ints] | None:
        text = np.frombuffer(data, np.uint8)
        first = text.take(starts)
        vectors = np.flatnonzero(_mapped(first, _KIND) == _VECTOR)
        # The shift leaves a line's code; it leaves 0, which is no key, for a code that is too long.
        words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))  # the word that starts at each byte
        keys = words[ends - 8] >> (64 - 8 * code_bytes).astype(np.uint64)
        if self._places is None:
            place = np.searchsorted(self._keys[:-1], keys)
        else:
            place = self._places.take(keys.view(np.int64), mode="clip")
        matches = self._keys.take(place) == keys
        value = _mapped(first, _BIT).view(np.int8).astype(np.int64)
        vectors = vectors[matches[vectors]]
        digits_end = ends[vectors] - code_bytes[vectors] - 1
        numbers = _binary(text, starts[vectors] + 1, digits_end)
        if numbers is None:
            return None
        value[vectors] = numbers
        ours = np.flatnonzero(matches)
        return ours, self._nets.take(place.take(ours)), value.take(ours)


def _mapped(text: Bytes, table: bytes) -> Bytes:
    return np.frombuffer(text.tobytes().translate(table), np.uint8)


def _code_bytes(data: bytes, kind: Bytes, breaks: Ints) -> Ints | None:
    """The length of each change's id code, if each line is one word, or a value, a space and a code."""
    text = np.frombuffer(data, np.uint8)
    ends = breaks[1:]
    spaced = np.flatnonzero((kind == _VECTOR) | (kind == _OTHER_VALUE))
    gaps = np.flatnonzero(text == ord(" "))
    white = np.count_nonzero(text <= ord(" ")) - len(_PADDING)
    if len(gaps) != len(spaced) or white != len(kind) + len(gaps):
        return None
    lengths = np.subtract(ends, breaks[:-1], dtype=np.int32, casting="unsafe")
    lengths -= 2
    after_gap = ends.take(spaced) - gaps - 1
    if (after_gap >= lengths.take(spaced)).any():  # the gap is in an earlier line
        return None
    lengths[spaced] = after_gap
    rare = np.flatnonzero(kind >= _COMMAND)
    known = all(data[breaks[line] + 1 : ends[line]] in _COMMANDS for line in rare)
    return lengths if known and not ((lengths < 1) & (kind <= _OTHER_VALUE)).any() else None


def _times(text: Bytes, starts: Ints, ends: Ints) -> Ints | None:
    """The decimal number in each range. None if one is empty, long or not a number."""
    numbers = np.zeros(len(starts), np.int64)
    lengths = ends - starts
    width, shortest = int(lengths.max(initial=0)), int(lengths.min(initial=_MAX_TIME_DIGITS))
    if width > _MAX_TIME_DIGITS or shortest < 1:
        return None
    firsts = ends - width
    for column in range(width):
        digits = text[column:].take(firsts) - ord("0")
        if width - column > shortest:
            digits *= lengths >= width - column
        if digits.max() > 9:
            return None
        numbers *= 10
        numbers += digits
    return numbers


def _binary(text: Bytes, starts: Ints, ends: Ints) -> Ints | None:
    """The code of the binary number in each range. None if one is empty or long.

    With the text packed to a bit a character, a few shifts read a number however many digits it has.
    """
    lengths = ends - starts
    if not len(starts):
        return np.zeros(0, np.int64)
    if lengths.max() > MAX_MIXED_BITS or lengths.min() < 1:
        return None
    ones, zeros = (np.packbits(text == ord(digit)) for digit in "10")
    codes = _codes(ones, ~(ones | zeros), ends, lengths)
    if len(odd := np.flatnonzero(codes == UNKNOWN)):  # VHDL's weak levels are numbers too
        high, low = (np.packbits(text | 0x20 == ord(level)) for level in "hl")
        codes[odd] = _codes(ones | high, ~(ones | zeros | high | low), ends[odd], lengths[odd])
    return codes


def _codes(ones: Bytes, others: Bytes, ends: Ints, lengths: Ints) -> Ints:
    [(lowest, unknown)] = _words(ones, others, ends, lengths, 1)
    codes: Ints = lowest.view(np.int64)
    if len(wide := np.flatnonzero(lengths > WORD_BITS)):
        count = -(-int(lengths.max()) // WORD_BITS)
        words, strays = zip(*_words(ones, others, ends[wide], lengths[wide], count), strict=True)
        fits = reduce(np.bitwise_or, words[2:], words[1] >> 63 - WORD_BITS) == 0
        codes[wide] = np.where(fits, words[1] << WORD_BITS | words[0], hashed(reversed(words)))
        unknown[wide] = reduce(np.bitwise_or, strays)
    codes[unknown != 0] = UNKNOWN
    return codes


def _words(ones: Bytes, others: Bytes, ends: Ints, lengths: Ints, count: int) -> Iterator[list[Any]]:
    """Each range's bits in both planes, a word at a time from the least significant."""
    planes = [np.ndarray(len(plane) - 7, ">u8", plane, strides=(1,)) for plane in (ones, others)]
    for low in range(0, count * WORD_BITS, WORD_BITS):
        last = ends - (low + 1)
        place, shift = np.maximum((last >> 3) - 7, 0), (~last & 7).view(np.uint64)
        mask = _MASKS.take(lengths - low, mode="clip")
        yield [plane[place].astype(np.uint64) >> shift & mask for plane in planes]
