"""Our kernels borrow PyTorch's OpenMP threads. Without them they would still run, only slower."""

import ctypes
import sys
import threading
from pathlib import Path

import pytest
import torch

from wavescope.kernels.cpu import threads


@pytest.mark.skipif(sys.platform != "linux", reason="Only the Linux wheels are known to export GOMP_parallel")
def test_workers_run_on_the_team_that_pytorch_keeps():
    assert threads.openmp(), "PyTorch no longer links to an OpenMP that exports GOMP_parallel"
    before, team = torch.get_num_threads(), []
    worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: team.append(threading.get_native_id()))
    try:
        torch.set_num_threads(3)
        torch.ones(1 << 20).sum()
        running = {int(task.name) for task in Path("/proc/self/task").iterdir()}
        threads.launch(ctypes.cast(worker, ctypes.c_void_p).value, (), 3)
    finally:
        torch.set_num_threads(before)
    assert len(set(team)) == 3
    assert set(team) <= running
