import runpy
import warnings
from dataclasses import replace
from types import SimpleNamespace

import pytest

from support.timings import gemm_model
from wavescope.environment import cpu_name
from wavescope.tuning.exporters.picker.source import picker_source
from wavescope.tuning.run import stamps
from wavescope.tuning.shapes.gpus import installed_gpus
from wavescope.tuning.shapes.mapping import GEMM
from wavescope.tuning.trials import Setup
from wavescope.tuning.tunables.kernel_code import built_in_sources, code_of, hash_of

KERNEL = """
import triton

configs = [triton.Config({"BLOCK_M": m, "BLOCK_N": m, "BLOCK_K": 32}, num_stages=4) for m in (64, 128)]

@triton.jit
def double(x):
    return x * 2

@triton.autotune(configs, key=["M", "N", "K"])
@triton.jit
def matmul(M, N, K):
    double(M)

def wrapper():
    pass
"""
HOOKED = "# tuned\n" + KERNEL.replace('"K"])', '"K"], prune_configs_by=hook)').replace("(M)", "(M)  # why")
EDITED = HOOKED.replace("x * 2", "x + x")
H100 = Setup(GEMM, "H100", 132)


def run_of(params=None, **environment):
    return SimpleNamespace(id="r", params=params or {}, environment=environment)


def users_run(folder):
    code = code_of({"mine.py": KERNEL.encode(), "shapes.py": b"def inputs(): pass"})
    return run_of({"kernel": "mine.py:spec", "folder": str(folder)}, backend="cuda", kernel_code=code)


def test_an_edit_to_a_users_kernel_is_noticed_and_adding_the_hook_is_not_one(tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "installed_gpus", list)
    found = [stamps.mismatches(H100, users_run(tmp_path))]
    for source in (HOOKED, "def half(", EDITED):
        (tmp_path / "mine.py").write_text(source)
        found.append(stamps.mismatches(H100, users_run(tmp_path)))
    assert found == [
        [],
        [],
        [],
        ["double in mine.py has changed since the timings were taken. Tune it again."],
    ]


def test_the_hook_checks_the_kernel_that_it_is_on(tmp_path):
    pytest.importorskip("triton")
    picker = {}
    exec(picker_source(gemm_model(), stamps.stamp(H100, users_run(tmp_path))), picker)
    said = []
    for number, source in enumerate([HOOKED, EDITED, HOOKED.replace("def matmul", "def other")]):
        (path := tmp_path / f"mine{number}.py").write_text(source)
        names = runpy.run_path(str(path), {"hook": {"early_config_prune": picker["triton_hook"]()}})
        kernel = names.get("matmul") or names["other"]
        kernel.nargs = dict.fromkeys("MNK", 2048)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert len(kernel.prune_configs({})) == len(kernel.prune_configs({})) == 1
        said.append([str(w.message).removeprefix("These tables were fitted for ") for w in caught])
    assert said == [[], ["another version of double."], ["the kernel gemm, and this is other."]]


def test_a_cpu_run_warns_of_another_cpu_or_built_in_kernel():
    setup = Setup(GEMM, f"{cpu_name()} (znver3)", 1, kernel_hash=hash_of(built_in_sources("cpu")))
    run = run_of({"kernel": "gemm"}, backend="cpu")
    assert stamps.mismatches(setup, run) == []
    for change, words in [
        ({"device": "Other CPU (generic)"}, "taken on Other CPU (generic) with 1 threads, and this machine"),
        ({"sm_count": 100_000}, "100000 threads"),
        ({"kernel_hash": "0" * 16}, "The built-in gemm kernel has changed"),
        ({"versions": {"torch": "0.1"}}, "taken with torch 0.1"),
    ]:
        [warning] = stamps.mismatches(replace(setup, **change), run)
        assert words in warning


def test_a_gpu_run_warns_where_the_driver_lists_other_gpus(tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "installed_gpus", lambda: installed_gpus(tmp_path))
    assert stamps.mismatches(H100, run_of()) == []
    (card := tmp_path / "proc/driver/nvidia/gpus/0000:17:00.0").mkdir(parents=True)
    (card / "information").write_text("Model: \t\t NVIDIA H100 PCIe\nIRQ:   \t\t 18\n")
    assert stamps.mismatches(H100, run_of()) == [
        "The timings were taken on H100, and this machine has NVIDIA H100 PCIe."
    ]
    (card / "information").write_text("Model: \t\t NVIDIA H100 80GB HBM3\n")
    assert stamps.mismatches(H100, run_of()) == []
