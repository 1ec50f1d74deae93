import socket
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from support.jobs import until
from support.ray_cluster import two_nodes
from support.runs import run_here
from support.workers import Obedient
from wavescope.calyx.file_names import IMPROVED
from wavescope.calyx.run.requests import improve_request, profile_request
from wavescope.errors import WavescopeError
from wavescope.executor import ExecutorError, Lost
from wavescope.jobs import control
from wavescope.jobs.executors.choose import open_executor
from wavescope.tuning.run.live_requests import tune_request
from wavescope.tuning.run.runs import stored_trials


@pytest.fixture(scope="module")
def address():
    with two_nodes() as address:
        yield address


def test_both_nodes_work_and_a_lost_workers_share_is_retried(address, tmp_path):
    with open_executor(Obedient, timeout_s=60, ray=address) as executor:
        assert {node for _, node in executor.map(["node"] * 4)} == {"head", "second"}
        results = [result for _, result in executor.map([1, 2, tmp_path / "dies-once", 3, 4])]
        assert results == [1, 4, "survived", 9, 16]
        with pytest.raises(WavescopeError, match=r"^No such kernel\.$"):
            list(executor.map(["refuse"]))


def test_a_piece_that_always_crashes_or_hangs_is_given_up(address):
    with open_executor(Obedient, timeout_s=4, ray=address) as executor:
        assert [result for _, result in executor.map(["crash", "hang", "spoil", 5])] == [
            Lost("crashed its process 3 times"),
            Lost("hung for 4 s"),
            Lost("illegal memory access"),
            25,
        ]


def test_unlike_devices_never_work_together(address):
    with open_executor(partial(Obedient, "NODE"), timeout_s=60, ray=address) as executor:
        assert {node for _, node in executor.map(["node"] * 4)} == {executor.facts["device"]}


def test_a_cluster_with_no_gpu_says_so(address):
    with (
        pytest.raises(ExecutorError, match="no node with a GPU"),
        open_executor(Obedient, timeout_s=1, ray=address, gpu=True),
    ):
        pass


def test_an_address_where_nothing_listens_is_refused_at_once():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{unheard.getsockname()[1]}"
        with (
            pytest.raises(ExecutorError, match="Cannot join"),
            open_executor(Obedient, timeout_s=1, ray=nowhere),
        ):
            pass


def test_improve_on_a_cluster_that_loses_a_worker_equals_a_local_run(address, store):
    def a_busy_worker():
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "".join(process.cmdline()).startswith("ray::_Actor.work"):
                    return process
        return None

    profile = profile_request(Path("sample:pipeline"), None)
    spread = control.submit(store, improve_request(profile, ray=address))
    until(a_busy_worker).kill()
    spread = control.succeeded(control.wait(store, spread.id))
    local = run_here(store, improve_request(profile))
    assert "Ray: 2 workers" in control.read_log(store, spread.id)
    assert "a worker was lost" in control.read_log(store, spread.id)
    assert spread.summary["cycles_after"] == local.summary["cycles_after"] < local.summary["cycles_before"]
    assert store.file(spread.id, IMPROVED) == store.file(local.id, IMPROVED)  # one hash
    with store.read() as db:
        assert db.rows(spread.id, "calyx_trials") == db.rows(local.id, "calyx_trials")


def test_tuning_on_a_cluster_that_loses_a_worker_gives_what_a_local_run_does(address, store):
    kernel = f"{Path(__file__).parents[1] / 'support' / 'toy_kernels.py'}:unlucky"
    spread = control.complete(store, tune_request(kernel, "cpu", threads=1, ray=address))
    runs = spread, run_here(store, tune_request(kernel, "cpu", threads=1))
    assert "Ray: 2 workers" in control.read_log(store, spread.id)
    assert "a worker was lost" in control.read_log(store, spread.id)
    remote, local = (stored_trials(store, run.id).fillna({"reason": ""}) for run in runs)
    verdicts = [set(rows[["config", "status", "reason"]].itertuples(index=False)) for rows in (remote, local)]
    assert verdicts[0] == verdicts[1]
    # Latencies differ from run to run, and with them the staircase, which follows the favourite.
    shared = remote.merge(local, on=["shape", "config", "status"])
    assert len(shared) >= min(len(local), len(remote)) - 12
    assert not remote.duplicated(["shape", "config"]).any()
