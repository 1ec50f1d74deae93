"""What the search does differently on a GPU, with PyTorch's events and TF32 imitated on the CPU."""

import time
from subprocess import CalledProcessError
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional

import wavescope
from support.runs import run_here
from support.variants import Lambda, mlp, rewrites
from wavescope.variants import backend
from wavescope.variants.capture.samples import capture
from wavescope.variants.errors import SearchError
from wavescope.variants.models import built_ins
from wavescope.variants.plan import Plan
from wavescope.variants.run import tasks
from wavescope.variants.run.requests import search_request
from wavescope.variants.runtime import checking, dummy_inputs, lowering
from wavescope.variants.runtime.operators import linear
from wavescope.variants.search import timing
from wavescope.variants.search.rules import low_rank
from wavescope.variants.search.searcher import Observer, Searcher


@pytest.fixture
def log(monkeypatch):
    """Treats the CPU as a GPU on which everything takes 1 ms, and lists what is asked of that GPU."""
    asked = []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self, stream):
            asked.append(stream)

        def synchronize(self):
            asked.append("wait")

        def elapsed_time(self, end):
            return 1.0

    monkeypatch.setattr(timing, "on_gpu", lambda device: True)
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", str)
    return asked


@pytest.mark.parametrize(("host_us", "expected_us"), [(30, 1000), (4000, 4000)])
def test_a_lap_is_on_the_operands_gpu_and_waits_only_when_read(log, monkeypatch, host_us, expected_us):
    monkeypatch.setattr(timing, "timed", lambda function, *args: (host_us, function(*args)))
    lap, _ = timing.lap(torch.device("cuda:1"), log.append, "launch")
    assert log == ["cuda:1", "launch", "cuda:1"]
    assert (lap(), log[3:]) == (expected_us, ["wait"])


def test_the_bench_launches_a_variants_kernels_and_the_race_a_whole_pass_before_waiting(log):
    captured = capture(built_ins.Encoder(32, 3).eval(), [(torch.randint(9, (2, 5)),)])
    with torch.no_grad():
        searcher = Searcher(captured, 0.01, 0, Observer())
        log.clear()
        mlp_study = searcher.studies[1]
        searcher.bench(mlp_study)(mlp_study.group.graph)
        assert log[-15:] == ["cpu"] * 10 + ["wait"] * 5  # five kernels, each between two events
        searcher.run()
    assert log[-21:] == ["cpu"] * 14 + ["wait"] * 7  # seven sites


def test_compiling_does_not_use_up_the_budget(monkeypatch):
    def compiling_for_an_hour(*args, **params):
        offsets[0] = 3600
        return linear.packed(*args, **params)

    offsets = [0]
    monkeypatch.setattr(
        timing, "time", SimpleNamespace(perf_counter=lambda: time.perf_counter() + offsets[0])
    )
    monkeypatch.setitem(lowering.FUNCTIONS, "linear.packed", compiling_for_an_hour)
    with torch.no_grad():
        searcher = Searcher(capture(nn.Linear(32, 32), [(torch.randn(3, 32),)]), 600, 0, Observer())
        searcher.run()
    kernels = {node.graph.root["kernel"] for node in searcher.studies[0].nodes}
    assert offsets == [3600]
    assert {"vendor", "packed", "swapped"} <= kernels


def searched_with_speedups(monkeypatch, **options):
    """The module is half as fast as the original at 2 rows, level at 20, and faster at 200."""
    readings = iter([(200, 0.01), (103, 0.05), (50, 0.01)])
    monkeypatch.setattr(timing, "compare_calls", lambda *_: [(100, 0.01), next(readings)])
    model, examples = mlp(), [(torch.randn(rows, 32),) for rows in (200, 2, 20)]
    return model, wavescope.optimize(model, examples, budget_s=0.01, **options)


def test_the_original_runs_where_the_whole_module_was_slower(log, monkeypatch, tmp_path):
    with pytest.warns(UserWarning, match="slower than the original at 2x32. The original runs"):
        model, fast = searched_with_speedups(monkeypatch)
    fast.save(tmp_path / "plan.json")
    assert Plan.load(tmp_path / "plan.json").over_eager == ((64, 0.5), (640, 1), (6400, 2))
    for module in (fast, wavescope.load_plan(tmp_path / "plan.json", model)):
        served = [bool(module.choices(torch.ones(rows, 32))) for rows in (1, 2, 5, 20, 70, 900)]
        assert served == [False, False, False, True, True, True]
    assert wavescope.load_plan(tmp_path / "plan.json", model, pin="s0v1").choices(torch.ones(2, 32))


