"""vLLM's and SGLang's config files: what their names say, and which GEMM each entry is scored on."""

import functools
import json

import pytest

from support.cli import wavescope_json
from support.timings import CONFIGS, fitted, imported, plain_table, random_shapes, trials_of
from wavescope.errors import WavescopeError
from wavescope.tuning.analysis import workload
from wavescope.tuning.analysis.baselines import score_baselines
from wavescope.tuning.importers.files import read_timings
from wavescope.tuning.shapes.mapping import GROUPED_GEMM

LAYER = "E=8,N=256,device_name=NVIDIA_H200"
FP8 = "float8_e4m3fn"


def entry(m, n, **more):
    return {"BLOCK_SIZE_M": m, "BLOCK_SIZE_N": n, "BLOCK_SIZE_K": 32, "num_warps": 4, "num_stages": 2} | more


@pytest.fixture
def read(tmp_path):
    def read(name, document=None):
        (tmp_path / name).write_text(json.dumps(document or {"16": entry(16, 32)}))
        return read_timings([tmp_path / name])

    return read


def column(timings, name):
    return [json.loads(text) for text in timings.baselines[name]]


def moe_trials(dtype, count):
    return trials_of(random_shapes(count, experts=8, topk=2, dtype=dtype), CONFIGS[::2], GROUPED_GEMM)


@functools.cache
def model():
    return fitted(moe_trials("bfloat16", 20) + moe_trials(FP8, 10), GROUPED_GEMM)


@pytest.mark.parametrize(
    ("ending", "stated"),
    [
        (".json", {"n": 512}),
        (",dtype=bf16.json", {"n": 512}),
        ("_down.json", {"k": 256, "projection": "down"}),
        ("_down (1).json", {"k": 256, "projection": "down"}),
        (
            ",dtype=fp8_w8a8,per_channel_quant=True.json",
            {"n": 512, "scheme": "fp8_w8a8", "per_channel_quant": 1},
        ),
        (",block_shape=[128, 64]_down.json", {"k": 256, "projection": "down", "block_shape": "128x64"}),
        (",dtype=int4_w4a16.json", {"n": 1024, "scheme": "int4_w4a16"}),
        (",dtype=int4_w4a16_down.json", {"k": 512, "projection": "down", "scheme": "int4_w4a16"}),
    ],
)
def test_the_name_gives_the_layer_and_its_projection(read, ending, stated):
    timings = read(LAYER + ending)
    assert column(timings, "shape") == [{"m": 16, "experts": 8, **stated}]
    assert (timings.device, "read as SGLang" in str(timings.notes)) == ("NVIDIA H200", "int4" in ending)


@pytest.mark.parametrize(
    "document", [{"1": entry(16, 32, SPLIT_K=1)}, {"triton_version": "3", "1": entry(16, 32)}]
)
def test_vllms_int4_n_is_the_whole_intermediate_size(read, document):
    timings = read(f"{LAYER},dtype=int4_w4a16.json", document)
    assert (column(timings, "shape")[0]["n"], timings.notes) == (512, [])


def test_a_down_entry_with_no_tile_is_left_to_the_main_file(read):
    timings = read(f"{LAYER}_down.json", {"512": {"USE_TMA": False}, "1024": entry(64, 64, USE_TMA=True)})
    assert [shape["m"] for shape in column(timings, "shape")] == [1024]
    assert "leaves 512 tokens to the main file" in timings.notes[0]


@pytest.mark.parametrize(
    "both",
    [
        {"fc1": entry(16, 32), "fc2": entry(16, 64)},
        {"tile_m": 16, "tile_n": 32, "tile_k": 32, "tile_n2": 64, "tile_k2": 32},
    ],
)
def test_an_entry_may_hold_a_tile_for_each_projection(read, both):
    timings = read(f"{LAYER}.json", {"1": both})
    assert [shape.get("projection") for shape in column(timings, "shape")] == [None, "down"]
    assert [(config["block_m"], config["block_n"]) for config in column(timings, "config")] == [
        (16, 32),
        (16, 64),
    ]


def test_an_entry_without_launch_settings_has_tritons_defaults(read):
    [config] = column(read(f"{LAYER}.json", {"1": dict(list(entry(16, 32).items())[:3])}), "config")
    assert (config["num_warps"], config["num_stages"]) == (4, 3)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"1": {"BLOCK_SIZE_M": 16}}, "the entry for 1 tokens needs a plain integer for BLOCK_SIZE_N"),
        ({"1": entry(16, 32, num_warps="8")}, "needs a plain integer for num_warps"),
        ([1], "not laid out as its tool writes it"),
        ({"1": entry(16, 32), "comment": "mine"}, "maps token counts to configs, and 'comment' does not"),
        ({"9" * 30: entry(16, 32)}, "the limit on a size is"),
    ],
)
def test_a_bad_entry_is_named(read, document, message):
    with pytest.raises(WavescopeError, match=message):
        read(f"{LAYER}.json", document)


def test_a_down_file_is_scored_on_the_down_projection(read):
    hidden = model().typical_shape()["k"]
    [row] = score_baselines(model(), read(f"{LAYER}_down.json").baselines).to_dict("records")
    shape = {"m": 16, "n": hidden, "k": 256, "experts": 8, "topk": 2}
    assert (row["projection"], row["shape"]) == ("down", f"m=16 n={hidden} k=256 experts=8 topk=2")
    assert row["baseline_predicted_us"] == pytest.approx(model().predict([shape], CONFIGS[:1]).item())


@pytest.mark.parametrize(
    ("ending", "not_timed"),
    [
        ("", ""),
        (",dtype=fp8_w8a8", ""),
        (",dtype=fp8_w8a8,per_channel_quant=True", "per_channel_quant=1"),
        (",dtype=int8_w8a16", "scheme=int8_w8a16"),
    ],
)
def test_a_file_is_scored_on_its_own_weights_or_says_that_they_were_not_timed(read, ending, not_timed):
    assert score_baselines(model(), read(f"{LAYER}{ending}.json").baselines)["not_timed"].item() == not_timed


def test_a_workload_runs_the_down_file_on_the_down_projection_alone(store, tmp_path):
    (tmp_path / f"{LAYER}.json").write_text(json.dumps({"1": entry(16, 32), "512": entry(64, 64)}))
    (tmp_path / f"{LAYER}_down.json").write_text(json.dumps({"1": {"USE_TMA": False}, "512": entry(32, 128)}))
    (tmp_path / "w.csv").write_text("m,n,k,experts\n512,512,256,8\n512,1024,256,8\n2,1024,256,8\n")
    run = imported(store, tmp_path, plain_table(moe_trials(FP8, 8)), others=[tmp_path / f"{LAYER}.json"])
    assert "is for scheme=16-bit, which was not timed" in run.summary["notes"][-1]
    result = wavescope_json("workload", run.id, tmp_path / "w.csv", "--current", tmp_path / f"{LAYER}.json")
    assert [row["current"].split()[0] for row in result["shapes"]] == ["64×64×32", "64×128×32", "16×32×32"]


def test_a_workload_refuses_a_down_file_alone_and_notes_another_layers_file():
    calls, text = [workload.Call({"m": 1, "n": 64, "k": 64, "experts": 8})], json.dumps({"1": entry(16, 32)})
    with pytest.raises(WavescopeError, match="configures the down projection alone"):
        workload.with_vllm(calls, {f"{LAYER}_down.json": text}, model())
    [note] = workload.with_vllm(calls, {f"{LAYER}.json": text}, model())[1]
    assert "intermediate size of 256, which no shape has" in note
