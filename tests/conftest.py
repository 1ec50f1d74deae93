import os
import sys
from pathlib import Path

import pytest

from support.jobs import COUNTING, add_counting_tables
from support.ray_cluster import ENVIRONMENT
from wavescope.jobs import control
from wavescope.store.store import Store

# Ray reads these once, when it is first imported; without them it leaves loopback.
os.environ.update(ENVIRONMENT)

SHARED = Path(os.environ.get("WAVESCOPE_SHARED", Path(__file__).parents[2] / "shared"))


@pytest.fixture(scope="session")
def shared():
    """The folder of public timings, waveforms and Petal runs, which is not part of the project."""
    if not SHARED.is_dir():
        reason = f"the public test data is not at {SHARED}; set WAVESCOPE_SHARED"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return SHARED


@pytest.fixture(autouse=True)
def _own_database(tmp_path, monkeypatch):
    """No test may reach the user's own database."""
    monkeypatch.setenv("WAVESCOPE_DB", str(tmp_path / "test.duckdb"))


@pytest.fixture(autouse=True)
def _own_main(monkeypatch):
    """AppTest leaves its script as `__main__`, which every process spawned later would run."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])


@pytest.fixture
def store(_own_database):
    """The database that the CLI and the pages use during this test."""
    return Store()


@pytest.fixture
def jobs(store, monkeypatch):
    """The store, ready for `support.jobs.counting` requests. No job outlives the test."""
    monkeypatch.setenv("PYTHONPATH", str(COUNTING), prepend=os.pathsep)
    add_counting_tables(store)
    yield store
    for run in store.runs():
        control.cancel(store, run.id)
