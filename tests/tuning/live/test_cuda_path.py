"""The CUDA branch of the tuner, with fakes for the calls that need a device. Compilation is real."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from support.runs import run_here
from wavescope.jobs.job import Job
from wavescope.tuning.errors import TuningError
from wavescope.tuning.live.devices import open_device
from wavescope.tuning.live.effort import EFFORTS
from wavescope.tuning.live.orders import Inspection, Target, TimingOrder
from wavescope.tuning.live.worker import KernelWorker
from wavescope.tuning.run.live_requests import tune_request
from wavescope.tuning.run.live_tasks import _target
from wavescope.tuning.run.runs import stored_resources, stored_trials
from wavescope.tuning.shapes.gpus import find_gpu
from wavescope.tuning.shapes.mapping import key
from wavescope.tuning.tunables import problems
from wavescope.tuning.tunables.triton_kernels import triton_kernel

triton = pytest.importorskip("triton")

H100 = {
    "name": "NVIDIA H100 80GB HBM3",
    "major": 9,
    "minor": 0,
    "multi_processor_count": 132,
    "total_memory": 85_000_000_000,
    "max_threads_per_multi_processor": 2048,
    "warp_size": 32,
    "regs_per_multiprocessor": 65536,
    "shared_memory_per_multiprocessor": 233472,
    "shared_memory_per_block_optin": 232448,
}
MI300X = {
    "name": "AMD Instinct MI300X",
    "gcnArchName": "gfx942:sramecc+:xnack-",
    "multi_processor_count": 304,
    "total_memory": 206_000_000_000,
    "max_threads_per_multi_processor": 2048,
    "warp_size": 64,
    "shared_memory_per_block": 65536,
}
KERNEL = """
import torch, triton
from wavescope import KernelSpec
from wavescope.kernels.gpu.gemm import gemm

def run(x, block_m, faults):
    if not hasattr(triton.runtime.driver.active, "clear_cache"):  # being compiled, not timed
        return gemm(x, x.T, block_m=block_m)
    if faults:
        torch.cuda.faults.append(1)
        raise RuntimeError("CUDA error: an illegal memory access was encountered\\nSearch for ...")
    return x @ x.T

def inputs(device, m):
    assert device == "cuda"
    return torch.ones(m, 16)

