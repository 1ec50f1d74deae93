import ast
import functools
import hashlib
import json
import sys
import types
from dataclasses import replace

import pytest

from support.runs import HOSTILE
from support.timings import (
    CONFIGS,
    fitted,
    gemm_model,
    imported,
    law_us,
    plain_table,
    random_shapes,
    score,
    trials_of,
)
from wavescope.exporting import export_run
from wavescope.tuning.errors import TuningError
from wavescope.tuning.exporters.picker.source import picker_source
from wavescope.tuning.exporters.vllm import file_name, moe_configs, moe_layer, read_block_shape
from wavescope.tuning.shapes.mapping import ATTENTION, GROUPED_GEMM

STAMP = {"device": "H100", "versions": {}, "kernel_hash": hashlib.sha256(b"source").hexdigest()[:16]}
UNSEEN = random_shapes(150, seed=9)


def loaded(source):
    module = types.ModuleType("picker")
    exec(source, module.__dict__)
    return module


@functools.cache
def gemm_source():
    return picker_source(gemm_model(), STAMP)


def test_the_picker_needs_the_standard_library_alone_and_matches_the_model():
    nodes = list(ast.walk(ast.parse(gemm_source())))
    imports = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imports |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {name.partition(".")[0] for name in imports} <= sys.stdlib_module_names
    picker = loaded(gemm_source())
    assert score(lambda shape: picker.pick(**shape), UNSEEN) > score(gemm_model().best, UNSEEN) - 0.005
    assert all(
        picker.pick(**shape) == picker.cached_pick(**shape) == picker.ranked(**shape)[0] for shape in UNSEEN
    )
    assert picker.pick(m=10**6, n=10**6, k=4096) == CONFIGS[-1]
    with pytest.raises(TypeError, match="'q' is not a size"):
        picker.pick(m=1, n=1, k=1, q=1)


@pytest.mark.parametrize("mapping", [GROUPED_GEMM, ATTENTION])
def test_the_picker_serves_the_other_kernels(mapping):
    def shapes(count, seed):
        if mapping is GROUPED_GEMM:
            return random_shapes(count, seed, experts=8, topk=2)
        return [
            {"seq_q": s["m"], "seq_kv": s["k"], "heads": 4, "causal": 1} for s in random_shapes(count, seed)
        ]

    picker = loaded(picker_source(fitted(trials_of(shapes(50, 0), mapping=mapping), mapping), STAMP))
    unseen = shapes(40, 9)
    if mapping is GROUPED_GEMM:
        unseen.append(
            {"m": 256, "n": 512, "k": 512, "experts": 8, "topk": 2, "counts": (500, 12, 0, 0, 0, 0, 0, 0)}
        )
    assert score(lambda shape: picker.pick(**shape), unseen, mapping) > 0.98


def test_a_key_that_is_left_out_keeps_its_usual_value():
    cases = [
        ("float16", "nt", 9, CONFIGS[0]),
        ("bfloat16", "nn", 8, CONFIGS[2]),
        ("bfloat16", "nt", 7, CONFIGS[4]),
    ]
    trials = [
        replace(trial, shape=trial.shape | {"dtype": dtype, "layout": layout})
        for dtype, layout, count, config in cases
        for trial in trials_of(random_shapes(count), [config])
    ]
    assert loaded(picker_source(fitted(trials), STAMP)).pick(m=64, n=64, k=64, dtype="bf16") == CONFIGS[4]


def test_names_stay_text_in_the_picker():
    name = HOSTILE + '"""\n\\'
    trials = [
        replace(t, shape=t.shape | {name: name}, config=t.config | {name: name})
        for t in trials_of(random_shapes(8))
    ]
    picker = loaded(picker_source(fitted(trials), STAMP | {"device": name}))
    assert picker.pick(m=8, n=8, k=8)[name] == picker.STAMP["device"] == name


def test_the_picker_warns_of_another_device_version_or_kernel():
    picker = loaded(gemm_source())
    assert picker.check("source", "NVIDIA H100 80GB HBM3") == []
    with pytest.warns(UserWarning, match="H100, and this is NVIDIA H100 NVL"):
        picker.check(device="NVIDIA H100 NVL")
    picker.STAMP["versions"] = {"torch": "0.1"}
    with pytest.warns(UserWarning, match="These tables were fitted for"):
        found = picker.check("edited source", "NVIDIA A100")
    assert [text.split()[0] for text in found] == ["torch", "H100,", "another"]


def test_exports_are_stamped_and_respect_the_cap(store, tmp_path):
    run = imported(store, tmp_path, plain_table(trials_of(random_shapes(30))), gpu="h100")
    for format, options in {"precompile": {"limit": "3"}, "python": {"limit": "3"}, "tables": {}}.items():
        export_run(store, run, format, tmp_path / format, options)
    listed, tables = (json.loads((tmp_path / name).read_text()) for name in ("precompile", "tables"))
    [specialization], picker = listed["variants"], loaded((tmp_path / "python").read_text())
    assert len(specialization["configs"]) == 3
    assert specialization["share_of_best"] == sorted(specialization["share_of_best"])
    assert all(picker.pick(**shape) in specialization["configs"] for shape in UNSEEN)
    assert listed["stamp"] == tables["stamp"] == picker.STAMP
    assert (picker.STAMP["device"], picker.STAMP["run"]) == ("H100", run.id)
    assert {"macro", "wave", "gl_us"} < tables["variants"][0]["waves"][0].keys()
    with pytest.raises(TuningError, match="no setting 'cap'"):
        export_run(store, run, "python", tmp_path / "x", {"cap": "3"})
    with pytest.raises(TuningError, match="Triton grouped GEMM"):
        export_run(store, run, "vllm", tmp_path / "x", {})


