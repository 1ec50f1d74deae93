import contextlib
import csv
import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from support.fuzzing import damaged_json, mangled, rounds
from wavescope.errors import WavescopeError
from wavescope.files.tables import to_csv
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers.files import read_timings
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.importers.plain import as_plain_table
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.shapes.geometry import Launch

PLAIN = """m,n,k,block_m,block_n,block_k,num_warps,num_stages,latency_us
128,4096,64,64,32,16,4,3,12.5
256,4096,64,64,32,16,4,3,
"""
AUTOHEURISTIC = """{"device_capa": [8, 0], "name": "mm", "numerical_features": ["m"]}
m,k,n,mat1_dtype,mat2_dtype,mat1_stride_1,mat2_stride_1,choice,feedback
8,32,16,torch.float16,torch.int8,1,32,extern_mm,0.25

8,32,16,torch.float16,torch.int8,1,32,type=triton_BLOCK-M=16_BLOCK-K=32_BLOCK-N=64_numstages=3_numwarps=2,inf
"""
CUTLASS = """Provider,Operation,Disposition,Status,m,n,k,A,B,split_k_slices,cta_m,cta_n,cta_k,stages,Runtime
CUTLASS,op_a,passed,success,64,32,16,f16:row,f16:column,4,32,64,8,2,0.5
CUTLASS,op_b,failed,internal,64,32,16,f16:row,f16:column,1,32,64,8,2,0
cuBLAS,op_a,passed,success,64,32,16,f16:row,f16:column,4,32,64,8,2,0.25
"""
AITER = """stage,cu_num,token,model_dim,inter_dim,expert,topk,block_m,us,kernelName,err
stage1,256,4,512,128,8,2,16,9.5,fmoe_g1u1_16x128_pf2E,0.1%
stage2,256,4,512,128,8,2,32,7.5,moe_gemm2_256x32x64x128_1x4,99.0%
"""
KERNEL_TUNER = """{
"device_name": "NVIDIA A100-PCIE-40GB", "kernel_name": "conv", "problem_size": [64, 32],
"tune_params_keys": ["block_size_x"], "cache": {
"16": {"block_size_x": 16, "time": 2.0, "times": [1.0, 2.0, 3.0]},
"32": {"block_size_x": 32, "time": "RuntimeFailedConfig"},
"64": {"block_size_x": 64, "time": 1e20, "__error__": "CompilationFailedConfig"}}
}"""
T4 = """{"metadata": {"timeunit": "miliseconds"}, "results": [
{"configuration": {"block_size_x": 16}, "times": {"runtimes": [1.0, 3.0]}, "invalidity": "correct"},
{"configuration": {"block_size_x": 32}, "times": {}, "invalidity": "compile"}]}"""
TRITON = """{"key": [64, 32, 16, "torch.float16", "torch.float16"], "configs_timings": [
[{"kwargs": {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 8, "GROUP_SIZE_M": 8}, "num_warps": 4,
  "num_ctas": 1, "num_stages": 3, "maxnreg": null, "pre_hook": null}, [0.5, 0.45, 0.55]],
[{"kwargs": {"BLOCK_SIZE_M": 32, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 8, "GROUP_SIZE_M": 8}, "num_warps": 4,
  "num_ctas": 1, "num_stages": 3, "maxnreg": null, "pre_hook": null}, [Infinity, Infinity, Infinity]]]}"""
VLLM = """{"triton_version": "3.4.0", "16": {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 32,
"GROUP_SIZE_M": 1, "num_warps": 4, "num_stages": 2}}"""


def helion(*rows):
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["kernel_name", "shape_hash", "config_hash", "config", "shape_features", "timing_ms"])
    for name, blocks, features in rows:
        writer.writerow(
            [name, "a", "b", json.dumps({"block_sizes": blocks, "num_warps": 4}), json.dumps(features), 0.5]
        )
    return text.getvalue()