spec = KernelSpec(
    sizes={"m": (16, 128)}, grid="cdiv(m, block_m) * 64", loops="1", inputs=inputs, run=run,
    configs=[{"block_m": 16, "faults": 0}, {"block_m": 16, "faults": 1}], reference=lambda x: x @ x.T,
)
"""


class Event:
    def __init__(self, enable_timing):
        self.at = None

    def record(self):
        self.at = time.perf_counter()

    def elapsed_time(self, other):
        return (other.at - self.at) * 1000


def plug_in(monkeypatch, properties):
    faults, flushes = [], []

    def synchronize():
        if faults:
            raise RuntimeError(f"CUDA error {faults.pop()}")

    fakes = {
        "is_available": lambda: True,
        "current_device": lambda: 0,
        "get_device_properties": lambda index: SimpleNamespace(**properties),
        "synchronize": synchronize,
        "faults": faults,
    }
    for name, value in fakes.items():
        monkeypatch.setattr(torch.cuda, name, value, raising=False)
    driver = SimpleNamespace(
        get_device_interface=lambda: SimpleNamespace(Event=Event, synchronize=synchronize),
        get_empty_cache_for_benchmark=lambda: None,
        clear_cache=flushes.append,
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    return flushes


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="only a GPU build of PyTorch has the class")
def test_the_fake_properties_are_ones_that_pytorch_has():
    assert (H100 | MI300X).keys() - set(dir(torch._C._CudaDeviceProperties)) == set()


@pytest.mark.parametrize(("properties", "name", "hip"), [(H100, "H100", None), (MI300X, "MI300X", "7.0")])
def test_a_live_devices_facts_agree_with_the_published_ones(monkeypatch, properties, name, hip):
    plug_in(monkeypatch, properties)
    monkeypatch.setattr(torch.version, "hip", hip)
    device = open_device("cuda", None)
    assert replace(device.gpu, name=name) == find_gpu(name)
    assert ("rocm" if hip else "cuda") in device.versions


def test_a_gpu_run_compiles_times_with_l2_flushed_and_outlives_a_sticky_fault(
    store, orders, monkeypatch, tmp_path
):
    flushes = plug_in(monkeypatch, H100)
    (path := tmp_path / "mine.py").write_text(KERNEL)
    told = []
    monkeypatch.setattr(Job, "progress", lambda *words: told.append((len(orders), words[3])))
    run = run_here(store, tune_request(str(path)))
    asked, message = next(entry for entry in told if "in all" in entry[1])
    assert message.startswith("Compiling for NVIDIA H100")
    assert {type(order) for order in orders[:asked]} == {TimingOrder}, "the estimate comes before compiling"
    assert isinstance(orders[asked], Inspection)
    assert run.status == "done", run.error
    assert (run.summary["device"], run.summary["sm_count"]) == (H100["name"], 132)
    assert (stored_resources(store, run.id)["blocks_per_sm"] > 0).tolist() == [True, True]
    assert max(len(order.configs) for order in orders if isinstance(order, TimingOrder)) == 1
    trials = stored_trials(store, run.id)
    assert trials.loc[trials["status"] != "ok", "reason"].tolist() == [
        "lost its worker: RuntimeError: CUDA error: an illegal memory access was encountered"
    ]
    assert len(flushes) >= trials["repeats"].sum() > 0


@pytest.mark.parametrize("name", ["gemm", "grouped_gemm", "attention"])
def test_the_full_effort_adds_configs_to_the_quick_ones(name):
    quick, full = (
        [key(c) for c in triton_kernel(name, "cuda", wide, amd=False).configs] for wide in (False, True)
    )
    assert set(quick) < set(full)
    assert len(set(full)) == len(full)


def test_a_numbered_gpu_is_made_current(monkeypatch):
    plug_in(monkeypatch, H100)
    current = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    request = tune_request("gemm", "CUDA:1")
    target = _target(request.params, None)
    open_device(target.device, None, target.index)
    assert (current, request.command[2:4]) == ([1], ["--device", "cuda:1"])
    with pytest.raises(TuningError, match="There is no cuda:2"):
        open_device("cuda", None, 2)


def test_references_and_libraries_run_without_tf32(orders, monkeypatch):
    seen = []
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(
        problems, "gemm_reference", lambda a, b: seen.append(torch.backends.cudnn.allow_tf32) or a @ b
    )
    shape = {"m": 1, "n": 64, "k": 64, "batch": 1, "dtype": "float32"}
    KernelWorker(Target("gemm", "cpu", EFFORTS["quick"]))(TimingOrder(shape, []))
    assert (seen, torch.backends.cudnn.allow_tf32) == ([False], True)


def test_the_library_gets_its_fused_calls(monkeypatch):
    from torch.nn.attention.bias import CausalBias

    masks = []
    monkeypatch.setattr(problems, "scaled_dot_product_attention", lambda *given, **_: masks.append(given[3]))
    attention, grouped = (triton_kernel(name, "cuda", False, False) for name in ("attention", "grouped_gemm"))
    sizes = {"seq_q": 4, "seq_kv": 8, "batch": 1, "heads": 1, "kv_heads": 1, "head_dim": 16, "causal": 1}
    attention.vendor["torch sdpa"](*attention.inputs("cpu", dtype="float32", **sizes))
    assert [type(mask) for mask in masks] == [CausalBias]
    inputs = grouped.inputs("cpu", n=16, k=16, counts=(3, 0, 5), dtype="float32")
    torch.testing.assert_close(grouped.vendor["torch grouped_mm"](*inputs), grouped.reference(*inputs))
