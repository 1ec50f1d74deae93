"""What a run is, before and after it is stored."""

import json
import secrets
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

Status = Literal["queued", "running", "done", "failed", "cancelled", "interrupted"]
Origin = Literal["local", "bundle", "sample"]
Code = Literal["python", "calyx"]

ACTIVE: tuple[Status, ...] = ("queued", "running")
JSON_COLUMNS = ("params", "environment", "summary")


@dataclass(frozen=True, slots=True)
class RunRequest:
    """Work to be done. `inputs` are copied into the store under their keys when it is submitted.

    `command` is the argument list after `wavescope`. `executes` permits the task to run that kind of
    user code; see `Job.permit`.
    """

    kind: str
    task: str
    name: str
    params: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    inputs: Mapping[str, Path] = field(default_factory=dict)
    command: Sequence[str] = ()
    executes: Code | None = None
    parent_id: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """One row of the `runs` table. The defaults are those of a run that has just been queued."""

    id: str
    kind: str
    task: str
    name: str
    notes: str = ""
    params: dict[str, Any]
    seed: int
    status: Status = "queued"
    parent_id: str | None
    origin: Origin = "local"
    executes: Code | None
    command: str
    environment: dict[str, Any] = field(default_factory=dict)
    headline: str = ""
    summary: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    created_at: datetime
    queued_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    revision: int = 0
    pinned: bool = False  # it is the baseline of its kind

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> Self:
        values = dict(zip(RUN_COLUMNS, row, strict=True))
        return cls(**values | {column: json.loads(values[column]) for column in JSON_COLUMNS})

    @property
    def active(self) -> bool:
        return self.status in ACTIVE

    @property
    def machine(self) -> str:
        """What the results were measured on: a GPU or another device if one is named, else the CPU."""
        host, device = (str(self.environment.get(key) or "") for key in ("machine", "device"))
        own_cpu = host and device.startswith(("cpu", host.rpartition(",")[0] or host))
        return host if own_cpu or not device else device

    @property
    def failed_on_input(self) -> bool:
        """If so, neither resuming nor rerunning it can help."""
        return self.status == "failed" and self.environment.get("failed_on") == "input"

    @property
    def resumable(self) -> bool:
        return self.status in ("interrupted", "cancelled", "failed") and self.origin == "local"


RUN_COLUMNS = tuple(column.name for column in fields(Run))


@dataclass(frozen=True, slots=True)
class RunFile:
    role: Literal["input", "output"]
    name: str
    sha256: str
    size_bytes: int


def new_run_id() -> str:
    # A leading letter past "f" keeps spreadsheets from reading an id as a number.
    return secrets.choice(string.ascii_lowercase[6:]) + secrets.token_hex(4)


def utc_now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)
