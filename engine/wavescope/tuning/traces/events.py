"""Stream the events of a Chrome trace file, a chunk at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, field

from wavescope.errors import LimitError
from wavescope.tuning.errors import TuningError

MAX_HELD_BYTES = 32 << 20
"""Of one event, and of what precedes or follows the list of events."""
_OPENING = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
# A quote inside a string is escaped, so this is never text. It may still be deeper than the list of events.
_BETWEEN = r'\}\s*,\s*(?=\{\s*"\w)'
_BETWEEN_BYTES, _BETWEEN_TEXT = re.compile(_BETWEEN.encode()), re.compile(_BETWEEN)
_SEPARATOR = re.compile(r"[\s,]*")
_TAIL_BYTES = 1 << 13  # the last whole event of a chunk nearly always ends in here
_ABSENT = Raw(b"")

Id = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Count = Annotated[int, Meta(ge=0, le=2**31)]


class Args(Struct, gc=False):
    """Lists stay as text: most repeat, so each distinct one is parsed once, later."""

    correlation: Id = -1
    external_id: Id = field(name="External id", default=-1)
    sequence: Id = field(name="Sequence number", default=-1)
    dims: Raw = field(name="Input Dims", default=_ABSENT)
    types: Raw = field(name="Input type", default=_ABSENT)
    strides: Raw = field(name="Input Strides", default=_ABSENT)
    hierarchy: str = field(name="Module Hierarchy", default="")
    device: int | str | None = None
    grid: Raw = _ABSENT
    block: Raw = _ABSENT
    registers: Count | None = field(name="registers per thread", default=None)
    shared_bytes: Count | None = field(name="shared memory", default=None)
    blocks_over_sms: float | None = field(name="blocks per SM", default=None)
    occupancy_percent: float | None = field(name="est. achieved occupancy %", default=None)


_NO_ARGS = Args()


class Event(Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Annotated[float, Meta(ge=-1e19, le=1e19)] = 0.0
    dur: Annotated[float, Meta(ge=0, le=1e15)] = 0.0
    args: Args = field(default_factory=lambda: _NO_ARGS)


_MANY = msgspec.json.Decoder(list[Event], strict=False)
_ONE = msgspec.json.Decoder(Event, strict=False)
_LENIENT = json.JSONDecoder(strict=False, parse_constant=lambda _: None)


class EventStream:
    """Iterate once. Afterwards `facts` has the file's other keys."""

    def __init__(self, chunks: Iterator[bytes], name: str) -> None:
        self._chunks, self._name = chunks, name
        self.facts: dict[str, Any] = {}
        self.damaged = 0
        self.whole = False

    def __iter__(self) -> Iterator[list[Event]]:
        head, first = self._head()
        held = b""
        for chunk in chain([first], self._chunks):
            held = self._bounded(held + chunk)
            if not self.whole:
                events, held = self._at_once(held) or self._one_by_one(held)
                yield events
        if not self.whole:
            events, held = self._one_by_one(held)
            yield events
        for tail in (held if self.whole else b"}", b"}"):
            with suppress(ValueError, RecursionError):
                self.facts = dict(_LENIENT.decode((head + b"]" + tail).decode(errors="replace")))
                break

    def _head(self) -> tuple[bytes, bytes]:
        held = b""
        for chunk in self._chunks:
            held = self._bounded(held + chunk)
            if opening := _OPENING.search(held):
                return held[: opening.end()], held[opening.end() :]
        raise TuningError(f"{self._name} has no list of traceEvents. It may be cut off before it starts.")

    def _bounded(self, held: bytes) -> bytes:
        if len(held) > MAX_HELD_BYTES:
            raise LimitError(f"{self._name} has an entry past the limit of {MAX_HELD_BYTES >> 20} MiB.")
        return held

    def _at_once(self, held: bytes) -> tuple[list[Event], bytes] | None:
        """Guess where the last whole event ends. After a wrong guess the brackets cannot match."""
        for start in (len(held) - _TAIL_BYTES, 0):
            if cuts := list(_BETWEEN_BYTES.finditer(held, max(start, 0))):
                with suppress(ValueError, RecursionError, msgspec.MsgspecError):
                    return _MANY.decode(b"[%b]" % held[: cuts[-1].start() + 1]), held[cuts[-1].end() :]
                break
        return None

    def _one_by_one(self, held: bytes) -> tuple[list[Event], bytes]:
        """Slowly, up to the end of the list. The profiler can write names with stray quotes and bytes."""
        text = held.decode(errors="surrogateescape")
        events, at = [], 0
        while (at := _after_separator(text, at)) < len(text):
            if text[at] == "]":
                self.whole, at = True, at + 1
                break
            try:
                value, at = _LENIENT.raw_decode(text, at)
            except (ValueError, RecursionError) as error:
                if not (following := _BETWEEN_TEXT.search(text, getattr(error, "pos", at))):
                    break  # the rest of it has not been read, or never will be
                value, at = None, following.end()
            try:
                events.append(_ONE.decode(json.dumps(value, ensure_ascii=False).encode(errors="replace")))
            except (msgspec.MsgspecError, RecursionError):
                self.damaged += 1
        return events, text[at:].encode(errors="surrogateescape")


def _after_separator(text: str, at: int) -> int:
    found = _SEPARATOR.match(text, at)
    return found.end() if found else at
