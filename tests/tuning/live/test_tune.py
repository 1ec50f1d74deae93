import json
from dataclasses import replace
from pathlib import Path

import pytest

from support.cli import wavescope_json
from support.runs import run_here
from wavescope.errors import WavescopeError
from wavescope.jobs.execution import execute
from wavescope.jobs.job import Job
from wavescope.jobs.liveness import JobFiles
from wavescope.tuning.run import live_tasks as tasks
from wavescope.tuning.run.live_requests import tune_request
from wavescope.tuning.run.runs import load_model, load_setup, stored_trials

TOYS = Path(__file__).parents[2] / "support" / "toy_kernels.py"
EXAMPLE = Path(__file__).parents[3] / "examples" / "rms_norm.py"
SMALL = {
    "gemm": {"m": "1:60", "n": "64:256", "k": "16:64"},
    "grouped_gemm": {"m": "1:20", "n": "64:128", "k": "16:64", "experts": "4"},
    "attention": {"seq_q": "1:40", "seq_kv": "16:48", "heads": "2", "head_dim": "16", "causal": "1"},
}


def tuned(store, kernel, device="cpu", settings=None, **options):
    run = run_here(store, tune_request(str(kernel), device, "quick", settings, **options))
    return run, stored_trials(store, run.id)


def refusal(store, request):
    with pytest.raises(WavescopeError):
        run_here(store, request)
    return store.run("latest")


def verdicts(trials):
    """Each toy mood's statuses and reasons."""
    moods = trials["config"].map(lambda config: json.loads(config).get("mood", "vendor"))
    return {
        mood: set(zip(own["status"], own["reason"].fillna(""), strict=True))
        for mood, own in trials.groupby(moods)
    }


@pytest.mark.parametrize("kernel", SMALL)
def test_each_cpu_kernel_is_checked_timed_and_fitted(store, orders, kernel):
    run, trials = tuned(store, kernel, settings=SMALL[kernel])
    assert set(trials["status"]) == {"ok"}
    assert (trials["latency_us"] > 0).all()
    assert (trials["repeats"] >= 3).all()
    assert not trials.duplicated(["shape", "config"]).any()
    assert trials["config"].str.contains("vendor").any()
    assert len(trials) <= run.summary["estimate"]["timings"] < run.summary["estimate"]["exhaustive_timings"]
    assert run.summary["estimate"]["seconds"] > 0
    setup = load_setup(store, run.id)
    assert (setup.source, setup.sm_count, len(setup.kernel_hash)) == ("measured", 1, 16)
    assert "block_m" in load_model(store, run.id).best(json.loads(trials["shape"][0]), vendor=False)


@pytest.mark.parametrize("kernel", [*SMALL, EXAMPLE], ids=lambda kernel: Path(kernel).name)
def test_the_same_loop_drives_triton_kernels_through_the_interpreter(store, kernel):
    pytest.importorskip("triton")
    device = "auto" if kernel == EXAMPLE else "interpreter"
    run, trials = tuned(store, kernel, device, {"causal": "1"} if kernel == "attention" else None)
    assert set(trials["status"]) == {"ok"}
    assert run.summary["fitted"]
    assert run.summary["device"] == "Triton interpreter (no GPU timings)"


def test_errors_and_wrong_outputs_are_stored_with_reasons_and_never_timed(store, orders):
    run, trials = tuned(store, TOYS)
    found = verdicts(trials)
    assert found["fine"] == found["vendor"] == {("ok", "")}
    assert found["raises"] == {("failed", "ValueError: no room for <this> tile")}
    ((status, reason),) = found["skips a tile"]
    assert (status, "it gave nan for" in reason) == ("wrong", True)
    assert trials.loc[trials["status"] != "ok", "latency_us"].isna().all()
    assert load_model(store, run.id).best({"rows": 150, "columns": 32}, vendor=False)["mood"] == "fine"


