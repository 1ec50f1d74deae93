"""The fused-MoE config file that vLLM and SGLang load."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from wavescope.tuning.analysis.baselines import is_triton_config, require_triton_moe
from wavescope.tuning.errors import TuningError
from wavescope.tuning.model.model import Model
from wavescope.tuning.shapes.gpus import driver_name
from wavescope.tuning.trials import UNNAMED_GPU

Server = Literal["vllm", "sglang"]

TOKEN_COUNTS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096, 8192)
_NAMES = {"block_m": "BLOCK_SIZE_M", "block_n": "BLOCK_SIZE_N", "block_k": "BLOCK_SIZE_K"}
_NAMES |= {"group_m": "GROUP_SIZE_M", "num_warps": "num_warps", "num_stages": "num_stages"}
_AMD = ("waves_per_eu", "matrix_instr_nonkdim", "kpack")


def moe_layer(model: Model, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The layer to write for. What is left out comes from the typical timed shape, as its first GEMM."""
    require_triton_moe(model)
    typical = model.typical_shape(model.nearest_specialization(model.mapping.specialization(settings)))
    sizes = {"experts": typical["experts"], "topk": typical["topk"], "hidden": typical["k"]}
    return (
        sizes
        | {"intermediate": max(typical["n"] // 2, 1)}
        | model.mapping.specialization(typical)
        | dict(settings)
    )


def moe_configs(
    model: Model, layer: Mapping[str, Any], block_shape: Sequence[int] = ()
) -> dict[str, dict[str, int]]:
    """Token count to config. One config runs both of the layer's GEMMs, so their sum is what it minimises."""
    rest = {name: value for name, value in layer.items() if name not in ("hidden", "intermediate")}
    gemms = (
        {"n": 2 * layer["intermediate"], "k": layer["hidden"]},
        {"n": layer["hidden"], "k": layer["intermediate"]},
    )
    batches = [model.batch([{**rest, **gemm, "m": tokens} for tokens in TOKEN_COUNTS]) for gemm in gemms]
    loadable = np.array([is_triton_config(c) and c.get("split_k", 1) == 1 for c in model.configs])
    if block_shape:  # the kernel reads one scale for each step along k
        loadable &= [block_shape[1] % config.get("block_k", 1) == 0 for config in model.configs]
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


def read_block_shape(text: str | None) -> list[int]:
    """The [n, k] of a block-quantised weight's scales."""
    sizes = [int(size) for size in re.findall(r"\d{1,9}", text or "")]
    if text is not None and (len(sizes) != 2 or not all(sizes)):
        raise TuningError(f"block_shape is two sizes, such as 128x128, not {text!r}.")
    return sizes


def file_name(server: Server, layer: Mapping[str, Any], device: str, block_shape: Sequence[int] = ()) -> str:
    """The name that the server's `get_config_file_name` looks for."""
    if device == UNNAMED_GPU:
        raise TuningError("The file is named after its GPU, and this run names none. Add device=NAME.")
    device = re.sub(r"[^\w().-]+", "_", driver_name(device))
    if server == "vllm" and "H200" in device.split("_"):
        device = "NVIDIA_H200"
    name = f"E={layer['experts']},N={layer['intermediate']},device_name={device}"
    if scheme := _scheme(server, layer):
        name += f",dtype={scheme}"
    if block_shape:
        name += f",block_shape={list(block_shape)}"
    return f"{name.replace(' ', '') if server == 'vllm' else name}.json"


def _scheme(server: Server, layer: Mapping[str, Any]) -> str | None:
    """Both servers name 16-bit layers with no scheme, and the schemes that they have no name for likewise."""
    inputs = re.sub(r"^(float8|fp8).*", "fp8", str(layer.get("dtype", "")))
    weights = re.sub(r"^(float8|fp8).*", "fp8", str(layer.get("dtype_b", inputs)))
    if weights in ("int8_w8a8", "int8_w8a16", "int4_w4a16"):
        scheme = weights
    elif weights in ("fp8", "int8", "int4"):
        scheme = f"{weights}_w{weights[-1]}a{16 if inputs.endswith('16') or weights == 'int4' else 8}"
    else:
        return "float32" if weights in ("float32", "tf32") else None
    return None if scheme == {"vllm": "int8_w8a8", "sglang": "fp8_w8a16"}[server] else scheme
