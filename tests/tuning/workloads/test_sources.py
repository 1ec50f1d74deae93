"""`workload` and `tune --shapes` on traces and models, the token curve, and a trace on the landscape."""

import json
from dataclasses import replace

import numpy as np
import pytest

from support.cli import wavescope, wavescope_json
from support.profiler_traces import A100, H100, Trace
from wavescope.errors import WavescopeError
from wavescope.resources import DATA
from wavescope.store.bundles import import_bundle
from wavescope.store.store import Store
from wavescope.tuning.analysis.picking import pick
from wavescope.tuning.analysis.workload import Call, total_time
from wavescope.tuning.run.live_requests import tune_request
from wavescope.tuning.run.runs import load_model, load_setup
from wavescope.tuning.run.workload_sources import named_workload
from wavescope.tuning.shapes.mapping import KernelMapping
from wavescope.tuning.traces.summary import TraceOptions
from wavescope.tuning.workloads import overlay, sources
from wavescope.tuning.workloads.choices import SourceChoices
from wavescope.tuning.workloads.curve import token_curve

TINY_LLAMA = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
TINY_LLAMA |= {"num_attention_heads": 4, "vocab_size": 256, "torch_dtype": "bfloat16"}


@pytest.fixture(scope="module")
def h100(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("h100") / "runs.duckdb")
    run = import_bundle(store, DATA / "samples" / "h100-gemm.wavescope")
    return store, load_model(store, run.id), load_setup(store, run.id)


def two_shapes(gpu=H100, **more):
    return (
        Trace(gpu)
        .mm(512, 4096, 4096, 40, **more)
        .mm(512, 4096, 4096, 44, **more)
        .mm(1024, 1024, 1024, 9, **more)
    )


def layers_of(trace, tmp_path):
    return sources.read_trace(trace.write(tmp_path / "t.json"), TraceOptions())


def test_a_trace_is_a_workload_with_shares_waves_and_measured_times(h100, tmp_path):
    store, model, _ = h100
    trace = two_shapes().write(tmp_path / "t.json")
    result = wavescope_json("workload", "h100-gemm", trace, "--no-vendor", "--db", store.path)
    first, second = result["shapes"]
    assert (first["shape"], first["weight"], first["measured_us"]) == (
        "m=512 n=4096 k=4096 batch=1 dtype=float16 layout=nt",
        2,
        42,
    )
    assert first["share_percent"] == pytest.approx(200 * first["pick_us"] / result["pick_us"])
    picked = pick(model, {"m": 1024, "n": 1024, "k": 1024, "dtype": "float16", "layout": "nt"}, vendor=False)
    assert (second["waves"], second["last_wave_fill"]) == (picked.waves, pytest.approx(picked.last_wave_fill))
    assert (result["warnings"], "curve" in result) == ([], False)


def test_a_models_folder_is_a_workload_with_a_curve(h100, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY_LLAMA))
    options = "--tokens", 48, "--tp", 2, "--db", h100[0].path
    result = wavescope_json("workload", "h100-gemm", f"hf:{tmp_path}", *options)
    assert result["shapes"][0]["shape"] == "m=48 n=96 k=64 layout=nt dtype=bfloat16"
    on_curve = {point["tokens"]: point["predicted_us"] for point in result["curve"]}
    assert on_curve[48] == pytest.approx(result["pick_us"], rel=1e-4)


def test_devices_and_dtypes_are_never_mixed_in_silence(h100, tmp_path):
    _, model, setup = h100
    for trace, problem in (
        (two_shapes(A100), "measured on NVIDIA A100-SXM4-80GB (108 SMs), and the predictions are for H100"),
        (two_shapes(H100 | {"numSms": 114}), "(114 SMs)"),
        (two_shapes(None), "does not name its GPU"),
        (two_shapes(dtype="double"), "float64"),
    ):
        layers = layers_of(trace, tmp_path)
        assert problem in " ".join(sources.mismatches(layers, model, setup))
        assert problem in overlay.why_not(layers, model, setup)


def test_the_landscape_takes_one_dtype_and_sets_the_pick_beside_the_measured_time(h100, tmp_path):
    _, model, setup = h100
    layers = layers_of(two_shapes().mm(64, 64, 64, 5, dtype="double"), tmp_path)
    assert (overlay.why_not(layers, model, setup), overlay.shared_dtypes(layers, model)) == (
        None,
        ["float16"],
    )
    drawn = overlay.overlay(layers, model, "float16")
    picked = pick(model, {"m": 512, "n": 4096, "k": 4096, "dtype": "float16", "layout": "nt"})
    assert drawn.rows.iloc[0][["time_us", "measured_us", "pick_us"]].tolist() == pytest.approx(
        [84, 42, picked.predicted_us]
    )
    assert drawn.notes == ["Shapes of another dtype are not drawn: 1."]


