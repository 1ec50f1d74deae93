"""The timeline as a Perfetto trace, in which a cycle shows as a nanosecond.

The few fields are encoded here: building millions of message objects would take many times as long.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from wavescope.cycles.spans import Spans

# Field numbers and enum values of perfetto_trace.proto.
_PACKET = 1
_TIMESTAMP, _SEQUENCE, _TRACK_EVENT, _TRACK_DESCRIPTOR = 8, 10, 11, 60
_UUID, _TRACK_NAME, _PARENT_UUID, _CHILD_ORDERING, _SIBLING_RANK = 1, 2, 5, 11, 12
_EVENT_TYPE, _EVENT_TRACK, _EVENT_NAME = 9, 11, 23
_BEGIN, _END, _EXPLICIT_ORDER = 1, 2, 3


def packets(frames: pd.DataFrame, lanes: pd.DataFrame, spans: Mapping[int, Spans]) -> Iterator[bytes]:
    """The whole file, a packet at a time. Lanes have the odd track ids, and their sections the even ones."""
    yield from _descriptors(lanes)
    for lane, same in frames.groupby("lane"):
        marks = [(label, spans[track]) for label, track in zip(same["label"], same["track"], strict=True)]
        yield from _slices(2 * int(str(lane)) + 1, marks)


def _descriptors(lanes: pd.DataFrame) -> Iterator[bytes]:
    sections: dict[str, int] = {}
    for lane, section, label in lanes[["lane", "section", "label"]].to_numpy(object):
        if section not in sections:
            sections[section] = 2 * lane + 2
            yield _track(sections[section], section, _number(_CHILD_ORDERING, _EXPLICIT_ORDER))
        place = _number(_PARENT_UUID, sections[section]) + _number(_SIBLING_RANK, lane)
        yield _track(2 * lane + 1, label, place)


def _track(uuid: int, name: str, more: bytes) -> bytes:
    descriptor = _number(_UUID, uuid) + _message(_TRACK_NAME, name.encode()) + more
    return _message(_PACKET, _number(_SEQUENCE, 1) + _message(_TRACK_DESCRIPTOR, descriptor))


def _slices(uuid: int, marks: list[tuple[str, Spans]]) -> Iterator[bytes]:
    """In order of time, so that a slice ends before the one that touches it begins."""

    def event(fields: bytes) -> bytes:
        return _number(_SEQUENCE, 1) + _message(_TRACK_EVENT, _number(_EVENT_TRACK, uuid) + fields)

    end = event(_number(_EVENT_TYPE, _END))
    begins = [event(_number(_EVENT_TYPE, _BEGIN) + _message(_EVENT_NAME, name.encode())) for name, _ in marks]
    every = Spans(np.concatenate([spans.edges for _, spans in marks]))
    mark = np.arange(len(marks)).repeat([len(spans) for _, spans in marks])
    order = np.argsort(every.starts, kind="stable")
    columns = (column[order].tolist() for column in (mark, every.starts, every.ends))
    for which, first, last in zip(*columns, strict=True):
        yield _message(_PACKET, _number(_TIMESTAMP, first) + begins[which])
        yield _message(_PACKET, _number(_TIMESTAMP, last) + end)


def _varint(number: int) -> bytes:
    groups = []
    while number > 127:
        groups.append(number & 127 | 128)
        number >>= 7
    return bytes([*groups, number])


def _number(field: int, number: int) -> bytes:
    return _varint(field << 3) + _varint(number)


def _message(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(content)) + content
