"""Reading the layer that one GPU serves from a config.json."""

import json
import random

import pytest
import torch
import transformers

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
from wavescope.errors import WavescopeError
from wavescope.tuning.moe.layer import Serving, read_layer
from wavescope.tuning.shapes.geometry import Launch

INT8 = {"type": "int", "num_bits": 8}


@pytest.mark.parametrize(
    "family", ["mixtral", "qwen3_moe", "qwen3_vl_moe", "deepseek_v3", "gpt_oss", "glm4_moe", "llama4"]
)
def test_the_layer_has_the_weights_of_the_model_that_transformers_builds(family):
    config = transformers.AutoConfig.for_model(family)
    layer = read_layer(config.to_json_string(), "config.json", Serving())
    text = config.get_text_config()
    text.num_hidden_layers = 4
    with torch.device("meta"):
        weights = transformers.AutoModel.from_config(text).named_parameters()
    stacked = [weight.shape for name, weight in weights if ".experts." in name and weight.ndim == 3]
    assert {(e, *sorted(sides)) for e, *sides in stacked} == {
        (layer.experts, *sorted(sides)) for sides in layer.projections
    }
    assert layer.topk == text.num_experts_per_tok
    assert (layer.bias, layer.weights_on_input) == (family == "gpt_oss", family == "llama4")


def test_tensor_parallelism_splits_each_expert_and_expert_parallelism_deals_them_out():
    split, dealt = layer_of(MIXTRAL, tp=4), layer_of(MIXTRAL, tp=4, expert_parallel=True)
    assert (split.local_experts, split.projections) == (8, ((7168, 4096), (4096, 3584)))
    assert (dealt.local_experts, dealt.intermediate) == (2, 14336)
    assert layer_of(QWEN3 | {"model_type": "kimi_linear"}, tp=8).intermediate == 256


def test_nested_latent_and_ungated_experts():
    inner = QWEN3 | {"model_type": "nemotron_h", "moe_latent_size": 512, "quantization_config": FP8}
    layer = layer_of({"model_type": "omni", "hidden_size": 9, "thinker_config": {"text_config": inner}})
    assert (layer.projections, layer.quantization.scheme) == (((768, 512), (512, 768)), "fp8_w8a8")
    assert layer_of(QWEN3 | {"moe_intermediate_size": [768] * 3}) == layer_of(QWEN3)


def test_the_dtype_is_the_one_that_vllm_would_serve():
    assert [layer_of(config).dtype for config in (MIXTRAL, QWEN3)] == ["bfloat16", "float16"]
    assert layer_of(QWEN3 | {"dtype": "float32"}).dtype == layer_of(QWEN3, dtype="BF16").dtype == "bfloat16"
    assert layer_of(QWEN3, AWQ, dtype="half").quantization.scheme == "int4_w4a16"


@pytest.mark.parametrize(
    ("stated", "tp", "expected"),
    [
        (FP8, 1, ("fp8_w8a8", "tensor", None, False)),
        (BLOCK_FP8, 2, ("fp8_w8a8", "block", (128, 128), False)),
        (BLOCK_FP8, 4, ("fp8_w8a8", "block", (64, 64), False)),
        (
            BLOCK_FP8 | {"modules_to_not_convert": ["model.layers.24.mlp.gate"]},
            8,
            ("fp8_w8a8", "block", (32, 32), False),
        ),
        ({"quant_method": "modelopt", "quant_algo": "FP8"}, 1, ("fp8_w8a8", "tensor", None, False)),
        (AWQ, 1, ("int4_w4a16", "group", (0, 128), True)),
        (
            AWQ | {"modules_to_not_convert": ["shared_experts", "layers.0.mlp.experts"]},
            4,
            ("int4_w4a16", "group", (0, 64), True),
        ),
        (GPTQ, 1, ("int4_w4a16", "group", (0, 128), False)),
        (GPTQ | {"dynamic": {"+:.*experts.*": {"bits": 8}}}, 1, ("int8_w8a16", "group", (0, 128), False)),
        (
            GPTQ | {"dynamic": {"-:.*attn.*": {}, "-:.*shared_expert.*": {}}},
            1,
            ("int4_w4a16", "group", (0, 128), False),
        ),
        (compressed(INT4), 8, ("int4_w4a16", "group", (0, 32), False)),
        (
            compressed(INT4 | {"symmetric": False}, targets=["re:.*experts.*"]),
            1,
            ("int4_w4a16", "group", (0, 32), True),
        ),
        (compressed(CHANNEL_FP8, TOKEN_FP8), 1, ("fp8_w8a8", "channel", None, False)),
        (compressed(CHANNEL_FP8 | INT8, TOKEN_FP8 | INT8), 1, ("int8_w8a8", "channel", None, False)),
        (compressed(INT4, ignore=[r"re:.*\.experts\..*"]), 1, (None, "tensor", None, False)),
        (FP8 | {"ignored_layers": ["model.layers.24.mlp.experts"]}, 1, (None, "tensor", None, False)),
    ],
)
def test_a_quantization_config_gives_the_scales_that_vllm_ends_up_with(stated, tp, expected):
    found = layer_of(QWEN3, stated, tp=tp).quantization
    assert (found.scheme, found.scales, found.block_shape, found.zero_points) == expected