def test_a_crash_and_a_hang_cost_one_config_each(store, brief, monkeypatch):
    monkeypatch.setattr(tasks, "estimate", lambda *_: tasks.Estimate("", 0, 0, 100, 0, None))
    _, trials = tuned(store, f"{TOYS}:deadly", timeout_s=3, threads=1)
    found = verdicts(trials)
    assert found["crashes"] == {("failed", "lost its worker: crashed its process (exit code -9)")}
    assert found["hangs"] == {("failed", "lost its worker: hung for 3 s")}
    assert found["fine"] == {("ok", "")}
    assert (trials["status"] == "failed").sum() == 2


def test_a_kernel_that_never_works_fails_the_run_and_keeps_the_reasons(store, orders):
    run = refusal(store, tune_request(f"{TOYS}:hopeless"))
    assert run.status == "failed"
    assert "No config ran correctly" in run.error
    assert "no room for <this> tile" in run.error
    assert "failed" in set(stored_trials(store, run.id)["status"])


def resumed(store, run):
    files = JobFiles(store.folder, run.id)
    with files.lock():
        files.begin(0)
        with store.write() as db:
            db.update_run(run.id, status="queued")
        execute(store, run.id, None)
    return store.run(run.id)


@pytest.fixture
def stopped(store, orders, monkeypatch):
    """A run that stopped in the middle of its sweep."""
    progress = Job.progress

    def stop(job, done, total, message="", *rest):
        if message.startswith("Timing each tile") and done > 14:
            raise tasks.TuningError("stopped")
        progress(job, done, total, message, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Job, "progress", stop)
        run = refusal(store, tune_request(str(TOYS)))
    assert run.error == "stopped"
    return run


def test_a_resumed_run_keeps_its_timings_and_takes_only_the_rest(store, stopped):
    before = stored_trials(store, stopped.id)
    assert resumed(store, stopped).status == "done"
    after = stored_trials(store, stopped.id)
    assert 10 <= len(before) < len(after)
    assert len(after.merge(before)) == len(before)
    assert not after.duplicated(["shape", "config"]).any()


def test_a_run_does_not_resume_on_an_unlike_device(store, stopped, monkeypatch):
    monkeypatch.setattr("wavescope.tuning.live.devices.cpu_name", lambda: "Another CPU")
    before = stored_trials(store, stopped.id)
    with pytest.raises(WavescopeError, match="unlike timings would mix: device was"):
        resumed(store, stopped)
    assert stored_trials(store, stopped.id).equals(before)


def test_a_file_is_not_executed_without_leave(store, orders):
    run = refusal(store, replace(tune_request(str(TOYS)), executes=None))
    assert "no permission to execute python" in run.error


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import no_such_module", "mine.py, line 2: ModuleNotFoundError"),
        ("def (", "mine.py: SyntaxError"),
        (
            "other = spec; del spec",
            "has no KernelSpec named 'spec'. It has deadly, hopeless, unlucky, unreferenced, other.",
        ),
        ("spec = replace(spec, grid='cdiv(rows, BLOCK)')", "reads BLOCK, which is neither in sizes nor in"),
        ("spec = replace(spec, grid='open(1)')", "mine.py:spec: 'open(1)' holds something"),
        ("spec = replace(spec, sizes={'rows': (9, 1), 'columns': 1})", "lowest to its highest"),
        ("spec = replace(spec, configs=double)", "configs must list dicts"),
        ("spec = replace(spec, configs=[{'block': [1]}])", "A config maps names to numbers or strings"),
        ("spec = replace(spec, inputs=lambda rows: 1)", "The kernel's `inputs` failed on"),
        ("spec = replace(spec, reference=lambda x: None)", "must return a tensor"),
    ],
)
def test_a_faulty_spec_is_explained(store, orders, tmp_path, source, message):
    (path := tmp_path / "mine.py").write_text(f"from support.toy_kernels import *\n{source}\n")
    assert message in refusal(store, tune_request(str(path))).error


def test_the_command_estimates_without_storing_a_run(store):
    result = wavescope_json("tune", TOYS, "ROWS=1:50", "--estimate", "--threads", "1")
    assert result["configs"] == 4
    assert 0 < result["seconds"] < 600
    assert store.runs() == []


def test_cuda_without_a_gpu_says_what_to_do(store, orders, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert "PyTorch sees no GPU here" in refusal(store, tune_request("gemm", "cuda")).error