def test_float32_on_tensor_cores_is_tf32_or_else_noted(h100, tmp_path):
    _, model, _ = h100
    layers = layers_of(
        two_shapes(dtype="float", kernel="cutlass_80_tensorop_s1688gemm_128x256_32x3_tn"), tmp_path
    )
    assert sources.calls_of(layers, model.mapping, model.specializations)[0][0].shape["dtype"] == "tf32"
    calls, notes = sources.calls_of(layers, model.mapping, [{"dtype": "float32"}])
    assert (calls[0].shape["dtype"], notes[0][:30]) == ("float32", "TF32 products count as float32")


def test_a_users_kernel_gets_its_own_spelling_and_no_batch(tmp_path):
    trace = two_shapes().call("aten::bmm", "gemm", 5, dims=[[4, 8, 8], [4, 8, 8]])
    own = KernelMapping("mine", ("M", "N", "K"), "cdiv(M, b)", "K")
    calls, notes = sources.calls_of(layers_of(trace, tmp_path), own, [{}])
    assert [call.shape for call in calls] == [{"M": 512, "N": 4096, "K": 4096}, dict.fromkeys("MNK", 1024)]
    assert notes == ["This kernel has no batch, so batched shapes are left out: 1."]
    with pytest.raises(WavescopeError, match="None fits mine, of sizes rows"):
        sources.calls_of(layers_of(trace, tmp_path), replace(own, dims=("rows",)), [{}])


def test_a_trace_with_no_sizes_says_how_to_record_them(tmp_path):
    with pytest.raises(WavescopeError, match=r"no matrix product with recorded sizes.*record_shapes=True"):
        layers_of(Trace().call("aten::mm", "gemm", 5), tmp_path)


def test_an_option_that_would_change_nothing_is_refused(h100, tmp_path):
    store, model, setup = h100
    trace = str(two_shapes().write(tmp_path / "t.json"))
    with pytest.raises(WavescopeError, match="--tp goes with hf:NAME"):
        named_workload(store, "llama-3-8b", model, setup, SourceChoices(tp=2))
    with pytest.raises(WavescopeError, match="--tokens goes with a preset or hf:NAME"):
        tune_request("gemm", shapes=trace, choices=SourceChoices(tokens=[8]))
    with pytest.raises(WavescopeError, match="--tp goes with --shapes"):
        tune_request("gemm", choices=SourceChoices(tp=2))


def test_the_counts_to_serve_at_end_a_tile_and_one_more_token_costs_what_is_said(h100):
    model = h100[1]

    def calls_at(tokens):
        return [Call({"m": count, "n": 4096, "k": 4096, "layout": "nt"}, 32) for count in tokens]

    steps = token_curve(model, calls_at, 2048, vendor=False).serve_at
    assert len(steps) >= 3
    assert (steps["tokens"] % 16 == 0).all()
    for tokens, percent in zip(steps["tokens"], steps["one_more_token_percent"], strict=True):
        at, past = (
            total_time(model, calls_at([count]), vendor=False).pick_us for count in (tokens, tokens + 1)
        )
        assert np.isclose(100 * (past / at - 1), percent, atol=0.01)
        assert percent > 3 + 100 / tokens


def test_tune_times_a_traces_shapes_in_the_dtype_asked_for(tmp_path):
    trace = Trace().mm(16, 64, 64, 5).mm(16, 64, 64, 5).mm(32, 128, 64, 6).write(tmp_path / "t.json")
    command = "tune", "gemm", "--shapes", trace, "--device", "cpu", "--threads", 1
    assert "add dtype=float32" in wavescope(*command, "--estimate", status=1).stderr
    result = wavescope_json(*command, "dtype=float32")
    assert {row["shape"]["m"]: row["weight"] for row in result["gain"]["shapes"]} == {16: 2, 32: 1}
    assert "dtype is as you set it; in t.json it is float16." in result["notes"]


def test_tune_keeps_a_models_config_and_its_options(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY_LLAMA))
    request = tune_request("gemm", shapes=f"hf:{tmp_path}", choices=SourceChoices([8, 16], 2))
    assert request.inputs == {"config.json": tmp_path / "config.json"}
    assert request.command[-6:] == ["--tp", "2", "--tokens", "8", "--tokens", "16"]


def test_tune_fills_in_the_sizes_that_follow_from_others(tmp_path):
    (table := tmp_path / "prefill.csv").write_text("seq_q,heads\n16,2\n")
    assert (
        wavescope_json("tune", "attention", "--shapes", table, "--device", "cpu", "--estimate")["timings"] > 0
    )
