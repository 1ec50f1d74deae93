"""The pages' way to the store. Results are cached by what they depend on, never by the clock."""

import ipaddress
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

import streamlit as st

from wavescope.jobs.control import current_runs
from wavescope.jobs.liveness import JobFiles
from wavescope.store.runs import Run
from wavescope.store.store import Store

Params = ParamSpec("Params")
Value = TypeVar("Value")

_CACHED_RESULTS = 256  # every view of a dozen runs


def store() -> Store:
    return Store()


def trusted() -> bool:
    """Whether visitors may run Calyx source and name paths on this machine."""
    if os.environ.get("WAVESCOPE_ALLOW_SOURCE"):
        return True
    address = st.get_option("server.address") or "0.0.0.0"
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def all_runs() -> list[Run]:
    """Newest first. Free while the database is unchanged, so that polling does not disturb a timing job."""
    here = store()
    stamp = []
    for path in (here.path, here.path.with_name(f"{here.path.name}.wal")):
        with suppress(FileNotFoundError):  # the log comes and goes with each write
            file = path.stat()
            stamp.append((file.st_ino, file.st_mtime_ns, file.st_size))
    runs: list[Run] = _remembered(repr((here.path, stamp)), lambda: current_runs(here)) if stamp else []
    died = any(run.active and not JobFiles(here.folder, run.id).alive() for run in runs)
    return current_runs(here) if died else runs


def cached(
    query: Callable[Concatenate[Store, str, Params], Value],
    run: Run,
    *args: Params.args,
    **kwargs: Params.kwargs,
) -> Value:
    """`query(store, run.id, ...)`, kept until the run changes. Do not mutate the result.

    Arguments are told apart by `repr`, so pass plain values and frozen dataclasses.
    """
    here = store()
    key = (here.path, query.__module__, query.__qualname__, run.id, run.revision, args, kwargs)

    def compute() -> Value:
        with here.reading() as reader:
            return query(reader, run.id, *args, **kwargs)

    value: Value = _remembered(repr(key), compute)
    return value


@st.cache_resource(max_entries=_CACHED_RESULTS, show_spinner=False)
def _remembered(key: str, _compute: Callable[[], Any]) -> Any:
    return _compute()
