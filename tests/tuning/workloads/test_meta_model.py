"""Shapes from a config alone, against published layer sizes and against a model that really runs."""

import json
from collections import Counter

import pytest
import torch
import transformers

from wavescope.errors import WavescopeError
from wavescope.tuning.analysis import presets
from wavescope.tuning.shapes.mapping import ATTENTION, GEMM, GROUPED_GEMM
from wavescope.tuning.traces.profile import read_profile
from wavescope.tuning.workloads import layers
from wavescope.tuning.workloads.meta_model import model_layers
from wavescope.tuning.workloads.sources import calls_of

LLAMA_70B = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80, "vocab_size": 128256}
LLAMA_70B |= {"num_attention_heads": 64, "num_key_value_heads": 8, "dtype": "bfloat16"}


@pytest.fixture
def found(tmp_path):
    def of(model_type, tp=1, **sizes):
        transformers.CONFIG_MAPPING[model_type](**sizes).to_json_file(tmp_path / "config.json")
        return model_layers(tmp_path / "config.json", tp)

    return of


def sizes_of(source, mapping, dims, tokens=1):
    return [
        (*(call.shape[dim] for dim in dims), call.weight)
        for call in calls_of(source, mapping, [], [tokens])[0]
    ]


def test_a_70b_model_has_the_shapes_of_its_preset(found):
    source = found("llama", **LLAMA_70B)
    published = presets._layers(GEMM, presets._models()["llama-3-70b"], 512)
    assert sizes_of(source, GEMM, "mnk", 512) == [(*shape.values(), count) for _, shape, count in published]
    assert {layer.shape["dtype"] for layer in source.layers} == {"bfloat16"}


@pytest.mark.parametrize(("tp", "qkv", "kv_heads"), [(4, 2560, 2), (16, 512 + 2 * 128, 1)])
def test_tensor_parallelism_splits_columns_then_rows_and_copies_scarce_heads(found, tp, qkv, kv_heads):
    source = found("llama", tp, **LLAMA_70B | {"num_hidden_layers": 2})
    assert sizes_of(source, GEMM, "nk") == [
        (qkv, 8192, 2),
        (8192, 8192 // tp, 2),
        (2 * 28672 // tp, 8192, 2),
        (8192, 28672 // tp, 2),
        (128256 // tp, 8192, 1),
    ]
    assert sizes_of(source, ATTENTION, ("seq_q", "heads", "kv_heads"), 99) == [(99, 64 // tp, kv_heads, 2)]


def test_experts_are_grouped_products(found):
    source = found("mixtral", 2, num_hidden_layers=3)
    assert sizes_of(source, GROUPED_GEMM, GROUPED_GEMM.dims, 64) == [
        (64, 14336, 4096, 8, 2, 3),
        (64, 4096, 7168, 8, 2, 3),
    ]
    assert "not those of attention and grouped_gemm" in calls_of(source, GEMM, [])[1][-1]


def test_attention_is_split_even_where_the_plan_leaves_it_out(found):
    assert sizes_of(found("gpt_oss", 2, num_hidden_layers=2), GEMM, "nk")[:2] == [
        (2560, 2880, 2),
        (2880, 2048, 2),
    ]


def test_the_shapes_are_those_that_a_profile_of_the_real_model_shows(found, tmp_path):
    sizes = {"n_embd": 24, "n_head": 2, "n_layer": 2, "vocab_size": 50}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    with torch.no_grad(), torch.profiler.profile(record_shapes=True) as profiler:
        model.eval()(torch.zeros(1, 9, dtype=torch.long))
    profiler.export_chrome_trace(str(tmp_path / "t.json"))
    ran = read_profile(tmp_path / "t.json").gemms.query("batch == 1")[["m", "n", "k", "layout", "calls"]]
    calls = calls_of(found("gpt2", **sizes), GEMM, [{"layout": "nt"}], [9])[0]
    assert Counter((*call.shape.values(), call.weight) for call in calls) == Counter(
        map(tuple, ran.to_numpy())
    )


@pytest.mark.parametrize(
    ("stated", "tp", "message"),
    [
        (
            {"model_type": "llama", "num_hidden_layers": 1},
            3,
            r"attention heads \(32\) cannot be divided among 3",
        ),
        ({"model_type": "gpt2", "n_layer": 1}, 2, "no tensor-parallel plan for GPT2LMHeadModel"),
        ({"model_type": "vit", "num_hidden_layers": 1}, 1, "ViTModel takes no tokens"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, 1, "own code is never run"),
        ({"model_type": "llama", "num_hidden_layers": 10**6}, 1, "limit of 1,000 layers"),
        ({"hidden_size": 8}, 1, "not a Transformers config.json: it has no model_type"),
    ],
)
def test_what_cannot_be_listed_is_refused(stated, tp, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(stated))
    with pytest.raises(WavescopeError, match=message):
        model_layers(tmp_path / "config.json", tp)


def test_a_folder_a_file_and_a_name_all_give_a_config(tmp_path, monkeypatch):
    (config := tmp_path / "config.json").write_text("{}")
    fetched = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *asked: fetched.append(asked) or config)
    assert {layers.config_file(f"hf:{name}") for name in (tmp_path, config, "some/model")} == {config}
    assert fetched == [("some/model", "config.json")]
    with pytest.raises(WavescopeError, match="is not a model's name"):
        layers.config_file(f"hf:{tmp_path}", local=False)