def test_the_group_that_names_the_experts_outranks_the_one_for_every_linear_layer():
    stated = compressed(CHANNEL_FP8, TOKEN_FP8)
    stated["config_groups"]["group_1"] = {"targets": [r"re:.*mlp\.experts\.\d+\..*"], "weights": INT4}
    assert layer_of(QWEN3, stated).quantization.scheme == "int4_w4a16"


def test_an_option_replaces_the_stated_quantization():
    assert layer_of(QWEN3, {"quant_method": "mxfp4"}, quantization="none") == layer_of(QWEN3)
    assert layer_of(QWEN3, quantization="int4", group_size=64).quantization.block_shape == (0, 64)
    assert layer_of(QWEN3, quantization="fp8_per_block", tp=4).intermediate == 256  # vLLM pads 192


@pytest.mark.parametrize(
    ("changes", "stated", "serving", "message"),
    [
        ({"num_experts": None}, None, {}, "no mixture of experts"),
        ({"num_experts": 1024}, None, {}, "1,024 experts; vLLM's Triton kernel takes 992"),
        ({"num_experts": 4}, None, {}, "8 experts, but there are only 4"),
        ({"num_experts_per_tok": None}, None, {}, "states none of num_experts_per_tok"),
        ({"hidden_size": "wide"}, None, {}, "hidden_size must be a whole number"),
        ({"moe_intermediate_size": [768, 512]}, None, {}, "differs between layers"),
        ({}, None, {"tp": 5}, "cannot split an intermediate size of 768 among 5"),
        ({}, None, {"tp": 3, "expert_parallel": True}, "128 experts do not divide among 3"),
        ({}, None, {"dtype": "fp8"}, "For fp8 or int4 use --quantization"),
        ({}, None, {"quantization": "nf4"}, "--quantization is one of"),
        ({}, AWQ, {"group_size": 64}, "--group-size goes with"),
        ({}, BLOCK_FP8, {"tp": 16}, "2048 by 48. Use a smaller --tp, or --expert-parallel"),
        ({}, compressed(INT4 | {"group_size": 128}), {"tp": 4}, "vLLM cannot load this"),
        ({}, {"quant_method": "mxfp4"}, {}, "does not run mxfp4 weights in its Triton"),
        ({}, {"quant_method": "modelopt", "quant_algo": "NVFP4"}, {}, "does not run NVFP4 weights"),
        ({"model_type": "deepseek_v4"}, BLOCK_FP8, {}, "does not run fp4 experts"),
        ({"model_type": "gpt_oss"}, AWQ, {}, "with a bias"),
        ({}, GPTQ | {"desc_act": True}, {}, "activation ordering"),
        ({}, GPTQ | {"bits": 3}, {}, "3-bit GPTQ"),
        ({}, GPTQ | {"group_size": -1}, {}, "with no groups"),
        ({}, compressed(CHANNEL_FP8), {}, "float8 weights with 16-bit activations"),
        ({}, compressed(INT4, TOKEN_FP8), {}, "int4 weights with float8 activations"),
        ({}, compressed(INT4, targets=["re:.*q_proj"]), {}, "No group .* target the experts"),
        ({}, compressed(INT4, targets=["re:("]), {}, "not laid out as a model's config.json"),
        ({}, {"quant_method": "quark"}, {}, "'quark', is not one that this command reads"),
    ],
)
def test_what_vllm_would_not_run_in_this_kernel_is_refused(changes, stated, serving, message):
    with pytest.raises(WavescopeError, match=f"^config.json.*{message}"):
        layer_of(QWEN3 | changes, stated, **serving)


def test_a_damaged_file_gives_a_layer_or_a_message():
    with pytest.raises(WavescopeError, match=r"c\.json, line 2: this is not JSON"):
        read_layer('{\n"a": }', "c.json", Serving())
    rng, refused = random.Random(0), 0
    junk = [None, -1, 0, 1.5, 1e400, float("nan"), "x", [], [[]], [1, 2], {}, {"a": 1}, True, 10**30]
    for _ in range(1500):
        config = json.loads(
            json.dumps(QWEN3 | {"quantization_config": rng.choice([BLOCK_FP8, AWQ, compressed(INT4)])})
        )
        place = config
        while isinstance(place[name := rng.choice(list(place))], dict) and rng.random() < 0.9:
            place = place[name]
        place[name] = rng.choice(junk)
        try:
            read_layer(json.dumps(config), "c.json", Serving(tp=2)).mapping()
        except WavescopeError:
            refused += 1
    assert 300 < refused < 1400


def test_the_mapping_counts_the_blocks_and_steps_of_both_launches():
    # One token meets 2 experts. Each has 14336 / 128 blocks of 64 steps, then 4096 / 128 of 112.
    config = {"block_m": 16, "block_n": 128, "block_k": 64}
    launch = Launch.of(layer_of(MIXTRAL, tp=2).mapping(), {"m": 1}, config, 132)
    assert launch.grid == 2 * (112 + 32)
    assert launch.grid * launch.loops == pytest.approx(2 * (112 * 64 + 32 * 112))
