"""Our launches and files against vLLM's own server code, compiled for an H100."""

import json
from functools import partial

import pytest

from support.moe import (
    AWQ,
    BLOCK_FP8,
    CHANNEL_FP8,
    FP8,
    GPTQ,
    INT4,
    MIXTRAL,
    QWEN3,
    TOKEN_FP8,
    compressed,
    layer_of,
)
from support.timings import CONFIGS, imported, plain_table, random_shapes, trials_of
from support.vllm_launches import empty_batch, launches, serve, why_unfit_for_h100
from wavescope.exporting import export_run
from wavescope.tuning.errors import TuningError
from wavescope.tuning.moe.adapter import Vllm
from wavescope.tuning.moe.candidates import Candidates
from wavescope.tuning.moe.entries import TOKEN_COUNTS, as_entry, fits_small_int4_batches
from wavescope.tuning.shapes.gpus import find_gpu
from wavescope.tuning.shapes.mapping import GROUPED_GEMM

INT8 = {"type": "int", "num_bits": 8}
FORMS = {
    "16-bit": None,
    "fp8": FP8,
    "static fp8": FP8 | {"activation_scheme": "static"},
    "block fp8": BLOCK_FP8,
    "channel fp8": compressed(CHANNEL_FP8, TOKEN_FP8),
    "int8": compressed(CHANNEL_FP8 | INT8, TOKEN_FP8 | INT8),
    "awq": AWQ,
    "gptq int8": GPTQ | {"bits": 8},
    "int4": compressed(INT4),
}
OURS = {"block_m": 32, "block_n": 64, "block_k": 128, "group_m": 4, "num_warps": 8, "num_stages": 2}


@pytest.mark.parametrize("tokens", [1, 200])
@pytest.mark.parametrize("expert_parallel", [False, True])
@pytest.mark.parametrize("form", [*FORMS, "gpt_oss", "llama4"])
def test_the_server_finds_our_file_and_launches_exactly_what_we_time(
    moe, tmp_path, form, expert_parallel, tokens
):
    layer = layer_of(QWEN3 | {"model_type": form}, FORMS.get(form), tp=2, expert_parallel=expert_parallel)
    vllm, batch = Vllm(layer, on_gpu=True), empty_batch(layer, tokens)
    (tmp_path / vllm.file_name()).write_text(json.dumps({tokens: as_entry(OURS)}))
    served, timed = launches(lambda: serve(layer, batch)), launches(lambda: vllm.run(batch, **OURS))
    assert timed == served
    assert [launch["GROUP_SIZE_M"] for launch in served] == [4, 4]
    if form == "block fp8":
        assert (served[0]["USE_TMA_B"], served[0]["SWAP_AB"]) == (True, True)


@pytest.mark.parametrize("form", ["16-bit", "block fp8", "awq"])
def test_the_current_config_is_the_one_that_the_server_launches(moe, form):
    layer = layer_of(QWEN3, FORMS[form], tp=2)
    vllm = Vllm(layer, on_gpu=True)
    for tokens in (1, 64, 4096):
        batch, current = empty_batch(layer, tokens), vllm.baselines(tokens)["current"]
        assert launches(partial(vllm.run, batch, **current)) == launches(partial(serve, layer, batch))


def test_the_baselines_are_the_users_file_the_shipped_one_and_the_default(moe, tmp_path):
    vllm = Vllm(layer_of(MIXTRAL, tp=2), on_gpu=True)
    before = vllm.baselines(500)
    assert before["current"] == before["shipped"] != before["default"]
    (tmp_path / vllm.file_name()).write_text(json.dumps({"triton_version": "3.8.0", "1": as_entry(OURS)}))
    assert vllm.baselines(500) == before | {"current": OURS}


def test_batch_invariance_is_refused_since_vllm_would_read_no_file(moe, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    with pytest.raises(TuningError, match="reads no config file"):
        Vllm(layer_of(MIXTRAL), on_gpu=True)


def test_we_know_which_int4_batches_go_to_the_cuda_kernel(moe):
    for group in (16, 32, 128, 256):
        for rows in (1, 48, 49, 500):
            ours = not fits_small_int4_batches({"block_m": 16, "block_k": 8}, group, rows / 8)
            assert ours == moe.should_moe_wna16_use_cuda(rows, group, 8, bit=4)


@pytest.mark.parametrize("tokens", [1, 4096])
@pytest.mark.parametrize("form", ["16-bit", "block fp8", "channel fp8", "int4"])
def test_the_configs_that_a_search_starts_from_compile_for_an_h100(moe, form, tokens):
    layer = layer_of(QWEN3, FORMS[form], tp=2, dtype="bfloat16")
    vllm, batch = Vllm(layer, on_gpu=True), empty_batch(layer, tokens)
    config = Candidates(layer, TOKEN_COUNTS, find_gpu("H100")).starts(tokens, wide=False)[1]
    assert why_unfit_for_h100(lambda: vllm.run(batch, **config)) == [None, None]


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        ("16-bit", {}),
        ("block fp8", {"dtype": "fp8", "block_shape": "128x128"}),
        ("int4", {"dtype": "float16", "dtype_b": "int4", "group_size": "32"}),
    ],
)
def test_the_server_reads_and_compiles_a_file_from_a_grouped_gemms_timings(
    moe, store, tmp_path, form, settings
):
    table = plain_table(trials_of(random_shapes(30, experts=128, topk=8), CONFIGS, GROUPED_GEMM))
    run = imported(store, tmp_path, table, gpu="H100")
    export_run(store, run, "vllm", tmp_path, {"hidden": "2048", "intermediate": "384"} | settings)
    layer, [path] = layer_of(QWEN3, FORMS[form], tp=2), tmp_path.glob("E=*")
    entries = {json.dumps(entry): int(tokens) for tokens, entry in json.loads(path.read_text()).items()}
    for entry, tokens in entries.items():
        call = partial(serve, layer, empty_batch(layer, tokens))
        assert [json.loads(entry).items() <= launch.items() for launch in launches(call)] == [True, True]
        assert why_unfit_for_h100(call) == [None, None]