MATMUL = {"arg0_dim0": 8, "arg0_dim1": 16, "arg1_dim0": 16, "arg1_dim1": 32, "arg0_dtype": "torch.bfloat16"}
HELION = helion(("matmul", [16, 32, 64], MATMUL))
SAMPLES = {
    "plain.csv": PLAIN,
    "log.txt": AUTOHEURISTIC,
    "cutlass.csv": CUTLASS,
    "aiter.csv": AITER,
    "cache.json": KERNEL_TUNER,
    "t4.json": T4,
    "mm.autotune.json": TRITON,
    "E=8,N=64,device_name=NVIDIA_H20.json": VLLM,
    "measurements_1.csv": HELION,
}


@pytest.fixture
def read(tmp_path):
    def read(text, name="timings.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_timings([tmp_path / name], ImportOptions(**options))

    return read


def rows_of(timings):
    rows = timings.rows[["shape", "config", "latency_us", "status"]].itertuples(index=False)
    return [(json.loads(s), json.loads(c), None if np.isnan(us) else us, status) for s, c, us, status in rows]


def test_a_plain_table_keeps_its_failures(read):
    config = {"block_m": 64, "block_n": 32, "block_k": 16, "num_warps": 4, "num_stages": 3}
    assert rows_of(read(PLAIN)) == [
        ({"m": 128, "n": 4096, "k": 64, "batch": 1}, config, 12.5, "ok"),
        ({"m": 256, "n": 4096, "k": 64, "batch": 1}, config, None, "failed"),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.replace(",", ";").replace("12.5", "12,5"),
        PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        "\ufeffGEMM timings\n\n" + PLAIN.upper() + ",,,,,,,,\n",
        PLAIN.replace("4096", '"4,096"')
        .replace("block_", "BLOCK_SIZE_")
        .replace("latency_us", "Latency (µs)"),
        PLAIN.replace("latency_us", "latency_ms").replace("12.5", "0.0125").replace(",4,3", ",4.0,3.0"),
        PLAIN.replace("latency_us", "time_ns").replace("12.5", "12500"),
    ],
)
def test_a_table_as_spreadsheets_save_it_reads_the_same(read, saved):
    assert rows_of(read(saved)) == rows_of(read(PLAIN))


def test_parquet_gzip_and_zip_read_the_same(read):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("README.txt", "hello")
        members.writestr("a/t.csv", PLAIN)
    parquet = pd.read_csv(io.StringIO(PLAIN)).to_parquet()
    for name, data in {
        "t.parquet": parquet,
        "t.csv.gz": gzip.compress(PLAIN.encode()),
        "t.zip": archive.getvalue(),
    }.items():
        assert rows_of(read(data, name)) == rows_of(read(PLAIN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("latency_us", "latency"), "--column latency=latency_us"),
        (PLAIN.replace("256,", "0,"), "line 3: m must be a whole number of at least 1"),
        (PLAIN.replace("12.5", "fast"), "line 2: latency_us = 'fast' is not a number"),
        (PLAIN.replace("64,32,16,4,3,12", "64,,16,4,3,12"), "line 2: block_n is empty"),
        (PLAIN.partition("\n")[0], "has a header and no rows"),
        ("m,n,k,latency_us\n1,1,1,2\n", "no config columns"),
        ("m,n,k,block_m,gpu,latency_us\n1,1,1,8,A100,2\n1,1,1,8,H100,1\n", r"mixes devices \(A100, H100\)"),
        (PLAIN.replace("12.5", "1e15"), "which no kernel takes. Check the unit"),
        ("a,b\n1,2\n", "found no header with shape columns"),
        ('{"hello": 1}', "is JSON, but not from"),
    ],
)
def test_a_bad_table_names_its_fault(read, text, message):
    with pytest.raises(WavescopeError, match=message):
        read(text)


