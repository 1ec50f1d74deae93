"""A trace's events as compact columns: 40 bytes for each one that matters, and nothing for the rest."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavescope.errors import LimitError
from wavescope.tuning.traces.events import Event, EventStream
from wavescope.tuning.traces.files import chunks

Spans = NDArray[np.void]
SPAN = np.dtype(
    [("start", "f8"), ("time", "f8"), ("place", "i4"), ("label", "i4"), ("id", "i8"), ("link", "i8")]
)
MAX_LABELS = 500_000
MODULE = "nn.Module: "
# The second spellings are those of PyTorch 1.
_ROLES = {"cpu_op": "operator", "Operator": "operator", "operator": "operator"}
_ROLES |= dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime", "xpu_runtime"), "launch")
_ROLES |= {"kernel": "kernel", "Kernel": "kernel", "user_annotation": "operator"}
_ROLES |= dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), "copy")
_ROLES |= {"python_function": "python"}
_STEP = "ProfilerStep#"


class OperatorLabel(NamedTuple):
    """The lists are JSON."""

    name: str
    dims: bytes
    types: bytes
    strides: bytes
    hierarchy: str


class WorkLabel(NamedTuple):
    name: str
    is_kernel: bool
    grid: bytes
    block: bytes
    registers: int | None
    shared_bytes: int | None
    blocks_over_sms: float | None
    occupancy_percent: float | None


class Labels(dict[Any, int]):
    """Numbers each distinct key as it is first looked up."""

    def __missing__(self, key: Any) -> int:
        if len(self) >= MAX_LABELS:
            raise LimitError(f"The trace has more than the limit of {MAX_LABELS:,} distinct calls.")
        self[key] = number = len(self)
        return number


@dataclass(slots=True)
class Recording:
    """Each kind of span, where `place` is a thread or a GPU, and `id` and `link` tie it to others.

    | Kind | `label` | `id` | `link` |
    | operators | in `operator_labels` | external id | autograd's sequence number |
    | launches | in `launch_labels` | correlation | |
    | work, on a GPU | in `work_labels` | correlation | external id |
    | modules | in `module_labels` | | |
    | steps | | | |
    """

    threads: Labels = field(default_factory=Labels)
    """By (pid, tid)."""
    gpus: Labels = field(default_factory=Labels)
    """By (pid, device)."""
    operator_labels: Labels = field(default_factory=Labels)
    launch_labels: Labels = field(default_factory=Labels)
    """By (name, grid, block)."""
    work_labels: Labels = field(default_factory=Labels)
    module_labels: Labels = field(default_factory=Labels)
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    cut_off: bool = False
    _rows: dict[str, bytearray] = field(default_factory=lambda: defaultdict(bytearray))

    def spans(self, kind: str) -> Spans:
        return np.frombuffer(self._rows[kind], SPAN)

    def add(self, events: list[Event]) -> None:
        by_role: dict[str | None, list[Event]] = defaultdict(list)
        for event in events:
            if event.ph == "X":
                by_role[_ROLES.get(event.cat)].append(event)
        self._add_operators([e for e in by_role["operator"] if not e.name.startswith(_STEP)])
        self._add_work(by_role["kernel"], True)
        self._add_work(by_role["copy"], False)
        self._add_on_threads(
            "steps", [e for e in by_role["operator"] if e.name.startswith(_STEP)], lambda e: 0
        )
        modules = [e for e in by_role["python"] if e.name.startswith(MODULE)]
        self._add_on_threads("modules", modules, lambda e: self.module_labels[e.name])
        launches, labels = [e for e in by_role["launch"] if _starts_work(e.name)], self.launch_labels
        self._add_on_threads(
            "launches", launches, lambda e: labels[e.name, bytes(e.args.grid), bytes(e.args.block)]
        )

    def _keep(self, kind: str, rows: list[Any]) -> None:
        self._rows[kind] += np.array(rows, SPAN).tobytes()

    def _add_on_threads(self, kind: str, events: list[Event], label: Callable[[Event], int]) -> None:
        threads = self.threads
        self._keep(
            kind, [(e.ts, e.dur, threads[e.pid, e.tid], label(e), e.args.correlation, 0) for e in events]
        )

    def _add_operators(self, events: list[Event]) -> None:
        threads, labels, rows = self.threads, self.operator_labels, []
        for e in events:
            a = e.args
            label = labels[e.name, bytes(a.dims), bytes(a.types), bytes(a.strides), a.hierarchy]
            rows.append((e.ts, e.dur, threads[e.pid, e.tid], label, a.external_id, a.sequence))
        self._keep("operators", rows)

    def _add_work(self, events: list[Event], is_kernel: bool) -> None:
        gpus, labels, rows = self.gpus, self.work_labels, []
        for e in events:
            a = e.args
            launch = bytes(a.grid), bytes(a.block), a.registers, a.shared_bytes
            label = labels[e.name, is_kernel, *launch, a.blocks_over_sms, a.occupancy_percent]
            rows.append((e.ts, e.dur, gpus[e.pid, a.device], label, a.correlation, a.external_id))
        self._keep("work", rows)


@lru_cache(maxsize=1024)
def _starts_work(name: str) -> bool:
    return bool(re.search("launch|memcpy|memset|enqueue", name, re.IGNORECASE))


def read_recording(path: Path, progress: Callable[[float], None] = lambda share: None) -> Recording:
    recording, size = Recording(), max(path.stat().st_size, 1)
    with path.open("rb") as source:

        def reported() -> Iterator[bytes]:
            for chunk in chunks(source, path.name):
                progress(1 if source.closed else source.tell() / size)
                yield chunk

        stream = EventStream(reported(), path.name)
        for events in stream:
            recording.add(events)
    recording.facts, recording.cut_off = stream.facts, not stream.whole
    if recording.cut_off:
        recording.notes.append(f"{path.name} is cut off. It was read up to the cut, so totals are too low.")
    if stream.damaged:
        recording.notes.append(f"Damaged events, which were left out: {stream.damaged:,}.")
    return recording
