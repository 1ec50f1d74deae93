"""A job of each engine is killed, and resumes to a whole and right result."""

import json
from pathlib import Path

import pytest

from support.calyx import BITS, TRIPLE, compiler
from support.dying import killed_run
from support.timings import SMS, plain_table, random_shapes, trials_of
from support.traces import workers_folder
from wavescope.calyx.run.requests import improve_request, profile_request
from wavescope.cycles.run.requests import trace_request
from wavescope.jobs import control
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.run.live_requests import tune_request
from wavescope.tuning.run.requests import import_request
from wavescope.tuning.run.runs import load_model, stored_trials
from wavescope.variants.plan import PLAN_FILE, Plan
from wavescope.variants.run import face
from wavescope.variants.run.requests import search_request
from wavescope.variants.settings import Settings

MODEL = """
import torch
def build():
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.GELU())
    return model, [(torch.randn(rows, 32),) for rows in (3, 40)]
"""


def resumed(store, run):
    assert run.status == "interrupted"
    return control.succeeded(control.wait(store, control.resume(store, run.id).id))


def contents(store, run):
    with store.read() as db:
        tables = {name: rows.to_pylist() for name in db.tables() if len(rows := db.rows(run.id, name))}
    # A zipped trace holds the time at which it was made.
    return tables | {"run_files": [f["name"] if ".zip" in f["name"] else f for f in tables["run_files"]]}


def resumed_to_the_same_rows(store, request):
    """The first attempt stores everything, so a second that added to it would double rows."""
    run = killed_run(store, request)
    whole = contents(store, run)
    run = resumed(store, run)
    assert repr(contents(store, run)) == repr(whole)  # as text, since NaN equals nothing
    return run, whole


def test_profiling_a_trace(store, tmp_path):
    run, tables = resumed_to_the_same_rows(store, trace_request(workers_folder(tmp_path / "build")))
    assert run.summary["cycles"] == sum(stack["scaled"] for stack in tables["cycle_stacks"]) == 8


def test_improving_a_program(store, tmp_path):
    compiler()
    (tmp_path / "p.futil").write_text(TRIPLE)
    (tmp_path / "p.data").write_text(json.dumps({"m": {"data": [5, 0], "format": BITS}}))
    request = improve_request(profile_request(tmp_path / "p.futil", None, simulator="icarus"))
    run, tables = resumed_to_the_same_rows(store, request)
    assert run.summary["memories"] == {"m": [5, 15]}
    kept = {trial["cycles"] for trial in tables["calyx_trials"] if trial["kept"]}
    assert kept == {run.summary["cycles_after"]}
    assert run.summary["cycles_after"] < run.summary["cycles_before"]


def test_importing_timings(store, tmp_path):
    plain_table(trials_of(random_shapes(30))).to_csv(tmp_path / "t.csv", index=False)
    run, tables = resumed_to_the_same_rows(
        store, import_request([tmp_path / "t.csv"], ImportOptions(sms=SMS))
    )
    assert (run.summary["fitted"], len(tables["tuning_trials"])) == (True, 240)


def test_tuning(store):
    toys = Path(__file__).parents[1] / "support" / "toy_kernels.py"
    run = killed_run(store, tune_request(str(toys), "cpu", threads=1), after_table="tuning_trials")
    before = stored_trials(store, run.id)
    after = stored_trials(store, resumed(store, run).id)
    assert 0 < len(before) == len(after.merge(before)) < len(after)
    assert not after.duplicated(["shape", "config"]).any()
    assert load_model(store, run.id).best({"rows": 150, "columns": 32}, vendor=False)["mood"] == "fine"


def test_searching_a_model(store, tmp_path):
    (tmp_path / "net.py").write_text(MODEL)
    request = search_request(f"{tmp_path / 'net.py'}:build", settings=Settings(0.2), threads=1)
    run = resumed(store, killed_run(store, request))
    search, speeds = face.results(store, run.id), contents(store, run)["variant_speeds"]
    assert len(search.nodes) == run.summary["variants"]
    assert sorted(search.nodes.query("kept")["variant"]) == sorted(run.summary["kept"])
    assert [row["latency_us"] for row in speeds] == pytest.approx(
        [us for at in run.summary["latency_us"].values() for us in at.values()]
    )
    assert run.summary["error"] < 1e-4
    assert len(Plan.load(store.file(run.id, PLAN_FILE)).fronts) == run.summary["subgraphs"] > 0