def test_repeats_give_a_median_and_a_spread_and_an_unknown_knob_is_not_averaged_away(read):
    rows = "".join(f"8,8,8,16,{order},{run},{us}\n" for order in "ab" for run, us in enumerate((9, 10, 30)))
    timings = read("m,n,k,block_m,raster,run,latency_us\n" + rows)
    assert timings.trials[["latency_us", "repeats"]].to_numpy().tolist() == [[10, 3], [10, 3]]
    assert timings.trials["spread"].min() > 1
    assert "Column raster is read as part of the config" in timings.notes[0]


def test_copies_and_failed_tries_are_not_counted_as_repeats(read):
    rows = "".join(f"8,8,8,16,{us}\n" for us in ("", 9, 9, 9, 11))
    trials = read("m,n,k,block_m,us\n" + rows).trials
    assert trials[["latency_us", "repeats", "status"]].to_numpy().tolist() == [[10, 2, "ok"]]


def test_a_crash_is_read_from_its_column(read):
    trials = read("m,n,k,block_m,us,crashed\n8,8,8,16,,True\n8,8,8,32,,False\n").trials
    assert trials["crashed"].tolist() == [True, False]


@pytest.mark.parametrize(
    ("name", "option", "value"), [("log.txt", "gpu", "A800"), ("cache.json", "grid", "x")]
)
def test_a_guess_is_noted_until_the_user_settles_it(read, name, option, value):
    assert [f"--{option}" in note for note in read(SAMPLES[name], name).notes] == [True]
    assert read(SAMPLES[name], name, **{option: value}).notes == []


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [("cutlass.csv", "passed", "incorrect"), ("t4.json", "correct", "correctness")],
)
def test_a_tools_own_verdict_of_wrong_output_is_kept(read, name, right, wrong):
    assert rows_of(read(SAMPLES[name].replace(right, wrong), name))[0][3] == "wrong"


def test_autoheuristic_tells_tf32_from_fp32(read):
    text = AUTOHEURISTIC.replace("m,k,n", "using_tf32,m,k,n").replace("8,32,16", "True,8,32,16")
    assert rows_of(read(text, "log.txt"))[0][0]["dtype"] == "tf32"


def test_plain_tables_hold_attention_routing_vendors_and_own_kernels(read):
    assert (
        read("batch,num_heads,seq_len,head_dim,causal,BM,BN,ms\n2,8,64,128,TRUE,16,16,1\n").mapping.name
        == "attention"
    )
    [(shape, *_)] = rows_of(read('counts,n,k,block_m,us\n"3,0,9",8,8,16,1\n'))
    assert (shape["counts"], shape["m"], shape["experts"]) == ([3, 0, 9], 12, 3)
    assert rows_of(read("m,n,k,block_m,vendor,us\n8,8,8,,cublas,1\n"))[0][1] == {"vendor": "cublas"}
    own = read("Rows,BLOCK_M,us\n100,16,1\n", keys="Rows", grid="cdiv(Rows, BLOCK_M)")
    assert Launch.of(own.mapping, {"rows": 100}, {"block_m": 16}, 1).grid == 7


@pytest.mark.parametrize("text", [AUTOHEURISTIC, "\ufeff" + AUTOHEURISTIC.replace("\n", "\r\n")])
def test_autoheuristic_orders_its_tile_m_k_n(read, text):
    timings = read(text, "log.txt")
    shape = {"m": 8, "n": 16, "k": 32, "batch": 1, "dtype": "float16", "dtype_b": "int8", "layout": "nt"}
    config = {"block_m": 16, "block_k": 32, "block_n": 64, "num_stages": 3, "num_warps": 2}
    assert rows_of(timings) == [(shape, {"vendor": "mm"}, 250, "ok"), (shape, config, None, "failed")]
    assert timings.device == "A100"


def test_joined_and_cut_autoheuristic_logs_keep_their_whole_rows(read):
    timings = read(AUTOHEURISTIC * 2 + "8,32,1", "log.txt")
    assert (len(timings.rows), len(timings.trials)) == (4, 2)
    assert "has a cut row" in timings.notes[0]


