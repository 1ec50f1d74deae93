"""The fused-MoE config file that vLLM and SGLang load, from timings of another grouped GEMM than theirs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from wavescope.tuning.analysis.baselines import is_triton_config, require_triton_moe
from wavescope.tuning.errors import TuningError
from wavescope.tuning.model.model import Model
from wavescope.tuning.moe.entries import (
    NAMES,
    TOKEN_COUNTS,
    fewest_served,
    fits_scales,
    fits_small_int4_batches,
)
from wavescope.tuning.shapes.geometry import Flags
from wavescope.tuning.shapes.gpus import driver_name
from wavescope.tuning.trials import UNNAMED_GPU

Server = Literal["vllm", "sglang"]

GROUPED = ("int4_w4a16", "int8_w8a16")
"""The schemes whose weights may have a scale for each group along k."""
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
    model: Model,
    layer: Mapping[str, Any],
    block_shape: Sequence[int] = (),
    server: Server = "vllm",
    down: bool = False,
) -> dict[str, dict[str, int]]:
    """Token count to config. One config runs both of the layer's GEMMs, so their sum is what it minimises.

    With `down`, the best for the second GEMM alone at that config's `block_m`, which the two must share.
    """
    rest = {name: value for name, value in layer.items() if name not in ("hidden", "intermediate")}
    gemms = (
        {"n": 2 * layer["intermediate"], "k": layer["hidden"]},
        {"n": layer["hidden"], "k": layer["intermediate"]},
    )
    batches = [model.batch([{**rest, **gemm, "m": tokens} for tokens in TOKEN_COUNTS]) for gemm in gemms]
    loadable = _loadable(model, layer, block_shape, server)
    first, second = (model.candidates(batch, vendor=False) & loadable for batch in batches)
    offered = np.where((first & second).any(axis=1, keepdims=True), first & second, first | second)
    if not offered.any(axis=1).all():
        why = ": none has a block_k that suits these scales" if block_shape else ""
        raise TuningError(f"No config that the server can load was timed for this layer{why}.")
    up_us, down_us = (model.predict(batch) for batch in batches)
    picks = np.where(offered, up_us + down_us, np.inf).argmin(axis=1)
    if down:
        heights = np.array([config.get("block_m", 0) for config in model.configs])
        picks = np.where((offered | second) & (heights == heights[picks, None]), down_us, np.inf).argmin(
            axis=1
        )
    # vLLM's kernel for grouped weights fails without SPLIT_K, and SGLang's kernels fail with it.
    split = {"SPLIT_K": 1} if server == "vllm" and scheme_of(layer) in GROUPED else {}
    return {str(m): _spelt(model.configs[i]) | split for m, i in zip(TOKEN_COUNTS, picks, strict=True)}


def _loadable(model: Model, layer: Mapping[str, Any], block_shape: Sequence[int], server: Server) -> Flags:
    """[token count, config]."""
    depths = (layer["hidden"], layer["intermediate"])
    usable = [
        is_triton_config(config)
        and config.get("split_k", 1) == 1
        and fits_scales(config, block_shape, depths)
        for config in model.configs
    ]
    group = block_shape[1] if block_shape and server == "vllm" and scheme_of(layer) == "int4_w4a16" else 0
    rows = (fewest_served(tokens, TOKEN_COUNTS) * layer["topk"] / layer["experts"] for tokens in TOKEN_COUNTS)
    small = [[fits_small_int4_batches(config, group, each) for config in model.configs] for each in rows]
    return np.asarray(np.logical_and(small, usable))


def _spelt(config: Mapping[str, Any]) -> dict[str, int]:
    return {new: config.get(old, 1) for old, new in NAMES.items()} | {
        n: config[n] for n in _AMD if n in config
    }


def read_block_shape(text: str | None) -> list[int]:
    """The [n, k] of a block-quantised weight's scales, or [0, size] for groups."""
    sizes = [int(size) for size in re.findall(r"\d{1,9}", text or "")]
    if text is not None and (len(sizes) != 2 or not sizes[1]):
        raise TuningError(f"block_shape is two sizes, such as 128x128, not {text!r}.")
    return sizes


def file_name(
    server: Server,
    layer: Mapping[str, Any],
    device: str,
    block_shape: Sequence[int] = (),
    per_channel: bool = False,
    down: bool = False,
) -> str:
    """The name that the server's `get_config_file_name` looks for."""
    device, scheme = device_in_name(server, device), scheme_of(layer)
    # SGLang takes N from the weight's last axis, where two int4 values share a byte.
    width = layer["intermediate"] // (2 if (server, scheme) == ("sglang", "int4_w4a16") else 1)
    name = f"E={layer['experts']},N={width},device_name={device}"
    if scheme and scheme != {"vllm": "int8_w8a8", "sglang": "fp8_w8a16"}[server]:  # it has no name for that
        name += f",dtype={scheme}"
    if block_shape and all(block_shape):
        name += f",block_shape={list(block_shape)}"
    if per_channel and server == "sglang":
        name += ",per_channel_quant=True"
    return f"{name.replace(' ', '') if server == 'vllm' else name}{'_down' * down}.json"


def device_in_name(server: Server, device: str) -> str:
    if device == UNNAMED_GPU:
        raise TuningError("The file is named after its GPU, and this run names none. Add device=NAME.")
    device = re.sub(r"[^\w().-]+", "_", driver_name(device))
    return "NVIDIA_H200" if server == "vllm" and "H200" in device.split("_") else device


def scheme_of(layer: Mapping[str, Any]) -> str | None:
    """The servers' word for the inputs' `dtype` with the weights' `dtype_b`. 16-bit layers have none."""
    inputs = re.sub(r"^(float8|fp8).*", "fp8", str(layer.get("dtype", "")))
    weights = re.sub(r"^(float8|fp8).*", "fp8", str(layer.get("dtype_b", inputs)))
    if weights in ("int8_w8a8", *GROUPED):
        return weights
    if weights in ("fp8", "int8", "int4"):
        return f"{weights}_w{weights[-1]}a{16 if inputs.endswith('16') or weights == 'int4' else 8}"
    return "float32" if weights in ("float32", "tf32") else None
