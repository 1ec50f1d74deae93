"""The wheel is tested by the browser tests, which all run against it."""

import json
import subprocess
import urllib.request

import pytest

from support.dashboard import dashboard
from support.installing import ROOT, install


def test_installed_from_a_git_url_it_serves_the_dashboard_with_its_samples(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    program, database = install(f"git+{ROOT.as_uri()}", tmp_path / "venv"), tmp_path / "runs.duckdb"
    with dashboard(database, [program]) as url, urllib.request.urlopen(f"{url}/_stcore/health") as answer:
        assert answer.status == 200
    runs = json.loads(subprocess.check_output([program, "runs", "--json", "--db", database]))["runs"]
    assert {run["kind"] for run in runs} == {"tuning", "variants", "cycles"}
    assert {(run["origin"], run["status"]) for run in runs} == {("sample", "done")}
