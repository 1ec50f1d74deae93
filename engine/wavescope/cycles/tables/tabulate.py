"""A profile as Arrow tables, named as in the store."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa

from wavescope.cycles.petal.source_lines import calyx_lines, frontend_lines
from wavescope.cycles.profile import Profile
from wavescope.cycles.records import Control, Enable
from wavescope.cycles.spans import Spans
from wavescope.cycles.tables import statistics
from wavescope.cycles.tables.arrow import table_of_arrays, table_of_rows
from wavescope.cycles.tables.lanes import Lane, lanes_of
from wavescope.cycles.tables.statistics import Row

_BATCH_ROWS = 1_000_000  # bounds the memory, and how long one write holds the database


class Tracks:
    """Numbers each distinct set of spans, so that it is stored once."""

    def __init__(self) -> None:
        self._numbers: dict[Spans, int] = {}

    def number(self, spans: Spans) -> int:
        return self._numbers.setdefault(spans, len(self._numbers))

    @property
    def rows(self) -> int:
        return sum(map(len, self._numbers))

    @property
    def fit_one_batch(self) -> bool:
        return self.rows < _BATCH_ROWS

    def batches(self) -> Iterator[pa.Table]:
        """The rows of `cycle_spans`, by track and then by start. There is at least one batch."""
        pending: list[tuple[int, Spans]] = []
        size = 0
        for spans, track in self._numbers.items():
            for first in range(0, len(spans), _BATCH_ROWS):
                pending.append((track, Spans(spans.edges[2 * first : 2 * (first + _BATCH_ROWS)])))
                size += len(pending[-1][1])
                if size >= _BATCH_ROWS:
                    yield _span_table(pending)
                    pending = []
                    size = 0
        yield _span_table(pending)


def _span_table(tracks: Sequence[tuple[int, Spans]]) -> pa.Table:
    spans = Spans(np.concatenate([np.zeros(0, np.int32), *(spans.edges for _, spans in tracks)]))
    track = np.array([number for number, _ in tracks], np.int32).repeat([len(spans) for _, spans in tracks])
    return table_of_arrays({"track": track, "start_cycle": spans.starts, "end_cycle": spans.ends})


def tabulate(profile: Profile) -> tuple[dict[str, pa.Table], Tracks]:
    """Every table but `cycle_spans`, which can be too long to hold at once."""
    tracks = Tracks()
    lanes = lanes_of(profile)
    lines = calyx_lines(profile.enables, profile.controls, profile.sidecars)
    statements: list[Enable | Control] = [*profile.enables, *profile.controls]
    lines = [*frontend_lines(profile.calls, profile.dahlia, statements, profile.sidecars), *lines]
    rows: dict[str, Iterable[Row]] = {
        "frames": _frame_rows(profile, lanes, tracks),
        "lanes": (
            {"lane": place, "section": lane.section, "label": lane.label, "detail": lane.detail}
            for place, lane in enumerate(lanes)
        ),
        "stacks": _records(profile.stacks),
        "executions": _records(profile.executions),
        "groups": statistics.group_rows(profile),
        "instances": statistics.instance_rows(profile),
        "controls": statistics.control_rows(profile),
        "arms": _records(profile.arms),
        "cells": statistics.cell_rows(profile, tracks.number),
        "area": statistics.area_rows(profile),
        "lines": _records(lines),
        "modules": statistics.module_rows(profile),
        "signals": _records(profile.signals),
    }
    rows |= {
        name: _records(found)
        for name, found in next(_records([profile.findings])).items()
        if isinstance(found, list)
    }
    tables = {f"cycle_{name}": table_of_rows(each) for name, each in rows.items()}
    return tables | {"cycle_timing": table_of_arrays(next(_records([profile.timing])))}, tracks


def _records(values: Iterable[Any]) -> Iterator[Row]:
    return ({field.name: getattr(value, field.name) for field in fields(value)} for value in values)


def _frame_rows(profile: Profile, lanes: Sequence[Lane], tracks: Tracks) -> Iterator[Row]:
    lane_of = {frame: place for place, lane in enumerate(lanes) for frame in lane.frames}
    frames = dict.fromkeys([*profile.calls, *profile.dahlia, *lane_of])
    numbers = {frame: place for place, frame in enumerate(frames)}
    for frame, number in numbers.items():
        yield {
            "frame": number,
            "parent": numbers[frame.parent] if frame.parent else None,
            "view": frame.view,
            "kind": frame.kind,
            "label": frame.label,
            "name": frame.name,
            "instance": frame.instance,
            "line": frame.line,
            "lane": lane_of.get(frame),
            "track": tracks.number(frame.active),
            "total_cycles": frame.total_cycles,
            "flat": frame.flat,
            "scaled": frame.scaled,
        }
