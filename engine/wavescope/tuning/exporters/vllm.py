"""The fused-MoE config file that vLLM and SGLang load."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wavescope.tuning.baselines import is_triton_config, require_triton_moe
from wavescope.tuning.errors import TuningError
from wavescope.tuning.model import Model

TOKEN_COUNTS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096, 8192)
_NAMES = {"block_m": "BLOCK_SIZE_M", "block_n": "BLOCK_SIZE_N", "block_k": "BLOCK_SIZE_K"}
_NAMES |= {"group_m": "GROUP_SIZE_M", "num_warps": "num_warps", "num_stages": "num_stages"}
_AMD = ("waves_per_eu", "matrix_instr_nonkdim", "kpack")


def moe_layer(model: Model, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The layer to write for. What is left out comes from the typical timed shape, as its first GEMM."""
    require_triton_moe(model)
    typical = model.typical_shape(model.nearest_variant(model.mapping.variant(settings)))
    sizes = {"experts": typical["experts"], "topk": typical["topk"], "hidden": typical["k"]}
    return (
        sizes | {"intermediate": max(typical["n"] // 2, 1)} | model.mapping.variant(typical) | dict(settings)
    )


def moe_configs(model: Model, layer: Mapping[str, Any]) -> dict[str, dict[str, int]]:
    """Token count to config. One config runs both of the layer's GEMMs, so their sum is what it minimises."""
    rest = {name: value for name, value in layer.items() if name not in ("hidden", "intermediate")}
    gemms = (
        {"n": 2 * layer["intermediate"], "k": layer["hidden"]},
        {"n": layer["hidden"], "k": layer["intermediate"]},
    )
    batches = [model.batch([{**rest, **gemm, "m": tokens} for tokens in TOKEN_COUNTS]) for gemm in gemms]
    loadable = np.array([is_triton_config(c) and c.get("split_k", 1) == 1 for c in model.configs])
    first, second = (model.candidates(batch, vendor=False) & loadable for batch in batches)
    offered = np.where((first & second).any(axis=1, keepdims=True), first & second, first | second)
    if not offered.any(axis=1).all():
        raise TuningError("No config that vLLM can load was timed for this layer.")
    total = np.where(offered, sum(model.predict(batch) for batch in batches), np.inf)
    return {
        str(tokens): _spelt(model.configs[i])
        for tokens, i in zip(TOKEN_COUNTS, total.argmin(axis=1), strict=True)
    }


def _spelt(config: Mapping[str, Any]) -> dict[str, int]:
    return {new: config.get(old, 1) for old, new in _NAMES.items()} | {
        n: config[n] for n in _AMD if n in config
    }


def file_name(layer: Mapping[str, Any], device: str) -> str:
    safe = "".join(character if character.isalnum() or character in "-." else "_" for character in device)
    weights = str(layer.get("dtype_b", layer.get("dtype", "")))
    suffix = ",dtype=fp8_w8a8" if weights.startswith(("float8", "fp8")) else ""
    if weights == "int8":
        suffix = ",dtype=int8_w8a8" if layer.get("dtype") == "int8" else ",dtype=int8_w8a16"
    return f"E={layer['experts']},N={layer['intermediate']},device_name={safe}{suffix}.json"
