"""The tuner's worker and an exported picker, with kernels that really launch."""

import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from support.timings import fitted
from wavescope.tuning.exporters.picker.source import picker_source
from wavescope.tuning.live.devices import open_device
from wavescope.tuning.live.effort import EFFORTS
from wavescope.tuning.live.orders import Inspection, KeyQuery, LoadedKernel, Target, TimingOrder
from wavescope.tuning.live.worker import KernelWorker
from wavescope.tuning.shapes.gpus import match_gpu
from wavescope.tuning.tunables.user_kernel import UserFile

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

EXAMPLE = Path(__file__).parents[2] / "examples" / "rms_norm.py"
SHAPES = {
    "gemm": {"m": 33, "n": 48, "k": 80, "batch": 1, "layout": "nt"},
    "grouped_gemm": {"m": 9, "n": 32, "k": 48, "experts": 3, "topk": 2, "counts": (9, 0, 9)},
    "attention": {
        "seq_q": 5,
        "seq_kv": 40,
        "batch": 1,
        "heads": 2,
        "kv_heads": 1,
        "head_dim": 64,
        "causal": 1,
    },
}


def worker_on(device, kernel, **options):
    return KernelWorker(
        Target(kernel, "cuda" if device == "cuda" else "interpreter", EFFORTS["quick"], **options)
    )


@pytest.mark.parametrize("name", SHAPES)
def test_a_built_in_kernel_and_the_librarys_fused_call_are_right(device, name):
    worker = worker_on(device, name)
    shape = SHAPES[name] | {"dtype": "bfloat16" if device == "cuda" else "float16"}
    trials = worker(TimingOrder(shape, [{}, LoadedKernel.of(worker.facts()).vendors[0]]))
    assert [(trial.status, trial.reason) for trial in trials] == [("ok", None)] * 2


def test_fp32_passes_its_check_where_the_caller_allows_tf32(device):
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        shape = SHAPES["gemm"] | {"k": 1024, "dtype": "float32"}
        trials = worker_on(device, "gemm")(TimingOrder(shape, [{}, {"vendor": "torch.mm"}]))
    finally:
        torch.set_float32_matmul_precision(before)
    assert [trial.reason for trial in trials] == [None, None]


def test_a_users_kernel_needs_no_formulas_or_reference_and_then_takes_its_picks(device, tmp_path):
    source = EXAMPLE.read_bytes() + b"\nspec = __import__('dataclasses').replace(spec, reference=None)"
    worker = worker_on(device, "", file=UserFile("mine.py", source, "spec"), scratch=str(tmp_path))
    kernel = LoadedKernel.of(worker.facts())
    assert (kernel.mapping.grid, kernel.mapping.loops) == ("cdiv(M, ROWS)", "cdiv(N, BLOCK)")
    shapes = [{"M": rows, "N": 1024} for rows in (2, 4, 8)]
    assert len({worker(KeyQuery(shape)) for shape in shapes}) == 3
    trials = [trial for shape in shapes for trial in worker(TimingOrder(shape, kernel.configs[::3]))]
    assert {trial.reason for trial in trials} == {None}
    picker = {}
    exec(picker_source(fitted(trials, kernel.mapping), {"device": "", "versions": {}}), picker)
    spec = runpy.run_path(str(EXAMPLE))["spec"]
    inputs = spec.inputs(device, 4, 1024)
    picker["attach"](spec.configs)
    torch.testing.assert_close(spec.run(*inputs).float(), spec.reference(*inputs), rtol=0.01, atol=0.01)
    assert picker["pick"](M=4, N=1024).items() <= spec.configs.best_config.all_kwargs().items()


def test_the_gpus_facts_are_the_published_ones(cuda):
    gpu = open_device("cuda", None).gpu
    if (published := match_gpu(gpu.name)) is None:
        pytest.skip(f"data/gpus.toml lacks {gpu.name}")
    assert replace(gpu, name=published.name) == published


def test_registers_read_from_the_binary_are_those_that_the_driver_reports(cuda):
    from wavescope.kernels.gpu.gemm import gemm
    from wavescope.kernels.gpu.launches import intercepted
    from wavescope.tuning.tunables.problems import gemm_inputs

    shape, launched = SHAPES["gemm"] | {"dtype": "bfloat16"}, []
    with intercepted(lambda call: launched.append(call.start())):
        gemm(*gemm_inputs(cuda, **shape))
    assert worker_on(cuda, "gemm")(Inspection(shape, {})).registers == launched[0].n_regs


def test_the_second_gpu_is_the_one_timed(cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with torch.cuda.device(0):
        worker, before = worker_on(cuda, "gemm", index=1), torch.cuda.memory_allocated(1)
        [trial] = worker(TimingOrder(SHAPES["gemm"] | {"dtype": "float16"}, [{}]))
        assert (trial.status, torch.cuda.memory_allocated(1) > before) == ("ok", True)


@triton.jit
def count_up(out, count):
    for index in range(count):
        tl.store(out + index.to(tl.int64), index)


def test_a_loops_bound_and_index_are_tensors_as_when_compiled(device):
    out = torch.zeros(3, dtype=torch.int32, device=device)
    count_up[(1,)](out, 3)
    assert out.tolist() == [0, 1, 2]
