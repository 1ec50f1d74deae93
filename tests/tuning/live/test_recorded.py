"""`tune --shapes`. Timings here follow a known law, so that the right gain is known."""

import json

import pytest

from support import toy_kernels
from support.pages import answer, open_page
from support.runs import run_here
from wavescope.errors import WavescopeError
from wavescope.tuning.errors import TuningError
from wavescope.tuning.live import worker
from wavescope.tuning.run.live_requests import tune_request
from wavescope.tuning.run.runs import stored_trials

SPEC = """
import dataclasses, types, torch, triton
from wavescope import KernelSpec

def kernel(T, H, grid, warmup, BLOCK, **_):
    last[:] = [T * H / BLOCK + BLOCK]

last = []
inner = types.SimpleNamespace(fn=kernel, arg_names=["T", "H"], run=kernel)
tuned = triton.autotune([triton.Config({"BLOCK": block}) for block in (4, 16, 64)], ["H"])(inner)

def run(T, H):
    tuned[(1,)](T, H)
    return torch.ones(1), last[0]

def listed_run(T, H, BLOCK):
    return torch.ones(1), T * H / BLOCK + BLOCK

spec = KernelSpec(
    sizes={"T": (1, 8192), "H": [1, 2]}, grid="cdiv(T, BLOCK) * H", loops="1", runs_on="cpu",
    inputs=lambda device, T, H: (T, H), configs=tuned, run=run, reference=lambda T, H: torch.ones(1),
)
listed = dataclasses.replace(spec, configs=[{"BLOCK": block} for block in (4, 16, 64)], run=listed_run)
"""
CALLS = "T,H,weight\n16,1,10\n4096,1,1\n256,1,0\n4096,1,1\n4096,2,1\n"


@pytest.fixture
def tune(store, orders, tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setitem(worker._TIMERS, "cpu", lambda calls, _: [[call()[1]] for call in calls])
    monkeypatch.setattr(
        worker.KernelWorker, "_autotune_key", lambda _, s: str(s["H"]) if s["H"] < 3 else None
    )
    (tmp_path / "mine.py").write_text(SPEC)

    def tune(table, kernel="listed", **options):
        (path := tmp_path / "calls.csv").write_text(table)
        return run_here(store, tune_request(f"{tmp_path}/mine.py:{kernel}", shapes=path, **options))

    return tune


def test_the_gain_is_over_what_the_autotuner_would_keep_from_each_keys_first_shape(tune, store):
    run = tune(CALLS, "spec")
    assert run.status == "done", run.error
    timed = {(shape["T"], shape["H"]) for shape in map(json.loads, stored_trials(store, run.id)["shape"])}
    assert timed == {(16, 1), (4096, 1), (4096, 2)}
    gain = run.summary["gain"]
    rows = {
        (r["shape"]["T"], r["shape"]["H"]): (r["current"]["BLOCK"], r["pick"]["BLOCK"])
        for r in gain["shapes"]
    }
    assert rows == {(16, 1): (4, 4), (4096, 1): (4, 64), (4096, 2): (64, 64)}
    assert (gain["current_us"], gain["pick_us"]) == (10 * 8 + 2 * 1028 + 192, 10 * 8 + 2 * 128 + 192)
    assert run.headline == "4.41x on your shapes, over triton.autotune's choices"
    assert answer(open_page("landscape", run=run.id)).startswith("On your shapes our picks ran 4.41× as fast")


@pytest.mark.parametrize(
    ("table", "options", "current_us"),
    [
        ("T,H\n4096,1\n", {}, 1028),
        ("My calls\r\n\r\nt;h;Count\r\n4096;1;2\r\n", {"current": "BLOCK=16"}, 544),
        ("T H BLOCK\n4096 1 32\n", {}, 160),
        ("T\n4096\n", {"settings": {"H": "1"}}, 1028),
    ],
)
def test_one_shape_is_enough_and_todays_config_may_be_named(tune, table, options, current_us):
    run = tune(table, **options)
    assert run.status == "done", run.error
    [row] = run.summary["gain"]["shapes"]
    assert (row["pick"], run.summary["gain"]["current_us"]) == ({"BLOCK": 64}, current_us)


@pytest.mark.parametrize(
    ("table", "kernel", "message"),
    [
        ("T\n16\n", "listed", "calls.csv"),
        ("T,H\n16,0\n", "listed", "h must be a whole number"),
        ("T,H,dtype\n16,1,bf16\n", "listed", "has no setting 'dtype'"),
        ("T,H,BLOCK\n16,1,32\n", "spec", "This kernel has no config BLOCK=32"),
    ],
)
def test_a_table_that_does_not_suit_the_kernel_is_refused_before_any_timing(
    tune, orders, table, kernel, message
):
    with pytest.raises(WavescopeError, match=message):
        tune(table, kernel)
    assert orders == []


def test_what_is_left_out_or_overridden_is_said(tune):
    run = tune("T,H,wieght\n16,1,5\n64,1,5\n64,3,5\n", "spec")
    assert run.summary["notes"][:3] == [
        "calls.csv goes outside the sizes set, as at H=3 T=64. Its own are timed.",
        "Columns not used: wieght. The column of weights is named weight.",
        "`run` does not reach the kernel on 1 of the shapes, as H=3 T=64: left out.",
    ]
    assert len(run.summary["gain"]["shapes"]) == 2


def test_a_built_in_kernel_is_set_against_the_library(store, orders, tmp_path):
    (path := tmp_path / "calls.csv").write_text("name,m,n,k\nup,8,64,64\ndown,8,128,64\nhead,1,256,64\n")
    request = tune_request("gemm", "cpu", shapes=path)
    gain = run_here(store, request).summary["gain"]
    assert request.executes is None
    assert (gain["current"], {row["name"] for row in gain["shapes"]}) == (
        "vendor torch.mm",
        {"up", "down", "head"},
    )


def test_the_request_needs_its_file():
    with pytest.raises(TuningError, match="give --shapes too"):
        tune_request(toy_kernels.__file__, current="block=8")
