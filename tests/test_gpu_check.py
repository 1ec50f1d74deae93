"""`make gpu-check`, end to end under Triton's interpreter."""

import json
import os
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.runs import running_run
from wavescope.store.bundles import import_bundle
from wavescope.store.store import Store
from wavescope.tuning.run.runs import load_model

pytest.importorskip("triton", reason="Triton is published for Linux only")

SCRIPT = Path(__file__).parents[1] / "scripts" / "gpu_check"
KERNELS = ["gemm", "grouped_gemm", "attention"]


def check(out, *words):
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    command = [sys.executable, SCRIPT, "--out", out, *words]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    return done, json.loads((out / "report.json").read_text())["steps"]


def test_every_step_runs_and_leaves_a_bundle_and_scores(store, tmp_path):
    done, steps = check(tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert list(steps) == ["tests", *KERNELS]
    assert "say nothing of a GPU" in done.stdout
    for name in KERNELS:
        scores = steps[name]["scores"]
        assert (scores["shapes"], 0 < scores["share_of_best"] <= 1) == (3, True)
        assert (
            f"| {name} | 3 | {scores['share_of_best']:.1%} | {scores['over_default']:.2f}x |" in done.stdout
        )
        run = import_bundle(store, tmp_path / f"interpreter-{name}.wavescope")
        assert load_model(store, run.id).mapping.name == name
        assert "/" not in json.dumps([run.params, run.command]), "a sample names no path"


def test_a_step_that_does_not_end_does_not_stop_the_others(tmp_path):
    done, steps = check(tmp_path, "--seconds", "0.01", "--steps", "gemm", "attention")
    assert done.returncode == 1
    assert {name: step["outcome"] for name, step in steps.items()} == dict.fromkeys(
        ["gemm", "attention"], "out of time"
    )


def test_only_wheels_that_python_lacks_are_unpacked(tmp_path):
    for name in ("numpy", "not_here"):
        with zipfile.ZipFile(tmp_path / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
    runpy.run_path(str(SCRIPT / "__main__.py"))["unpack_missing"](tmp_path, tmp_path / "site")
    assert [path.name for path in (tmp_path / "site").iterdir()] == ["not_here.py"]


def test_scores_set_each_rival_against_the_pick():
    def row(pick, *latencies_us):
        configs = [{}, {"b": 1}, {"b": 2}, {"vendor": "x"}, {"vendor": "y"}]
        pairs = zip(configs, latencies_us, strict=True)
        return {"pick": {"b": pick}, "trials": [{"config": c, "latency_us": us} for c, us in pairs]}

    scores = runpy.run_path(str(SCRIPT / "steps.py"))["scores"]
    assert scores([row(1, 8, 2, 8, 1, None), row(2, 16, 1, 4, 16, 8)]) == pytest.approx(
        {"shapes": 2, "share_of_best": 0.5, "over_default": 4, "over_best_single": 0.5, "over_library": 1}
    )


def test_the_bundle_of_a_killed_run_is_still_written(store, tmp_path):
    with running_run(store, "tuning", "killed"):
        pass
    runpy.run_path(str(SCRIPT / "steps.py"))["write_bundle"](str(tmp_path))
    assert (
        import_bundle(Store(tmp_path / "other.duckdb"), tmp_path / "killed.wavescope").status == "interrupted"
    )