def test_a_pin_keeps_a_slower_module_in_use_and_says_so(log, monkeypatch):
    with pytest.warns(UserWarning, match="at 2x32. Its pin keeps it in use"):
        _, fast = searched_with_speedups(monkeypatch, pin="fixed")
    assert fast.choices(torch.ones(2, 32))


def in_tf32(function, switch):
    """The product with its operands cut to ten bits whenever PyTorch's switch allows that."""

    def product(*args, **options):
        if switch.fp32_precision == "tf32" and not torch.compiler.is_exporting():
            args = (*((x.view(torch.int32) & -(1 << 13)).view(torch.float32) for x in args[:2]), *args[2:])
        return function(*args, **options)

    return product


@pytest.mark.filterwarnings("ignore:The rewritten model is slower")
@pytest.mark.filterwarnings("error:A variant was rejected")
def test_cudnns_tf32_rejects_no_variant_and_stays_on(log, monkeypatch, tmp_path):
    model, x = Lambda(lambda m, x: m.block(x), block=built_ins.Block(16)), torch.randn(2, 16, 8, 8)
    exact = model(x)
    conv = in_tf32(torch.conv2d, torch.backends.cudnn.conv)
    monkeypatch.setattr(torch, "conv2d", conv)
    monkeypatch.setattr(functional, "conv2d", conv)
    monkeypatch.setattr(checking, "MODEL_FACTOR", 1)
    wavescope.optimize(model, [(x,)], budget_s=0.01).save(tmp_path / "plan.json")
    fast = wavescope.load_plan(tmp_path / "plan.json", model, pin="s0v1")
    assert "fold_batch_norm" in str(fast.front()[1]["rules"])
    assert fast.choices(x[:1]) == {0: "s0v1"}  # a size of 1 is checked at its first call
    assert (model(x) - exact).abs().max() > 1e-3


def test_weights_are_derived_without_tf32(monkeypatch):
    def product(*args):
        seen.append(torch.backends.cudnn.conv.fp32_precision)
        return torch.matmul(*args)

    seen, model = [], nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    monkeypatch.setitem(lowering.FUNCTIONS, "const.product", product)
    rewrites(low_rank.CHAIN, model, (torch.randn(3, 8),))
    assert set(seen) == {"ieee"}


def test_the_backend_makes_no_longer_inputs_for_a_gpu(log):
    captured = capture(mlp(), [(torch.randn(100, 32),)])
    assert [len(x) for [x] in backend._neighbours(captured, [(0, 0)])] == [10, 35]


def test_a_plan_from_one_gpu_makes_its_examples_on_the_models():
    first, second = torch.device("cuda:0"), torch.device("cuda:1")
    assert dummy_inputs._device("cuda:0", {second}) == second
    assert dummy_inputs._device("cuda:0", {first, second}) == first
    assert dummy_inputs._device("cpu", {second}) == torch.device("cpu")


def test_the_command_makes_its_gpu_current_or_names_the_missing_one(store, monkeypatch):
    current = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    tasks._make_current("cuda:1")
    with pytest.raises(SearchError, match="no cuda:2: PyTorch finds 2"):
        run_here(store, search_request("encoder", device="cuda:2"))
    assert current == [1]


def test_triton_short_of_shared_memory_is_a_refusal_and_a_failed_build_is_reported(monkeypatch):
    triton = pytest.importorskip("triton")

    def kernel(*_, **__):
        raise errors.pop()

    errors = [CalledProcessError(1, "gcc"), triton.OutOfResources(2, 1, "shared memory")]
    with torch.no_grad():
        searcher = Searcher(capture(nn.Linear(8, 8), [(torch.randn(3, 8),)]), 1, 0, Observer())
    bench, graph = searcher.bench(searcher.studies[0]), searcher.studies[0].group.graph
    monkeypatch.setitem(lowering.FUNCTIONS, "linear.vendor", kernel)
    for reason, broken in [("OutOfResources: out of resource", False), ("CalledProcessError: Command", True)]:
        assert bench(graph) is None
        verdict = bench.verdicts[graph.root.structure]
        assert (verdict.reason[: len(reason)], verdict.broken) == (reason, broken)
