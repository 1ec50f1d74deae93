import os
import sys
from contextlib import contextmanager

import pytest
import torch

from wavescope.executor import FatalWorkerError, Lost
from wavescope.tuning.live import effort
from wavescope.tuning.run import live_tasks as tasks


class InProcess:
    """An executor without the isolation, which costs seconds to start. It notes what it was asked."""

    def __init__(self, worker, orders):
        self._worker, self._orders, self.facts = worker, orders, worker.facts()

    def map(self, orders):
        for order in orders:
            self._orders.append(order)
            try:
                yield order, self._worker(order)
            except FatalWorkerError as error:
                yield order, Lost(str(error))


@pytest.fixture
def brief(monkeypatch):
    """The quick effort, with fewer refinement shapes and repeats."""
    brief = effort.Effort(2, 2, (1, 2, 3, 5), wide=False, refinement_shapes=6, top_k=2, timing_ms=0.1)
    monkeypatch.setitem(effort.EFFORTS, "quick", brief)


@pytest.fixture
def orders(monkeypatch, brief):
    """Runs workers in this process, and collects their orders."""
    seen = []

    @contextmanager
    def open_executor(make_worker, **_):
        yield InProcess(make_worker(), seen)

    monkeypatch.setattr(tasks, "open_executor", open_executor)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # a worker sets TRITON_INTERPRET
    monkeypatch.setattr(sys, "path", sys.path.copy())
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield seen
    torch.set_num_threads(threads)
