"""The search and its job, with a formula for a GPU and no vLLM."""

import json
import math
import shlex
from contextlib import contextmanager
from dataclasses import asdict, replace

import pytest
from typer.testing import CliRunner

from support.cli import wavescope
from support.moe import AWQ, BLOCK_FP8, INT4, MIXTRAL, QWEN3, TINY, compressed, layer_of, saved
from support.pages import charts, open_page, texts
from wavescope.cli.main import build_app
from wavescope.errors import WavescopeError
from wavescope.exporting import export_run
from wavescope.jobs.execution import execute_here
from wavescope.jobs.job import Job
from wavescope.tuning.importers.moe_files import read_moe_file
from wavescope.tuning.live.devices import Device
from wavescope.tuning.live.orders import LoadedKernel
from wavescope.tuning.moe.candidates import Candidates
from wavescope.tuning.moe.entries import TOKEN_COUNTS, as_config, as_entry, fewest_served
from wavescope.tuning.moe.layer import Serving
from wavescope.tuning.moe.search import final, search
from wavescope.tuning.run import moe_requests, moe_tasks
from wavescope.tuning.run.moe_requests import moe_request
from wavescope.tuning.run.moe_tasks import tune_moe
from wavescope.tuning.shapes.geometry import Launch
from wavescope.tuning.shapes.gpus import find_gpu
from wavescope.tuning.shapes.mapping import key
from wavescope.tuning.shapes.space import Space
from wavescope.tuning.trials import Trial
from wavescope.tuning.tunables.tunable import combinations

H100 = find_gpu("H100")
DEFAULT = {"block_m": 64, "block_n": 64, "block_k": 32, "group_m": 8, "num_warps": 4, "num_stages": 2}
NAME = "E=8,N=7168,device_name=NVIDIA_H100_80GB_HBM3.json"


def law_us(layer, tokens, config):
    launch = Launch.of(layer.mapping(), {"m": tokens}, config, H100.sm_count)
    tile = config["block_m"] * config["block_n"]
    step = 0.05 + tile**0.8 * config["block_k"] / 1e6
    mismatch = abs(math.log2(tile / config["num_warps"] / 2048)) + abs(config["num_stages"] - 4)
    return 5 + launch.grid / H100.sm_count * launch.loops * step * (1 + mismatch / 20)


def measuring(cost):
    def measure(stage, orders):
        pairs = {(order.shape["m"], key(c)): c for order in orders for c in order.configs}
        return [cost(m, config) for (m, _), config in pairs.items()]

    return measure


def lawful(layer):
    return lambda m, config: Trial({"m": m}, config, law_us(layer, m, config))


def test_the_search_nears_the_best_of_all_configs_in_a_tenth_of_the_timings():
    layer, counts, timed = layer_of(MIXTRAL, tp=2), (1, 64, 4096), []
    candidates = Candidates(layer, counts, H100)
    measure = measuring(lambda m, config: timed.append(m) or lawful(layer)(m, config))
    winners = search(candidates, {m: {"current": DEFAULT} for m in counts}, False, measure)
    every = [c for c in combinations(**candidates.knobs) if c in candidates.neighbours(c, 1)]
    for m in counts:
        best_us = min(law_us(layer, m, config) for config in every if config["group_m"] == 1)
        assert law_us(layer, m, winners[m]) < 1.05 * best_us
    assert len(timed) < len(every) * len(counts) / 10


def test_a_config_that_is_wrong_at_one_size_is_used_at_none():
    layer = layer_of(MIXTRAL)

    def cost(m, config):
        wrong = m == 2 and config["block_k"] > 32
        return Trial({"m": m}, config, None, status="wrong") if wrong else lawful(layer)(m, config)

    baselines = {m: {"current": DEFAULT} for m in (1, 2)}
    seen = []
    winners = search(
        Candidates(layer, (1, 2), H100),
        baselines,
        False,
        measuring(lambda *a: seen.append(cost(*a)) or seen[-1]),
    )
    assert winners[1] not in [trial.config for trial in seen if trial.status == "wrong"]
    assert winners[2]["block_k"] == 32


