import pandas as pd
import pytest

from support.cli import wavescope, wavescope_json
from support.runs import ended_run, run_here
from support.timings import (
    CONFIGS,
    SMS,
    fitted,
    gemm_model,
    imported,
    law_us,
    plain_table,
    random_shapes,
    trials_of,
)
from wavescope.comparison import compare_results
from wavescope.errors import LimitError
from wavescope.exporting import export_run
from wavescope.jobs.rerun import rerun_request
from wavescope.resources import DATA
from wavescope.store.bundles import export_bundle, import_bundle
from wavescope.tuning.analysis import presets, reading, workload
from wavescope.tuning.analysis.picking import pick
from wavescope.tuning.analysis.predicting import options_for, predict_rows
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers.files import read_timings
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.run import runs
from wavescope.tuning.run.requests import import_request
from wavescope.tuning.shapes.mapping import ATTENTION, KernelMapping
from wavescope.tuning.trials import Trial

TABLE = plain_table(trials_of(random_shapes(30)))


def test_import_pick_predict_and_workload_by_command(store, tmp_path):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    result = wavescope_json("import", tmp_path / "t.csv", "--sms", SMS)
    assert result["held_out"]["score"] > max(0.97, result["held_out"]["best_single_config"])
    chosen = wavescope_json("pick", result["run"], "M=1024", "n=1,280", "k=2048")
    assert (chosen["config"], chosen["waves"]) == (CONFIGS[-1], 4)
    unseen = plain_table(trials_of(random_shapes(9, seed=5))).sample(frac=1, random_state=0)
    unseen.drop(columns="latency_us").to_csv(tmp_path / "new.csv", index=False)
    wavescope("predict", "latest", tmp_path / "new.csv", "-o", tmp_path / "out.csv")
    out = pd.read_csv(tmp_path / "out.csv")
    assert out[["m", "block_m"]].to_numpy().tolist() == unseen[["m", "block_m"]].to_numpy().tolist()
    assert out["predicted_us"].to_numpy() == pytest.approx(unseen["latency_us"].to_numpy(), rel=0.2)
    assert wavescope_json("workload", "latest", "llama-3-8b", "--current", "16x32x32 w4 s2")["speed_up"] > 1.5
    export_bundle(store, store.run("latest"), tmp_path / "run.wavescope")
    assert (
        wavescope_json("import", tmp_path / "run.wavescope", "--db", tmp_path / "other.duckdb")["run"]
        == result["run"]
    )


def test_thin_timings_are_kept_and_the_run_says_what_to_measure(store, tmp_path):
    run = imported(store, tmp_path, TABLE.head(8))
    assert (run.status, run.summary["fitted"], len(runs.stored_trials(store, run.id))) == ("done", False, 8)
    with pytest.raises(TuningError, match=r"no fitted model\. A fit needs timings at 3 sizes"):
        runs.load_model(store, run.id)
    plan = run.summary["measure_next"]
    followed = pd.concat(
        [TABLE.head(8).assign(batch=1), plain_table(trials_of(plan["shapes"], plan["configs"]))]
    )
    assert imported(store, tmp_path, followed).summary["fitted"]


def test_exported_timings_import_to_the_same_trials(store, tmp_path):
    run = imported(
        store,
        tmp_path,
        TABLE.assign(config_flags="-O3", config_order="[128,128]", variant_bias="+1d", dtype="fp16"),
    )
    export_run(store, run, "timings", tmp_path / "again.csv", {})
    again = run_here(store, import_request([tmp_path / "again.csv"], ImportOptions(sms=SMS)))
    assert runs.stored_trials(store, again.id).equals(runs.stored_trials(store, run.id))
    assert '"flags":"-O3","num_stages":2,"num_warps":4,"order":[128,128]' in str(
        runs.stored_trials(store, run.id)["config"][0]
    )


