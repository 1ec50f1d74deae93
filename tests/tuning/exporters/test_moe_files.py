"""vLLM and SGLang files from a grouped GEMM's timings."""

import json

import pytest
from typer.testing import CliRunner

from support.timings import imported, plain_table, random_shapes
from wavescope.cli.main import build_app
from wavescope.store.store import Store
from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes.geometry import Launch
from wavescope.tuning.shapes.mapping import GROUPED_GEMM
from wavescope.tuning.trials import Trial

CONFIGS = [
    {"block_m": m, "block_n": 64, "block_k": k, "num_warps": 4, "num_stages": 3}
    for m in (16, 128)
    for k in (32, 128)
]
HEAD = "E=8,N={},device_name=NVIDIA_H100_80GB_HBM3"


def law_us(shape, config):
    """Deep steps pay only in long loops."""
    launch = Launch.of(GROUPED_GEMM, shape, config, 16)
    step, start = (1, 1) if config["block_k"] == 32 else (3, 9)
    return 3 + launch.waves * config["block_m"] ** 0.3 * (launch.loops * step + start)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grouped")
    shapes = random_shapes(60, experts=8, topk=2, dtype="float16")
    trials = [Trial(shape, config, law_us(shape, config)) for shape in shapes for config in CONFIGS]
    imported(Store(folder / "runs.duckdb"), folder, plain_table(trials), gpu="H100")
    return folder / "runs.duckdb"


@pytest.fixture
def export(database, tmp_path):
    def run(server, *settings):
        words = ["export", "latest", "--db", str(database), "-f", server, "-o", str(tmp_path)]
        words += ["hidden=512", "intermediate=256", *settings]
        said = CliRunner().invoke(build_app(), words, catch_exceptions=False).output
        [path] = tmp_path.glob("E=*")
        entries = {int(tokens): entry for tokens, entry in json.loads(path.read_text()).items()}
        path.unlink()
        return path.name, entries, said

    return run


@pytest.mark.parametrize(
    ("server", "weights", "split"),
    [("vllm", "int4", 1), ("vllm", "int8", 1), ("vllm", "float16", None), ("sglang", "int4", None)],
)
def test_only_vllms_kernel_for_integer_weights_is_given_split_k(export, server, weights, split):
    assert {entry.get("SPLIT_K") for entry in export(server, f"dtype_b={weights}")[1].values()} == {split}


@pytest.mark.parametrize("setting", ["group_size=128", "block_shape=[0, 128]"])
def test_a_group_size_stays_out_of_the_name_and_sets_the_step_of_small_batches(export, setting):
    name, entries, said = export("vllm", "dtype_b=int4", setting, "hidden=128", "intermediate=128")
    assert name == HEAD.format(128) + ",dtype=int4_w4a16.json"
    # 24 tokens are 6 rows an expert, and 25 to 28 still get the entry for 24.
    assert [m for m, entry in entries.items() if entry["BLOCK_SIZE_K"] == 128] == [1, 2, 4, 8, 16, 24]
    assert "With no group_size" not in said
    assert "With no group_size=N" in export("vllm", "dtype_b=int4")[2]


def test_sglang_names_int4_by_its_packed_width_and_marks_channel_scales(export):
    assert export("sglang", "dtype_b=int4", "group_size=32")[0] == HEAD.format(128) + ",dtype=int4_w4a16.json"
    fp8 = HEAD.format(256) + ",dtype=fp8_w8a8"
    assert export("sglang", "dtype=fp8", "per_channel_quant=yes")[0] == f"{fp8},per_channel_quant=True.json"
    assert export("vllm", "dtype=fp8", "per_channel_quant=yes")[0] == f"{fp8}.json"


def test_a_down_file_suits_the_second_gemm_at_the_first_ones_height(export):
    sizes = ["hidden=2816", "intermediate=128", "dtype=fp8", "block_shape=128x128"]
    (_, both, _), (name, down, _) = export("sglang", *sizes), export("sglang", *sizes, "down=yes")
    assert name == HEAD.format(128) + ",dtype=fp8_w8a8,block_shape=[128, 128]_down.json"
    assert [e["BLOCK_SIZE_M"] for e in down.values()] == [e["BLOCK_SIZE_M"] for e in both.values()]
    assert {e["BLOCK_SIZE_K"] for e in down.values()} == {32}
    sizes[1] = "intermediate=2816"
    assert {e["BLOCK_SIZE_K"] for e in export("sglang", *sizes, "down=yes")[1].values()} == {128}


def test_the_command_says_what_was_not_timed_and_what_vllm_needs(export):
    relabelled, plain = export("vllm", "dtype=fp8")[2], export("vllm")[2]
    assert "no fp8_w8a8 timings. The file only relabels the picks for 16-bit weights" in relabelled
    assert "relabels" not in plain
    for said in (relabelled, plain):
        assert "wavescope tune-moe" in said
        assert "FlashInfer" in said
        assert "--moe-backend triton" in said
    assert "FlashInfer" not in export("sglang")[2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["group_size=128"], "Add dtype_b=int4 or int8"),
        (["dtype_b=int4", "group_size=128", "block_shape=64x64"], "not both"),
        (["dtype_b=int4", "group_size=64", "intermediate=192"], "none has a block_k that suits these scales"),
        (["down=yes"], "down=yes is for SGLang"),
        (["per_channel_quant=maybe"], "yes or no, not 'maybe'"),
    ],
)
def test_a_file_that_the_server_could_not_use_is_refused(export, settings, message):
    with pytest.raises(TuningError, match=message):
        export("vllm", *settings)
