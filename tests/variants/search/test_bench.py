import torch
from torch import nn

from wavescope.variants.capture.samples import capture
from wavescope.variants.runtime.binding import Binder
from wavescope.variants.search.bench import Bench
from wavescope.variants.search.timing import Clock, cache_flusher


def test_a_kernel_call_is_timed_once_for_each_layout_of_its_operands():
    x = torch.randn(4, 8)
    program = capture(nn.Linear(8, 8), [(x,)]).program
    graph, timings = program.classes[0].graph, {}
    samples = [[x], [x + 1], [x[:2]], [x.T.contiguous().T]]
    objectives = Bench(graph, program.weights(0), samples, samples, Binder(), timings, lambda: None, Clock())(
        graph
    )
    assert len(timings) == 3
    assert objectives[0] == objectives[1]
    assert objectives[-1] == 4 * (8 * 8 + 8)


def test_a_flush_reads_the_models_other_large_weights(monkeypatch):
    own, other, small = torch.ones(1 << 17), torch.ones(1 << 18), torch.ones(9)
    flush, read = cache_flusher([own, other, small], [own[5:]]), []
    monkeypatch.setattr(torch.Tensor, "sum", lambda part: read.append(part.data_ptr()))
    flush()
    assert read == [other.data_ptr()]
