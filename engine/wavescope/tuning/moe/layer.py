"""The MoE layer that one GPU serves, read from a model's config.json."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wavescope.errors import LimitError
from wavescope.tuning.errors import TuningError
from wavescope.tuning.moe.quantization import (
    NAMED,
    Quantization,
    named_quantization,
    other_kernel,
    read_quantization,
)
from wavescope.tuning.shapes.labels import dtype_name
from wavescope.tuning.shapes.mapping import MAX_SIZE, KernelMapping, checked_size

MAX_EXPERTS = 992
"""vLLM pads the count to a multiple of 32, and its Triton path needs fewer than 1,024."""

_DTYPES = ("bfloat16", "float16")
_NESTS = ("thinker_config", "text_config", "llm_config", "language_config")
_EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
_TOPK = ("num_experts_per_tok", "num_experts_per_token", "top_k_experts", "moe_topk", "moe_top_k", "moe_k")
_HIDDEN = ("moe_latent_size", "moe_hidden_size", "routed_expert_hidden_size", "hidden_size")
_INTERMEDIATE = (
    "moe_intermediate_size",
    "expert_intermediate_size",
    "expert_ffn_hidden_size",
    "intermediate_size",
)


@dataclass(frozen=True, slots=True)
class Serving:
    """The options of `vllm serve` that shape the layer. None leaves it to config.json."""

    tp: int = 1
    expert_parallel: bool = False
    dtype: str | None = None
    quantization: str | None = None
    group_size: int | None = None


@dataclass(frozen=True, slots=True)
class Layer:
    experts: int
    """In the whole model."""
    local_experts: int
    topk: int
    hidden: int
    intermediate: int
    """One GPU's share of one expert."""
    dtype: str = "bfloat16"
    quantization: Quantization = NAMED["none"]
    gated: bool = True
    """Whether the up projection also computes a gate, and so is twice as wide."""
    bias: bool = False
    weights_on_input: bool = False
    """The router's weights scale the input, and not the down projection's output."""

    @property
    def projections(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """(n, k) of the up and of the down projection."""
        return (self.intermediate * (1 + self.gated), self.hidden), (self.hidden, self.intermediate)

    @property
    def weight_count(self) -> int:
        return self.local_experts * sum(n * k for n, k in self.projections)

    def describe(self) -> str:
        held = f"{self.local_experts} of " if self.local_experts < self.experts else ""
        return (
            f"{held}{self.experts} experts, {self.topk} for each token, hidden size {self.hidden}, "
            f"intermediate size {self.intermediate}, {self.dtype}, {self.quantization.describe()}"
        )

    def mapping(self) -> KernelMapping:
        """Both launches as one, over `m` tokens: their grids add up, and L is the mean block's."""
        up, down = (f"cdiv({n}, block_n)" for n, _ in self.projections)
        steps = " + ".join(f"cdiv({n}, block_n) * cdiv({k}, block_k)" for n, k in self.projections)
        share = f"{self.local_experts} / {self.experts}"
        tiles, read = (
            f"expert_tiles(counts, m, {self.topk}, {self.experts}, {rows})" for rows in ("block_m", MAX_SIZE)
        )
        row = self.topk * sum(n + k for n, k in self.projections)
        return KernelMapping(
            name="vllm_fused_moe",
            dims=("m",),
            grid=f"{share} * {tiles} * ({up} + {down})",
            loops=f"({steps}) / ({up} + {down})",
            elements=f"{share} * ({read} * {self.weight_count // self.local_experts} + m * {row})",
            config_defaults={"block_n": 64, "block_k": 32},  # vLLM's, where an int4 entry leaves them out
        )


def read_layer(text: str, source: str, serving: Serving) -> Layer:
    """`text` is a config.json, and `source` its name for messages."""
    try:
        return _layer(_flattened(json.loads(text)), serving)
    except json.JSONDecodeError as error:
        raise TuningError(f"{source}, line {error.lineno}: this is not JSON ({error.msg}).") from error
    except (
        KeyError,
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
        RecursionError,
        re.error,
    ) as error:
        raise TuningError(f"{source} is not laid out as a model's config.json ({error!r}).") from error
    except (TuningError, LimitError) as error:
        raise type(error)(f"{source}: {error}") from error


def _flattened(config: Mapping[str, Any]) -> dict[str, Any]:
    """A multimodal model nests its language model's settings, which then outrank the outer ones."""
    flat = {name: value for name, value in config.items() if value is not None}
    for nest in _NESTS:
        flat |= {name: value for name, value in flat.get(nest, {}).items() if value is not None}
    return flat


def _layer(config: Mapping[str, Any], serving: Serving) -> Layer:
    if not any(config.get(name) for name in _EXPERTS) or (experts := _size(config, _EXPERTS)) == 1:
        raise TuningError(f"This is no mixture of experts: none of {', '.join(_EXPERTS)} is above 1.")
    if experts > MAX_EXPERTS:
        raise LimitError(f"The model has {experts:,} experts; vLLM's Triton kernel takes {MAX_EXPERTS}.")
    if (topk := _size(config, _TOPK)) > experts:
        raise TuningError(f"Each token is to use {topk} experts, but there are only {experts}.")
    family, quantization = str(config.get("model_type", "")), _quantization(config, serving)
    local_experts, share = _share(config, experts, serving)
    quantization, hidden, share = quantization.fitted(_size(config, _HIDDEN), share)
    if family == "gpt_oss" and quantization.group_size:
        raise other_kernel("grouped integer weights with a bias")
    return Layer(
        experts,
        local_experts,
        topk,
        hidden,
        share,
        _dtype(config, serving),
        quantization,
        gated=not family.startswith(("nemotron", "ergo")),
        bias=family == "gpt_oss",
        weights_on_input=family.startswith("llama4") or bool(config.get("moe_apply_router_weight_on_input")),
    )


def _size(config: Mapping[str, Any], names: Sequence[str]) -> int:
    name = next((name for name in names if config.get(name)), None)
    if name is None:
        raise TuningError(f"It states none of {', '.join(names)}.")
    values = config[name] if isinstance(config[name], list) else [config[name]]
    if any(value != values[0] for value in values):
        raise TuningError(
            f"{name} differs between layers, and vLLM reads a file for each size. "
            "Tune each from a copy of this file that states one value."
        )
    return checked_size(name, values[0])


def _share(config: Mapping[str, Any], experts: int, serving: Serving) -> tuple[int, int]:
    """How many experts a GPU holds, and how wide each is there."""
    whole, tp = _size(config, _INTERMEDIATE), checked_size("--tp", serving.tp)
    if serving.expert_parallel:
        if experts % tp:
            raise TuningError(
                f"{experts} experts do not divide among {tp} GPUs, so the GPUs would read different files. "
                "Use a --tp that divides them."
            )
        return experts // tp, whole
    if whole % tp:
        raise TuningError(f"vLLM cannot split an intermediate size of {whole} among {tp} GPUs.")
    if tp > 1 and config.get("model_type") == "kimi_linear":  # vLLM pads this family's narrow shares
        return experts, max(whole // tp, int(config.get("min_moe_intermediate_per_partition", 256)))
    return experts, whole // tp


def _quantization(config: Mapping[str, Any], serving: Serving) -> Quantization:
    if serving.quantization or serving.group_size:
        return named_quantization(serving.quantization or "none", serving.group_size)
    stated = config.get("quantization_config") or config.get("compression_config") or {}
    # DeepSeek-V4 calls itself fp8, and keeps its experts in fp4 unless it says otherwise.
    usual = "fp4" if stated and str(config.get("model_type")).startswith("deepseek_v4") else ""
    stored = config.get("expert_dtype") or stated.get("expert_dtype") or stated.get("store_dtype") or usual
    if "fp4" in stored:
        raise other_kernel(f"{stored} experts")
    return read_quantization(stated, int(config.get("num_hidden_layers", 0))) if stated else Quantization()


def _dtype(config: Mapping[str, Any], serving: Serving) -> str:
    if (asked := dtype_name(serving.dtype or "auto")) == "auto":
        stated = config.get("dtype", config.get("torch_dtype"))
        return str(stated) if stated in _DTYPES else _DTYPES[0]  # vLLM serves float32 models in 16 bits
    if asked not in _DTYPES:
        raise TuningError(
            f"--dtype is auto, bfloat16 or float16, not {serving.dtype!r}. "
            "For fp8 or int4 use --quantization."
        )
    return asked
