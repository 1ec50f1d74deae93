"""Importing, comparing and exporting traces, as a user does."""

import subprocess
import sys
import zipfile

import pytest

from support.cli import wavescope, wavescope_json
from support.profiler_traces import H100, Trace
from wavescope.errors import WavescopeError
from wavescope.jobs.execution import execute_here
from wavescope.jobs.rerun import rerun_request
from wavescope.resources import DATA
from wavescope.store.bundles import import_bundle
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.run.runs import load_model
from wavescope.tuning.run.trace_compare import BY_OPERATOR, BY_SHAPE, difference
from wavescope.tuning.run.trace_runs import import_trace, stored_profile, trace_request
from wavescope.tuning.traces.profile import read_profile


def ranks(folder):
    folder.mkdir()
    for rank in range(3):
        Trace(distributedInfo={"backend": "nccl", "rank": rank}).mm(64, 64, 64, 10 + rank).write(
            folder / f"host_{rank}.pt.trace.json"
        )
    (folder / "notes.txt").write_text("three ranks")
    return folder


def test_the_command_prints_the_totals_and_compare_gates_on_them(shared, tmp_path):
    result = wavescope_json("import", shared / "gpu-traces" / "a100-training.json.gz")
    assert (result["kernels"], result["kernel_time_us"], result["gemm_calls"]) == (8568, 446_813, 1776)
    assert result["advice"][0]["stake_us"] > 0
    printed = wavescope("import", Trace().mm(2312, 1536, 4096, 900_000).write(tmp_path / "slow.json")).stdout
    assert "Shrink m from 2,312 to 2,304" in printed
    failed = wavescope(
        "compare", result["run"], "latest", "--fail-above", 5, "--html", tmp_path / "c.html", status=1
    )
    assert BY_SHAPE in failed.stdout
    assert "seem to be of different models" in failed.stderr
    wavescope("import", Trace().mm(2304, 1536, 4096, 450_000).write(tmp_path / "quick.json"))
    failed = wavescope("compare", "quick.json", "slow.json", "--fail-above", 5, status=1)
    assert "compute kernels rises by 100.0%" in failed.stderr


def test_of_several_ranks_the_user_chooses_one(store, tmp_path):
    folder = ranks(tmp_path / "ranks")
    with zipfile.ZipFile(packed := tmp_path / "ranks.zip", "w") as archive:
        for file in folder.iterdir():
            archive.write(file, f"logs/{file.name}")
    with pytest.raises(WavescopeError, match=r"these are 3: host_0.*\(rank 2\). Choose one with --rank"):
        trace_request([folder], ImportOptions(), None, None)
    with pytest.raises(WavescopeError, match="No trace is of rank 7"):
        trace_request([folder], ImportOptions(), 7, None)
    for source in (folder, packed):
        request = trace_request([source], ImportOptions(), 1, None)
        summary = execute_here(store, request, import_trace).summary
        assert (len(request.inputs), summary["rank"], summary["kernel_time_us"]) == (1, 1, 11)


def test_what_does_not_go_with_a_trace_is_refused(tmp_path):
    trace, table = Trace().mm(64, 64, 64, 10).write(tmp_path / "t.json"), tmp_path / "t.csv"
    table.write_text("m,n,k,latency_us\n")
    assert trace_request([table], ImportOptions(), None, None) is None
    for paths, options, rank, message in (
        ([trace, table], ImportOptions(), None, "t.csv is not one. Import them apart"),
        ([trace], ImportOptions(kernel="gemm"), None, "--kernel is for tables of timings"),
        ([table], ImportOptions(), 0, "--rank and --device choose within"),
    ):
        with pytest.raises(WavescopeError, match=message):
            trace_request(paths, options, rank, None)


def test_the_sample_is_our_sums_of_the_public_trace_and_no_more(store, shared):
    path = DATA / "samples" / "a100-training-trace.wavescope"
    run = import_bundle(store, path, "sample")
    sample, fresh = (
        stored_profile(store, run.id),
        read_profile(shared / "gpu-traces" / "a100-training.json.gz"),
    )
    assert not [name for name in zipfile.ZipFile(path).namelist() if name.startswith("files/")]
    assert "Holistic Trace Analysis (MIT" in sample.totals.credit
    assert sample.totals.headline == fresh.totals.headline
    assert sample.advice["change"].tolist() == fresh.advice["change"].tolist()
    with pytest.raises(WavescopeError, match="holds a trace's totals, but not the trace"):
        rerun_request(store, run)
    with pytest.raises(WavescopeError, match="is a profiler trace, which has no model"):
        load_model(store, run.id)


def test_time_won_and_lost_is_for_one_step_and_adds_up(tmp_path):
    old, new = Trace(), Trace(H100)
    for _ in range(2):
        since = old.now
        old.mm(64, 64, 64, 100).mm(128, 64, 64, 50).call("aten::add", "add", 30).step(since)
    new.mm(64, 64, 64, 60).mm(128, 64, 64, 50.5).call("aten::mul", "mul", 5).step(1000)
    compared = difference(*(read_profile(trace.write(tmp_path / "t.json")) for trace in (old, new)))
    assert compared.tables[BY_SHAPE][["operator", "inputs", "change_us", "verdict"]].to_numpy().tolist() == [
        ["aten::mm", "64×64, 64×64", -40, "won"],
        ["aten::add", "", -30, "won"],
        ["aten::mul", "", 5, "lost"],
        ["aten::mm", "128×64, 64×64", 0.5, "within noise"],
    ]
    compute = compared.metrics[0]
    assert compared.tables[BY_OPERATOR]["change_us"].sum() == compute.candidate - compute.baseline == -64.5
    assert "A100-SXM4-80GB (108 SMs) and the candidate on NVIDIA H100" in compared.notes[0]


def test_a_cut_off_trace_cannot_pass_a_gate(tmp_path):
    path = Trace().mm(64, 64, 64, 100).mm(64, 64, 64, 100).write(tmp_path / "t.json")
    whole = read_profile(path)
    path.write_bytes(path.read_bytes()[:-50])
    compared = difference(whole, read_profile(path))
    assert not any(metric.gates for metric in compared.metrics)
    assert "The candidate's trace is cut off, so its times are too low." in compared.doubts


def test_tuning_needs_no_json_decoder_until_a_trace_is_read():
    script = "import sys, wavescope.tuning.run.live_tasks, wavescope.tuning.run.face; print(*sys.modules)"
    assert "msgspec" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