def test_a_decimal_mark_settles_timings_predictions_and_workloads(store, tmp_path):
    table = (
        TABLE.head(32)
        .assign(latency_ms=TABLE["latency_us"] / 100 % 900 + 1, weight=1.5)
        .drop(columns="latency_us")
    )
    table.to_csv(path := tmp_path / "t.csv", sep=";", float_format="%.3f", index=False)
    run = wavescope_json("import", path, "--sms", SMS, "--decimal", "point")["run"]
    assert runs.stored_trials(store, run)["latency_us"][0] == pytest.approx(
        1e3 * table["latency_ms"][0], abs=1
    )
    assert (
        wavescope_json("predict", run, path, "-o", tmp_path / "p.csv", "--decimal", "point")["median_error"]
        < 0.2
    )
    assert wavescope_json("workload", run, path, "--decimal", "point")["shapes"][0]["weight"] == 1.5


def test_predict_reads_a_table_in_the_spelling_of_a_users_kernel(tmp_path):
    mapping = KernelMapping("gemm", ("R",), grid="cdiv(R, BLOCK_M)", loops="1")
    configs = [{"BLOCK_M": 16, "SWIZZLE": 1}, {"BLOCK_M": 16, "SWIZZLE": 3}]
    model = fitted(
        [Trial({"R": 320 * i}, c, i * c["SWIZZLE"]) for i in range(1, 20) for c in configs], mapping
    )
    (tmp_path / "t.csv").write_text("R,BLOCK_M,SWIZZLE\n3200,16,3\n640,16,1\n")
    timings = read_timings([tmp_path / "t.csv"], options_for(model, ImportOptions()), need_latency=False)
    assert list(predict_rows(model, timings)["predicted_us"]) == pytest.approx([30, 2], rel=0.1)


def test_a_list_of_winners_is_not_fitted(store, shared):
    options = ImportOptions(gpu="H20", column={"avg_duration": "latency_us", "H": "k"})
    run = run_here(store, import_request([shared / "gpu-timings" / "pipeweave"], options))
    assert "A fit needs the losers too" in run.summary["why_not_fitted"]


def test_an_unknown_gpu_gets_its_sm_count_from_the_timings(store, tmp_path):
    run = imported(store, tmp_path, TABLE, gpu="Z9", sms=None)
    assert (run.summary["device"], run.summary["sm_count"]) == ("Z9", SMS)
    assert "no facts on 'Z9'" in run.summary["notes"][0]


def test_an_import_reruns_after_its_file_has_gone(store, tmp_path):
    run = imported(store, tmp_path, TABLE)
    (tmp_path / "timings.csv").unlink()
    assert run_here(store, rerun_request(store, run)).summary == run.summary


def test_the_shipped_h100_tables_hold_no_rows_and_rerun_measures_here(store):
    run = import_bundle(store, DATA / "samples" / "h100-gemm.wavescope", "sample")
    setup = runs.load_setup(store, run.id)
    assert (setup.source, setup.sm_count, "AlnisM" in setup.credit) == ("predicted", 132, True)
    assert runs.stored_trials(store, run.id).empty
    assert runs.stored_rows(store, run.id, "tuning_holdout").empty
    chosen = pick(runs.load_model(store, run.id), {"m": 4096, "n": 4096, "k": 4096})
    assert 400 < 2 * 4096**3 / chosen.predicted_us / 1e6 < 989  # TFLOPS
    request = rerun_request(store, run)
    assert (request.task, request.params["kernel"], request.parent_id) == ("tune", "gemm", run.id)


@pytest.fixture
def h100(store):
    return runs.load_model(store, import_bundle(store, DATA / "samples" / "h100-gemm.wavescope", "sample").id)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "tf32"])
def test_asking_for_a_dtype_keeps_the_usual_layout_and_says_so(h100, dtype):
    shape = {"m": 512, "n": 4096, "k": 4096, "dtype": dtype}
    said = "No layout was given, so it is nt. Timed: nt, nn, tn, tt."
    assert (pick(h100, shape).shape["layout"], pick(h100, shape).assumed) == ("nt", (said,))
    assert said in pick(h100, shape).explain()
    assert workload.total_time(h100, [workload.Call(shape)]).assumed == [said]
    assert pick(h100, shape | {"layout": "nn"}).assumed == ()


def test_a_shape_that_already_runs_its_pick_saves_exactly_nothing(h100):
    rows = workload.total_time(
        h100, presets.preset("llama-3-70b", h100, [256, 2048, 8192]), vendor=False
    ).rows
    same = rows[rows["pick"] == rows["current"]]
    assert set(zip(same["saved_us"], same["speed_up"], strict=True)) == {(0, 1)}