def test_a_vllm_file_minimises_both_gemms_and_scores_as_a_baseline(store, tmp_path):
    table = plain_table(trials_of(random_shapes(50, experts=8, topk=2), mapping=GROUPED_GEMM))
    run = imported(store, tmp_path, table, gpu="NVIDIA H100 80GB HBM3")
    export_run(store, run, "vllm", tmp_path, {"hidden": "1024", "intermediate": "512"})
    path = tmp_path / "E=8,N=512,device_name=NVIDIA_H100_80GB_HBM3.json"
    saved = {int(tokens): config for tokens, config in json.loads(path.read_text()).items()}
    assert list(saved[1]) == [
        "BLOCK_SIZE_M",
        "BLOCK_SIZE_N",
        "BLOCK_SIZE_K",
        "GROUP_SIZE_M",
        "num_warps",
        "num_stages",
    ]
    for tokens in (4, 2048):
        gemms = [{"m": tokens, "n": 1024, "k": k, "experts": 8, "topk": 2} for k in (1024, 512)]
        best = min(CONFIGS, key=lambda config: sum(law_us(shape, config, GROUPED_GEMM) for shape in gemms))
        assert saved[tokens]["BLOCK_SIZE_M"] == best["block_m"]
    path.write_text(json.dumps({"2048": saved[1]}))
    [baseline] = imported(store, tmp_path, table, others=[path]).summary["baselines"]
    assert baseline["predicted_speed_up"] > 1.3
    assert baseline["configs_timed"] == 1


@pytest.mark.parametrize(
    ("server", "device", "specialization", "block_shape", "ending"),
    [
        ("vllm", "h100", {"dtype": "bfloat16"}, None, "NVIDIA_H100_80GB_HBM3"),
        ("vllm", "NVIDIA H100", {"dtype": "float32"}, None, "NVIDIA_H100,dtype=float32"),
        ("vllm", "NVIDIA H200 NVL", {"dtype": "float8_e4m3fn"}, None, "NVIDIA_H200,dtype=fp8_w8a8"),
        ("sglang", "NVIDIA H200 NVL", {}, None, "NVIDIA_H200_NVL"),
        (
            "vllm",
            "A100",
            {"dtype": "float16", "dtype_b": "int8"},
            None,
            "NVIDIA_A100-SXM4-80GB,dtype=int8_w8a16",
        ),
        (
            "vllm",
            "MI300X",
            {"dtype": "float16", "dtype_b": "int4"},
            None,
            "AMD_Instinct_MI300X,dtype=int4_w4a16",
        ),
        ("vllm", "L40S", {"dtype": "bfloat16", "dtype_b": "fp8"}, None, "NVIDIA_L40S,dtype=fp8_w8a16"),
        ("vllm", "rtx4090", {"dtype": "int8"}, None, "NVIDIA_GeForce_RTX_4090"),
        ("sglang", "H20", {"dtype": "int8"}, None, "NVIDIA_H20,dtype=int8_w8a8"),
        (
            "vllm",
            "B200",
            {"dtype": "fp8_w8a8"},
            "128x128",
            "NVIDIA_B200,dtype=fp8_w8a8,block_shape=[128,128]",
        ),
        ("sglang", "B200", {"dtype": "fp8"}, "[64,64]", "NVIDIA_B200,dtype=fp8_w8a8,block_shape=[64, 64]"),
        ("vllm", "Intel(R) Arc(TM) ../B60", {}, None, "Intel(R)_Arc(TM)_.._B60"),
    ],
)
def test_a_moe_file_has_the_name_that_its_server_looks_for(
    server, device, specialization, block_shape, ending
):
    name = file_name(
        server, {"experts": 8, "intermediate": 512} | specialization, device, read_block_shape(block_shape)
    )
    assert name == f"E=8,N=512,device_name={ending}.json"


def test_a_moe_file_needs_a_device_and_steps_that_fit_the_weights_scales():
    with pytest.raises(TuningError, match="Add device=NAME"):
        file_name("vllm", {}, "Unnamed GPU")
    with pytest.raises(TuningError, match="block_shape is two sizes"):
        read_block_shape("128")
    configs = [*CONFIGS[:2], CONFIGS[0] | {"block_k": 256}]
    model = fitted(trials_of(random_shapes(12, experts=8, topk=2), configs, GROUPED_GEMM), GROUPED_GEMM)
    layer = moe_layer(model, {"hidden": 2048, "intermediate": 2048})
    steps = [
        {c["BLOCK_SIZE_K"] for c in moe_configs(model, layer, scales).values()} for scales in ([], [128, 128])
    ]
    assert steps == [{256}, {32}]