@pytest.mark.parametrize(
    ("current", "shipped", "tuned", "origin"),
    [
        (100, 120, 90, "tuned"),
        (100, 120, 99.5, "current"),
        (100, 80, 90, "shipped"),
        (None, 120, 90, "tuned"),
        (100, 120, None, "current"),
    ],
)
def test_vllms_own_config_stays_unless_it_loses_when_timed_again(current, shipped, tuned, origin):
    latencies = {1: current, 2: shipped, 3: tuned}
    measure = measuring(lambda m, config: Trial({"m": m}, config, latencies[config["id"]]))
    [choice] = final({8: {"id": 3}}, {8: {"current": {"id": 1}, "shipped": {"id": 2}}}, measure)
    assert (choice.origin, choice.latency_us) == (origin, latencies[choice.config["id"]])


@pytest.mark.parametrize("gpu", [H100, find_gpu("MI300X"), find_gpu("T4"), None])
@pytest.mark.parametrize(("stated", "tp"), [(None, 1), (BLOCK_FP8, 8), (AWQ, 2), (compressed(INT4), 8)])
def test_every_candidate_suits_the_weights_scales(gpu, stated, tp):
    layer = layer_of(QWEN3, stated, tp=tp)
    candidates, (_, side) = Candidates(layer, TOKEN_COUNTS, gpu), layer.quantization.block_shape or (0, 0)
    for m in TOKEN_COUNTS:
        starts = candidates.starts(m, wide=False)
        assert starts
        for config in [*starts, *candidates.neighbours(starts[0], m)]:
            if stated == BLOCK_FP8:
                assert side % config["block_k"] == 0
            elif stated:
                assert layer.intermediate % config["block_k"] == 0
                if m <= 96:  # up to 6 rows an expert
                    assert config["block_k"] % side == 0
                    assert config["block_m"] <= 64


def test_an_entry_serves_from_just_past_halfway_to_the_one_before():
    for batch in range(1, 9000):
        nearest = min(TOKEN_COUNTS, key=lambda count: abs(count - batch))
        assert fewest_served(nearest, TOKEN_COUNTS) <= batch
        assert (fewest_served(nearest, TOKEN_COUNTS) == batch) == (
            batch == 1 or min(TOKEN_COUNTS, key=lambda count: abs(count - batch + 1)) != nearest
        )


def test_an_entry_of_vllms_comes_back_as_it_was():
    for entry in (
        {"BLOCK_SIZE_M": 16, "GROUP_SIZE_M": 1, "SPLIT_K": 1},
        as_entry(DEFAULT) | {"USE_TMA": False},
    ):
        assert as_entry(as_config(entry)) == entry


def test_a_file_that_keeps_vllms_int4_default_can_be_imported():
    kept = as_entry({"block_m": 16, "group_m": 1})
    file = read_moe_file({"1": kept, "2": kept}, NAME.replace(".json", ",dtype=int4_w4a16.json"))
    assert [(config["block_n"], config["block_k"]) for config in file.up.values()] == [(32, 64), (64, 32)]


class LawfulGpu:
    """In place of the executor. Nothing runs at 4,096 tokens."""

    def __init__(self):
        self.timed, self.dies_after = [], math.inf

    @contextmanager
    def __call__(self, make_worker, **_):
        [target] = make_worker.args
        self.layer = target.layer
        device = Device("cuda", H100.name, H100.sm_count, 80, {"vllm": "0.36.0"}, H100)
        self.facts = asdict(LoadedKernel(device, self.layer.mapping(), Space({"m": 1}), [])) | {
            "mapping": self.layer.mapping().to_json(),
            "file_name": NAME,
            "has_down_file": False,
            "baselines": [{"current": DEFAULT, "default": DEFAULT} for _ in target.counts],
        }
        yield self

    def map(self, orders):
        for order in orders:
            if len(self.timed) >= self.dies_after:
                raise WavescopeError("The GPU fell off the bus.")
            m, [config] = order.shape["m"], order.configs
            self.timed.append((m, key(config)))
            full = Trial(order.shape, config, None, None, 0, "failed", "OutOfMemoryError")
            yield order, [full if m == 4096 else lawful(self.layer)(m, config)]


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(moe_tasks, "open_executor", executor := LawfulGpu())
    monkeypatch.setattr(moe_requests, "version_of", lambda _: "0.36.0")
    return executor


