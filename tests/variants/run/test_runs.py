"""Searches as stored runs: the command, the tables, reruns, exports and comparisons."""

import statistics
from pathlib import Path

import pytest
import torch

import wavescope as library
from support.cli import wavescope, wavescope_json
from support.runs import ended_run, run_here
from support.variants import mlp
from wavescope.comparison import compare_results
from wavescope.errors import LimitError
from wavescope.exporting import export_run
from wavescope.jobs.rerun import rerun_request
from wavescope.store.runs import RunRequest
from wavescope.variants.errors import SearchError
from wavescope.variants.models import built_ins
from wavescope.variants.models.specs import parse_shapes
from wavescope.variants.run import face, recording
from wavescope.variants.run.requests import search_request
from wavescope.variants.runtime import lowering
from wavescope.variants.settings import Settings

SOURCE = """
import torch
from torch import nn
def build(shapes=((1, 3), (2, 40))):
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Dropout(), nn.Linear(64, 32))
    return model, [(torch.randn(*shape, 32),) for shape in shapes]

def broken():
    return 1 / 0

def leaving():
    raise SystemExit(2)

def lonely():
    return torch.nn.ReLU()
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "net.py").write_text(SOURCE)
    return tmp_path / "net.py"


def test_the_command_searches_a_built_in_and_stores_its_fronts(store):
    result = wavescope_json("search", "Decoder", "--shapes", "1x16x1", "2X9x8", "--budget", "0.5")
    search = face.results(store, result["run"])
    assert search.shapes == list(result["latency_us"]) == ["1x16x1", "2x9x8"]
    assert len(search.nodes) == result["variants"]
    assert sorted(search.nodes.query("kept")["variant"]) == sorted(result["kept"])
    assert search.nodes["error"].max() < 1e-4
    assert search.latencies.groupby(["subgraph", "shape"])["chosen"].sum().tolist() == [1] * 4
    assert search.nodes.groupby("subgraph")["hypervolume"].is_monotonic_increasing.all()
    ratios = [at["eager"] / at["wavescope"] for at in result["latency_us"].values()]
    assert search.speedups()["speedup"].tolist() == pytest.approx(ratios)
    assert result["speedup"] == {"eager": pytest.approx(statistics.geometric_mean(ratios))}
    original, rollout = search.finalists().query("subgraph == 0 and shape == '2x9x8'")[:2].itertuples()
    assert rollout.speedup == pytest.approx(original.in_model_us / rollout.in_model_us)


def test_an_unknown_model_is_one_message():
    assert "Use hf:NAME, file.py:function" in wavescope("search", "bert", status=1).stderr


def test_a_files_run_reruns_after_the_file_is_gone_compares_and_exports(store, source, tmp_path):
    first = run_here(store, search_request(f"{source}:build", ["1x5"], Settings(0.2)))
    source.unlink()
    second = run_here(store, rerun_request(store, first))
    metrics = compare_results(store, first, second).metrics
    assert [metric.name for metric in metrics if metric.gates] == ["latency at 1x5x32"]
    export_run(store, second, "plan", tmp_path / "plan.json", {"pin": "s0v1"})
    model, x = torch.nn.Sequential(*list(mlp())[1:]), torch.randn(3, 9, 32)
    assert library.load_plan(tmp_path / "plan.json", model).choices(x) == {0: "s0v1"}
    assert compare_results(store, ended_run(store, "variants"), first).metrics == []


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("broken", r"net\.py, line 9: ZeroDivisionError"),
        ("leaving", "SystemExit: 2"),
        ("absent", "no function 'absent'"),
        ("lonely", r"return \(model, examples\)"),
    ],
)
def test_a_fault_in_the_users_file_is_named(store, source, function, message):
    with pytest.raises(SearchError, match=message):
        run_here(store, search_request(f"{source}:{function}"))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("encoder", {"shapes": ["1x2x3"]}, "batch x tokens; 1x2x3 is not one"),
        ("hf:any", {"shapes": ["1x2x3x4"]}, "two or three sizes"),
        ("encoder", {"generate": True}, "--generate needs a Hugging Face model"),
        ("hf:any", {"generate": True, "inductor": True}, "Leave out --inductor"),
        ("hf:any", {"text": Path("absent.txt")}, "There is no file"),
        ("encoder", {"settings": Settings(max_error=0.1), "device": "cuda"}, "kernels for the CPU"),
    ],
)
def test_a_request_that_cannot_work_is_refused_before_it_queues(model, options, message):
    with pytest.raises(SearchError, match=message):
        search_request(model, **options)


def test_optimize_can_store_its_search_as_it_goes(store, monkeypatch):
    monkeypatch.setattr(recording, "_STORE_EVERY_S", 0)
    library.optimize(built_ins.Layer(32, 4).eval(), [(torch.randn(2, 3, 32),)], budget_s=0.01, db=store.path)
    [run] = store.runs()
    assert (run.status, face.results(store, run.id).shapes) == ("done", ["2x3x32"])
    with pytest.raises(SearchError, match=r"Search it there again"):
        rerun_request(store, run)


def test_resuming_a_search_of_another_programs_model_says_what_to_do(store):
    # A resumed run gets the engine's own task, in place of the one that `optimize` handed in.
    with pytest.raises(SearchError, match=r"Search it there again"):
        run_here(store, RunRequest("variants", "search", "Net", {"budget_s": None, "pin": []}))


def test_a_linked_file_imports_its_own_neighbours_first(store, tmp_path, monkeypatch):
    for folder, width in (("real", 8), ("elsewhere", 0)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "net_sizes.py").write_text(f"WIDTH = {width}")
    (tmp_path / "real" / "net.py").write_text(
        "import torch, net_sizes\n"
        "def build(): return torch.nn.Linear(net_sizes.WIDTH, 4), [torch.ones(3, net_sizes.WIDTH)]"
    )
    (tmp_path / "elsewhere" / "link.py").symlink_to(tmp_path / "real" / "net.py")
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    monkeypatch.chdir(tmp_path / "elsewhere")
    run = run_here(store, search_request("link.py:build", settings=Settings(0.05)))
    assert list(run.summary["latency_us"]) == ["3x8"]


@pytest.mark.parametrize("text", ["1x8,4x128", "\ufeff1X8; 4 × 128\r\n", " 1*8 4x128,,1x8"])
def test_shapes_are_read_however_they_are_typed(text):
    assert parse_shapes(text) == [(1, 8), (4, 128)]


def test_bad_and_huge_shapes_are_refused():
    for text in ("8", "0x8", "1x", "1x-2", "1.5x2", "ax2"):
        with pytest.raises(SearchError, match="Cannot read the shape"):
            parse_shapes(text)
    for text in ("99999x99999", " ".join(f"1x{n}" for n in range(1, 18))):
        with pytest.raises(LimitError):
            parse_shapes(text)


def test_a_broken_kernel_is_in_the_runs_notes_and_warned_of(store, monkeypatch):
    monkeypatch.setitem(lowering.FUNCTIONS, "linear.packed", lambda x, *_, **__: x.view(999))
    with pytest.warns(UserWarning, match="may be slower: RuntimeError") as warned:
        library.optimize(mlp(), [(torch.randn(3, 32),)], budget_s=0.01, db=store.path)
    assert face.summary_of(store.run("latest")).notes == [str(warning.message) for warning in warned]
