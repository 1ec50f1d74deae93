import multiprocessing

import pytest

from support.workers import Obedient
from wavescope.errors import WavescopeError
from wavescope.executor import ExecutorError, Lost
from wavescope.jobs.executors import choose
from wavescope.jobs.executors.choose import open_executor


def test_a_crash_a_hang_or_a_fault_costs_one_piece():
    before = set(multiprocessing.active_children())
    with open_executor(Obedient, timeout_s=2) as executor:
        assert executor.facts == {"device": "same"}
        assert list(executor.map([1, "crash", 2, "hang", 3, "spoil", 4])) == [
            (1, 1),
            ("crash", Lost("crashed its process (exit code -9)")),
            (2, 4),
            ("hang", Lost("hung for 2 s")),
            (3, 9),
            ("spoil", Lost("illegal memory access")),
            (4, 16),
        ]
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize(
    ("piece", "kind", "message"),
    [("refuse", WavescopeError, "^No such kernel.$"), ("bug", RuntimeError, "KeyError: 'oops'")],
)
def test_a_workers_exception_reaches_the_driver(piece, kind, message):
    with open_executor(Obedient, timeout_s=60) as executor, pytest.raises(kind, match=message):
        list(executor.map([piece]))


def test_without_ray_the_message_names_the_extra(monkeypatch):
    monkeypatch.setattr(choose, "find_spec", lambda name: None)
    with pytest.raises(ExecutorError, match="`ray` extra"), open_executor(Obedient, timeout_s=1, ray="auto"):
        pass