def test_cutlass_rows_keep_their_kernel_and_split(read):
    first, failed, library = rows_of(read(CUTLASS))
    assert first[0] == {"m": 64, "n": 32, "k": 16, "batch": 1, "dtype": "float16", "layout": "nt"}
    assert first[1:3] == (
        {"block_m": 32, "block_n": 64, "block_k": 8, "split_k": 4, "num_stages": 2, "kernel": "op_a"},
        500,
    )
    assert (failed[3], library[1]) == ("failed", {"vendor": "cuBLAS"})


def test_aiter_tiles_come_from_kernel_names_and_wrong_output_is_marked(read):
    timings = read(AITER)
    first, second = rows_of(timings)
    assert (first[0]["n"], first[0]["k"], first[1]["block_n"], first[3]) == (128, 512, 128, "ok")
    assert (second[0]["n"], second[1]["block_k"], second[2], second[3]) == (512, 128, 7.5, "wrong")
    assert timings.sm_count == 256


@pytest.mark.parametrize(
    "text", [KERNEL_TUNER, KERNEL_TUNER[:-3] + ",", KERNEL_TUNER[:-3] + ',\n"128": {"blo']
)
def test_a_kernel_tuner_cache_reads_even_if_interrupted(read, text):
    timings = read(text, "cache.json")
    assert rows_of(timings)[0] == ({"x": 64, "y": 32}, {"block_size_x": 16}, 2000, "ok")
    assert list(timings.rows["reason"][1:]) == ["RuntimeFailedConfig", "CompilationFailedConfig"]


def test_t4_takes_its_size_from_the_user(read):
    rows = rows_of(read(T4, "t4.json", shape={"x": "512"}))
    assert rows == [
        ({"x": 512}, {"block_size_x": 16}, 2000, "ok"),
        ({"x": 512}, {"block_size_x": 32}, None, "failed"),
    ]


def test_a_triton_cache_folder_holds_several_kernels_among_other_files(tmp_path):
    for folder, name, text in [
        ("A", "mm.autotune.json", TRITON),
        ("B", "add.autotune.json", TRITON),
        ("C", "mm.json", "{}"),
    ]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_text(text)
    with pytest.raises(TuningError, match="--kernel from: mm, add"):
        read_timings([tmp_path])
    timings = read_timings([tmp_path], ImportOptions(kernel="mm", keys="M,K,N"))
    (shape, config, latency_us, _), failed = rows_of(timings)
    assert shape == {"m": 64, "k": 32, "n": 16, "batch": 1, "dtype": "float16"}
    assert config == {
        "block_m": 16,
        "block_n": 32,
        "block_k": 8,
        "group_m": 8,
        "num_warps": 4,
        "num_stages": 3,
    }
    assert (latency_us, failed[3], timings.rows["spread"][0]) == (500, "failed", pytest.approx(0.2))


def test_helion_matmuls_are_recognised_and_other_kernels_get_a_guess(read):
    [(shape, config, latency_us, _)] = rows_of(read(HELION))
    assert shape == {"m": 8, "n": 32, "k": 16, "batch": 1, "dtype": "bfloat16"}
    assert (config["block_k"], config["block_sizes"], latency_us) == (64, [16, 32, 64], 500)
    other = read(helion(("add", [256], {"arg0_dim0": 1000, "arg0_numel": 1000})))
    assert other.mapping.grid == "cdiv(arg0_dim0, block_0)"


def test_a_vllm_file_is_a_baseline(read):
    timings = read(VLLM, "E=8,N=64,device_name=NVIDIA_H20.json")
    assert (len(timings.rows), timings.device) == (0, "NVIDIA H20")
    assert json.loads(timings.baselines["shape"].item()) == {"m": 16, "experts": 8, "n": 128}