def test_a_comparison_tells_noise_from_regression_and_finds_changed_winners(store, tmp_path):
    baseline = imported(store, tmp_path, TABLE)
    same = imported(store, tmp_path, TABLE.assign(latency_us=TABLE["latency_us"] * 1.01))
    assert {metric.verdict for metric in compare_results(store, baseline, same).metrics} == {"within noise"}
    spilling = TABLE["latency_us"] * (1.2 + 2 * (TABLE["block_m"] == 128))
    result = compare_results(
        store, baseline, imported(store, tmp_path, TABLE.assign(latency_us=spilling), gpu="Z9")
    )
    assert len(result.regressions(0.1)) == 2
    changed = result.tables["Where the predicted winner changed"]
    assert changed["baseline_config"].iloc[0].startswith("128×128")
    assert "the candidate on Z9" in result.notes[0]
    assert compare_results(store, baseline, ended_run(store, "tuning")).metrics == []


@pytest.mark.parametrize(
    "text", ["M;N;K;Calls\n16;64;32;10\n2048;2048;2048;2\n", "m n k weight\n16 64 32 10\n2048 2048 2048 2"]
)
def test_a_workload_totals_its_weighted_shapes(text):
    model, calls = gemm_model(), reading.read_calls(text, "list", gemm_model())
    current = reading.read_config("BLOCK_M=32, BLOCK_N=64, BLOCK_K=32, num_stages=2", model)
    totals = workload.total_time(model, calls, current)
    assert current == CONFIGS[2]
    assert totals.current_us == pytest.approx(
        sum(c.weight * law_us(c.shape, current) for c in calls), rel=0.05
    )
    best = sum(call.weight * min(law_us(call.shape, config) for config in CONFIGS) for call in calls)
    assert totals.pick_us == pytest.approx(best, rel=0.05)
    assert totals.rows["saved_us"].sum() == pytest.approx(totals.current_us - totals.pick_us)


def test_a_workload_reads_each_shapes_own_config_and_refuses_bad_input():
    model = gemm_model()
    calls = reading.read_calls(TABLE.head(2).to_csv(index=False), "list", model)
    assert list(workload.total_time(model, calls).rows["current"]) == ["16×32×32 w4 s2", "16×32×32 w4 s4"]
    with pytest.raises(TuningError, match="line 2: a weight must be"):
        reading.read_calls("m,n,k,weight\n1,1,1,-1", "list", model)
    with pytest.raises(TuningError, match="Give its whole tile"):
        reading.read_config("block_m=16", model)
    with pytest.raises(LimitError, match=r"block_m is 1\.00e\+30; the limit"):
        reading.read_config(f"block_m={10**30} block_n=32 block_k=32", model)


def test_a_preset_holds_the_models_weights():
    calls = presets.preset("Llama-3-8B", gemm_model(), [1])
    embedding = 128_256 * 4096
    assert sum(c.weight * c.shape["n"] * c.shape["k"] for c in calls) + embedding == pytest.approx(
        8.03e9, rel=0.001
    )
    with pytest.raises(TuningError, match="Presets that do: llama"):
        presets.preset("gpt", gemm_model())


def test_a_preset_asks_for_causal_attention_and_an_untimed_specialization_is_flagged():
    sizes = {"heads": 32, "kv_heads": 8, "head_dim": 128}
    shapes = [{"seq_q": 64 * i, **sizes, "causal": int(i % 3 == 0)} for i in range(1, 13)]
    model = fitted(trials_of(shapes, mapping=ATTENTION), ATTENTION)
    [call] = presets.preset("llama-3-8b", model, [384])
    other = workload.Call(call.shape | {"head_dim": 64})
    assert call.shape["causal"] == 1
    assert list(workload.total_time(model, [call, other]).rows["outside_timings"]) == [False, True]


def test_a_table_with_no_tile_fits_without_made_up_waves(store, tmp_path):
    run = imported(
        store, tmp_path, TABLE.rename(columns={"block_m": "mwg", "block_n": "nwg", "block_k": "kwg"})
    )
    assert "waves are not modelled" in run.summary["notes"][-1]
    chosen = pick(runs.load_model(store, run.id), {"m": 2048, "n": 2048, "k": 2048})
    assert (chosen.config["mwg"], chosen.grid) == (128, 1)
