import sys
import threading

import pytest
import torch

from wavescope.kernels.cpu import slabs


@pytest.mark.skipif(sys.platform != "linux", reason="slabs are for Linux")
def test_weights_keep_their_place_and_values_when_small_pages_are_merged(monkeypatch):
    monkeypatch.setattr(slabs, "_SLOW_FAULT_S", 0)
    monkeypatch.setattr(slabs, "_DELAY_S", 0)
    before, source, values = (
        set(threading.enumerate()),
        slabs.Slabs(),
        torch.arange(3 << 20, dtype=torch.int32),
    )
    with slabs.in_a_hurry():
        first, second = (source.take(len(values)).copy_(values) for _ in range(2))
    second.neg_()
    for merger in set(threading.enumerate()) - before:
        merger.join()
    assert torch.equal(first, values)
    assert torch.equal(second, -values)