@pytest.mark.parametrize(
    "name", ["plain.csv", "log.txt", "cutlass.csv", "aiter.csv", "mm.autotune.json", "measurements_1.csv"]
)
def test_timings_written_as_a_plain_table_read_back(read, name):
    timings = read(SAMPLES[name], name)
    table = as_plain_table(timings.rows, timings.mapping.dims, ["latency_us", "status"])
    assert rows_of(read(to_csv(table))) == rows_of(timings)


def test_libraries_stay_apart_in_a_table_with_no_tile(read):
    rows = rows_of(read("m,n,vendor,us\n8,8,cublas,1\n8,8,cublaslt,2\n", shape={"K": "4"}))
    assert [(shape["k"], config) for shape, config, *_ in rows] == [
        (4, {"vendor": "cublas"}),
        (4, {"vendor": "cublaslt"}),
    ]


def test_cutlass_kernels_of_another_precision_are_another_specialization(read):
    text = CUTLASS.replace("Runtime", "Runtime,accum,beta").replace("0.5\n", "0.5,f16,1\n")
    shape = rows_of(read(text, shape={"batch": "8"}))[0][0]
    assert (shape["dtype_sum"], shape["beta"], shape["batch"]) == ("float16", 1, 8)


def test_a_formula_may_name_a_knob_as_the_tuner_spelt_it(read):
    timings = read(KERNEL_TUNER.replace("block_size_x", "MWG"), "cache.json", grid="cdiv(x, MWG)")
    assert Launch.of(timings.mapping, {"x": 64, "y": 1}, {"MWG": 16}, 1).grid == 4


def test_unlike_kernels_and_devices_never_mix(tmp_path):
    for name, text in {
        "a.txt": AUTOHEURISTIC,
        "b.csv": AITER,
        "c.txt": AUTOHEURISTIC.replace("[8, 0]", "[9, 0]"),
    }.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(TuningError, match="A run holds one kernel"):
        read_timings([tmp_path / "a.txt", tmp_path / "b.csv"])
    with pytest.raises(TuningError, match=r"unlike devices \(A100, H100\)"):
        read_timings([tmp_path / "a.txt", tmp_path / "c.txt"])


@pytest.mark.parametrize(
    ("path", "rows", "first_us"),
    [
        ("autoheuristic/flexattention_h100_data.zip", 52_280, 8.608),
        ("aiter", 7070, 211.8512),
        ("kernel-tuner/convolution_milo_A100.json.gz", 4362, 3875.328),
        ("kernel-tuner/convolution_milo_A100_T4.json.gz", 4362, 3875.328),
    ],
)
def test_public_files_give_every_row(shared, path, rows, first_us):
    timings = read_timings([shared / "gpu-timings" / path])
    assert (len(timings.rows), timings.rows["latency_us"][0]) == (rows, pytest.approx(first_us, rel=1e-5))


def mutated(name, rng):
    text = SAMPLES[name]
    if name.endswith(".json") and rng.random() < 0.8:
        return json.dumps(damaged_json(json.loads(text), rng, ["block_size_x", "torch.float16", "x y", [64]]))
    if name.startswith("measurements") and rng.random() < 0.6:
        blocks, features = damaged_json([[16, 32, 64], MATMUL], rng, whole=False)
        return helion(("matmul", [16, 32, 64], MATMUL), ("matmul", blocks, features))
    return mangled(text, rng)


@pytest.mark.parametrize("name", SAMPLES)
def test_mutated_files_are_read_or_refused(read, name):
    outcomes = []
    for rng in rounds(24):
        text = mutated(name, rng)
        outcomes.append("refused")
        with contextlib.suppress(WavescopeError):
            timings = read(text, name)
            observed = Observations.of(timings.trials, timings.mapping)
            assert not (observed.latency_us <= 0).any(), text
            assert len(pa.Table.from_pandas(timings.trials)) <= len(timings.rows)
            assert "\\ud800" not in ascii([timings.device, timings.mapping.name, timings.notes])
            outcomes[-1] = "read"
    assert set(outcomes) == {"read", "refused"}
