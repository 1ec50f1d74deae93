"""config.json files of MoE models, cut down to what shapes the experts."""

import json

from wavescope.tuning.moe.layer import Serving, read_layer

MIXTRAL = {
    "model_type": "mixtral",
    "torch_dtype": "bfloat16",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 32,
}
QWEN3 = {
    "model_type": "qwen3_moe",
    "dtype": "float16",
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "num_hidden_layers": 48,
}
TINY = QWEN3 | {"hidden_size": 128, "moe_intermediate_size": 128, "num_experts": 8, "num_experts_per_tok": 2}

FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
BLOCK_FP8 = FP8 | {"weight_block_size": [128, 128]}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
INT4 = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": True}
CHANNEL_FP8 = {"type": "float", "num_bits": 8, "strategy": "channel"}
TOKEN_FP8 = {"type": "float", "num_bits": 8, "strategy": "token", "dynamic": True}


def compressed(weights, inputs=None, targets=("Linear",), ignore=("lm_head", "re:.*mlp.gate$")):
    group = {"targets": targets, "weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}, "ignore": ignore}


def layer_of(config, quantization_config=None, **serving):
    text = json.dumps(
        config | {"quantization_config": quantization_config} if quantization_config else config
    )
    return read_layer(text, "config.json", Serving(**serving))


def saved(folder, config, quantization_config=None):
    path = folder / "config.json"
    path.write_text(json.dumps(config | {"quantization_config": quantization_config}))
    return path
