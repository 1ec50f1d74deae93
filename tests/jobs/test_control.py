import os
import signal
import sys
from dataclasses import replace

import psutil
import pytest

from support.jobs import acknowledged, counting, pid_of, until, whole_batches
from support.runs import ended_run, run_here
from wavescope.jobs import control
from wavescope.jobs.job import Outcome
from wavescope.jobs.liveness import Progress, time_left_s
from wavescope.jobs.rerun import rerun_request, same_request
from wavescope.store.runs import RunRequest
from wavescope.store.store import RunError


def test_a_rerun_has_a_parent_and_works_after_its_input_has_gone(jobs, tmp_path):
    source = tmp_path / "in.txt"
    source.write_text("kept")
    first = control.complete(jobs, counting(inputs={"deep/in.txt": source}))
    source.unlink()
    second = control.complete(jobs, same_request(jobs, first))
    assert (second.parent_id, second.summary) == (first.id, {"inputs": {"deep/in.txt": "kept"}})
    assert jobs.run(first.id) == first
    assert "cores" in second.environment["machine"]
    assert second.created_at <= second.started_at <= second.finished_at


def test_jobs_run_one_at_a_time_in_order_and_a_queued_one_can_be_cancelled(jobs, tmp_path):
    gate = tmp_path / "gate"
    first, second, third = (
        control.submit(jobs, request) for request in (counting(gate=gate), *[counting()] * 2)
    )
    until(lambda: control.progress_of(jobs, third).message == f"Queued behind {second.id}")
    until(lambda: control.progress_of(jobs, first).fraction > 0)
    assert [jobs.run(run.id).status for run in (first, second, third)] == ["running", "queued", "queued"]
    assert control.cancel(jobs, second.id).status == "cancelled"
    gate.touch()
    assert control.wait(jobs, third.id).started_at >= jobs.run(first.id).finished_at
    assert [whole_batches(jobs, run) for run in (first, second, third)] == [2, 0, 2]


@pytest.mark.parametrize("ending", ["interrupted", "cancelled"])
def test_a_stopped_job_keeps_what_it_measured_and_resumes(jobs, tmp_path, ending):
    gate = tmp_path / "gate"
    run = control.submit(jobs, counting(3, gate=gate))
    until(lambda: len(acknowledged(jobs, run)) == 3)
    pid = pid_of(jobs, run)
    if ending == "cancelled":
        control.cancel(jobs, run.id)
    else:
        os.kill(pid, signal.SIGKILL)
    assert control.wait(jobs, run.id).status == ending
    until(lambda: not psutil.pid_exists(pid))
    assert whole_batches(jobs, run) == 3
    gate.touch()
    assert control.wait(jobs, control.resume(jobs, run.id).id).status == "done"
    assert acknowledged(jobs, run) == [0, 1, 2]
    with pytest.raises(RunError, match="is done, so it cannot be resumed"):
        control.resume(jobs, run.id)


@pytest.mark.parametrize(
    ("ending", "message", "traceback"),
    [("refuse", "^The input is odd. Use an even one.$", False), ("bug", "Unexpected KeyError", True)],
)
def test_only_a_bug_leaves_a_traceback_in_the_log(jobs, ending, message, traceback):
    with pytest.raises(RunError, match=message):
        control.complete(jobs, counting(ending=ending))
    [run] = jobs.runs()
    assert run.status == "failed"
    assert ("Traceback" in control.read_log(jobs, run.id)) == traceback


def test_a_missing_input_is_refused_and_leaves_no_run(store, tmp_path):
    with pytest.raises(RunError, match=r"Cannot read .*absent\.vcd: No such file"):
        control.submit(store, counting(inputs={"a": tmp_path / "absent.vcd"}))
    assert store.runs() == []


def test_work_in_the_callers_process_stops_at_its_next_write_after_a_cancel(store):
    def task(job):
        control.cancel(store, job.run.id)
        job.describe(late=True)

    with pytest.raises(RunError, match="was cancelled"):
        run_here(store, counting(), task)
    assert [(run.status, "late" in run.environment) for run in store.runs()] == [("cancelled", False)]


def test_user_code_that_exits_is_a_failure_and_not_a_crash(store):
    with pytest.raises(SystemExit):
        run_here(store, counting(), lambda job: sys.exit(2))
    assert "SystemExit: 2" in store.run("latest").error


def test_progress_tells_the_time_left():
    assert Progress(1, 4, "Timing", left_s=75).describe() == "Timing (1:15 left)"
    assert Progress(1, 4, "Timing", left_s=7500).describe() == "Timing (2 h 5 min left)"


def test_a_slow_first_step_gives_no_absurd_time_left():
    assert time_left_s(1, 4999, elapsed_s=10) is None
    assert time_left_s(1, 4999, elapsed_s=10, pace_s=120 / 5000) == pytest.approx(130, abs=1)
    assert time_left_s(2500, 2500, elapsed_s=60) == time_left_s(2500, 2500, 60, 120 / 5000) == 60
    # A forecast that was ten times too low has little weight towards the end.
    assert time_left_s(4500, 500, elapsed_s=1080, pace_s=120 / 5000) == pytest.approx(120, rel=0.1)


def test_a_task_cannot_execute_code_without_permission(store):
    def task(job):
        job.permit("python")
        return Outcome("ran")

    request = RunRequest("tuning", "tune", "x")
    assert run_here(store, replace(request, executes="python"), task).headline == "ran"
    with pytest.raises(RunError, match="no permission to execute python"):
        run_here(store, request, task)


def test_python_from_a_bundle_reruns_only_on_trust_and_never_on_its_cluster(store):
    params = {"model": "m.py:build", "ray": "x:1"}
    run = ended_run(store, "variants", task="search", executes="python", origin="bundle", params=params)
    with pytest.raises(RunError, match="--trust"):
        rerun_request(store, run)
    assert rerun_request(store, run, trust=True).params == params | {"ray": None}


@pytest.mark.parametrize("seed", [-1, 2**63])
def test_a_seed_out_of_range_is_refused(store, seed):
    with pytest.raises(RunError, match=f"between 0 and {2**63 - 1}, not {seed}"):
        run_here(store, replace(counting(), seed=seed))