def test_the_command_reports_the_gain_and_writes_a_file_for_every_size(gpu, store, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "wavescope.cli.tune_moe.run_job", lambda store, request, **_: execute_here(store, request)
    )
    folder = tmp_path / "new folder"
    words = ["tune-moe", str(saved(tmp_path, MIXTRAL).parent), "--tp", "2", "--tokens", "1,64,700,4096"]
    said = CliRunner().invoke(build_app(), [*words, "-o", str(folder)], catch_exceptions=False).output
    run, entries = store.run("latest"), json.loads((folder / NAME).read_text())
    assert list(map(int, entries)) == sorted([*TOKEN_COUNTS, 700])
    assert entries["2"] == entries["4096"] == as_entry(DEFAULT) != entries["700"]
    gains = [
        law_us(gpu.layer, m, DEFAULT) / law_us(gpu.layer, m, as_config(entries[str(m)])) for m in (1, 64, 700)
    ]
    assert [row["speed_up"] for row in run.summary["tokens"]] == pytest.approx(gains)
    assert f"{math.prod(gains) ** (1 / 3):.2f}× as fast" in run.headline
    assert run.summary["fitted"]
    assert "No config ran at 4096 tokens (OutOfMemoryError)" in said
    assert f"FOLDER='{folder}' vllm serve MODEL --moe-backend triton --tensor-parallel-size 2\n" in said
    assert "FlashInfer" in said
    assert shlex.split(run.command)[1:7] == words

    export_run(store, run, "vllm", folder, {"device": "h200"})
    assert json.loads((folder / "E=8,N=7168,device_name=NVIDIA_H200.json").read_text()) == entries
    with pytest.raises(WavescopeError, match="SGLang has another"):
        export_run(store, run, "sglang", folder, {})
    with pytest.raises(WavescopeError, match="damaged file name"):
        export_run(store, replace(run, summary=run.summary | {"file_name": f"../{NAME}"}), "vllm", folder, {})


def test_a_resumed_run_times_only_what_is_left(gpu, store, tmp_path):
    request = moe_request(saved(tmp_path, MIXTRAL), Serving(tp=2), tokens="1,512")
    whole = execute_here(store, request)
    all_timed, gpu.timed, gpu.dies_after = gpu.timed, [], 25
    with pytest.raises(WavescopeError, match="fell off"):
        execute_here(store, request)
    broken, gpu.dies_after = store.run("latest"), math.inf
    with pytest.raises(WavescopeError, match=r"no file to write yet\. It is failed"):
        export_run(store, broken, "vllm", tmp_path, {})
    with store.write() as db:
        db.update_run(broken.id, status="running")
    resumed = tune_moe(Job(store, broken))
    assert gpu.timed == all_timed
    assert resumed.summary["entries"] == whole.summary["entries"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cpu"}, "cuda or interpreter, not 'cpu'"),
        ({"device": "interpreter"}, "the interpreter takes 2,000,000"),
        ({"tokens": "1,9999999"}, "counts of up to 131,072"),
        ({"tokens": "0"}, "at least 1"),
        ({"tokens": "many"}, "give a size"),
        ({"effort": "heroic"}, "quick or full"),
    ],
)
def test_a_slip_is_refused_before_a_job_starts(gpu, tmp_path, options, message):
    with pytest.raises(WavescopeError, match=message):
        moe_request(saved(tmp_path, MIXTRAL), Serving(), **options)


def test_a_config_is_read_as_users_keep_it(gpu, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert moe_request(tmp_path, Serving(), tokens="3:20").params["tokens"] == [3, 4, 8, 16, 20]
    (tmp_path / "hf_quant_config.json").write_text("{}")
    with pytest.raises(WavescopeError, match=r"hf_quant_config\.json says that this model is quantised"):
        moe_request(tmp_path, Serving())
    assert "hf download" in wavescope("tune-moe", "Qwen/Qwen3-30B-A3B", status=1, cwd=tmp_path).stderr


def test_without_vllm_the_command_says_what_it_would_tune(tmp_path, monkeypatch):
    monkeypatch.setattr(moe_requests, "version_of", lambda _: None)
    with pytest.raises(WavescopeError, match=r"intermediate size 7168, .* vLLM is not installed here"):
        moe_request(saved(tmp_path, MIXTRAL), Serving(tp=2))


def test_landscape_shows_the_gain_and_the_fitted_model(gpu, store, tmp_path):
    run = execute_here(store, moe_request(saved(tmp_path, MIXTRAL), Serving(tp=2), tokens="1,8,64,512"))
    app = open_page("landscape", run=run.id)
    assert app.dataframe[-1].value["speed_up"].tolist() == [row["speed_up"] for row in run.summary["tokens"]]
    assert "--moe-backend triton" in texts(app)
    assert charts(open_page("landscape", run=run.id, view="Slice"))
