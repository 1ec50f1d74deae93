"""How a checkpoint's experts are quantised, as far as the fused-MoE kernel can tell."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes.mapping import checked_size

_SMALLEST_GROUP = 32
_OVERRIDE = "If it serves the experts in another form, name that with --quantization."


@dataclass(frozen=True, slots=True)
class Quantization:
    scheme: str | None = None
    """vLLM's word: fp8_w8a8, int8_w8a8, int8_w8a16 or int4_w4a16. None for 16-bit weights."""
    scales: str = "tensor"
    """What one weight scale covers: a tensor, a channel, a block or a group."""
    block_shape: tuple[int, int] | None = None
    """(n, k) of a block, or (0, size) of a group."""
    zero_points: bool = False
    static_inputs: bool = False
    uneven: str = "refuse"
    """What vLLM does where blocks do not divide a GPU's share: refuse, shrink the blocks, or pad it."""
    serve_as: str | None = None
    """The `--quantization` that `vllm serve` needs to reach the Triton kernel."""

    @property
    def group_size(self) -> int:
        return self.block_shape[1] if self.block_shape and self.scales == "group" else 0

    def describe(self) -> str:
        n, k = self.block_shape or (0, 0)
        extent = {"block": f"{n}×{k} block", "group": f"group of {k}"}.get(self.scales, self.scales)
        return f"{self.scheme} with a scale for each {extent}" if self.scheme else "unquantised"

    def fitted(self, hidden: int, intermediate: int) -> tuple["Quantization", int, int]:
        """The scales and sizes that vLLM ends up with, given one GPU's share of an expert."""
        n, k = self.block_shape or (1, 1)
        step = math.lcm(n or 1, k)
        if (
            intermediate % step == 0
            and (hidden % step == 0 or self.scales == "block")
            and self.uneven != "pad"
        ):
            return self, hidden, intermediate
        if self.uneven == "pad":
            return self, -(-hidden // step) * step, -(-intermediate // step) * step
        finer = math.gcd(n, k, hidden, intermediate)
        if self.uneven == "refuse" or finer < _SMALLEST_GROUP:
            raise TuningError(
                f"vLLM cannot load this: the weights are {self.describe()}, and each GPU's experts would be "
                f"{hidden} by {intermediate}. Use a smaller --tp, or --expert-parallel."
            )
        return replace(self, block_shape=(finer if n else 0, finer)), hidden, intermediate


NAMED = {
    "none": Quantization(),
    "fp8": Quantization("fp8_w8a8", serve_as="fp8"),
    "fp8_per_tensor": Quantization("fp8_w8a8", serve_as="fp8_per_tensor"),
    "fp8_per_channel": Quantization("fp8_w8a8", "channel", serve_as="fp8_per_channel"),
    "fp8_per_block": Quantization("fp8_w8a8", "block", (128, 128), uneven="pad", serve_as="fp8_per_block"),
    "int8_w8a8": Quantization("int8_w8a8", "channel"),
    "int8_w8a16": Quantization("int8_w8a16", "group", (0, 128)),
    "int4_w4a16": Quantization("int4_w4a16", "group", (0, 128)),
}


def named_quantization(name: str, group_size: int | None = None) -> Quantization:
    word = name.strip().lower().replace("-", "_")
    word = {"int4": "int4_w4a16", "fp8_w8a8": "fp8"}.get(word, word)
    if word not in NAMED:
        raise TuningError(f"--quantization is one of {', '.join(NAMED)}; not {name!r}.")
    if group_size is None:
        return NAMED[word]
    if not NAMED[word].group_size:
        raise TuningError("--group-size goes with --quantization int4_w4a16 or int8_w8a16.")
    return replace(NAMED[word], block_shape=(0, checked_size("--group-size", group_size)))


def read_quantization(stated: Mapping[str, Any], layers: int) -> Quantization:
    """From the `quantization_config` of a model with this many layers."""
    method = str(stated.get("quant_method", "")).lower().replace("_", "-")
    lists = ("ignore", "ignored_layers", "modules_to_not_convert", "exclude_modules")
    skipped = [name for key in lists for name in stated.get(key) or ()]
    skipped += [f"re:{rule[2:]}" for rule in stated.get("dynamic") or () if rule.startswith("-:")]
    if _names_experts(skipped, layers):
        return Quantization()
    if method == "fp8":
        return _fp8(stated)
    if method in ("awq", "gptq"):
        for rule, changes in (stated.get("dynamic") or {}).items():
            if _names_experts([f"re:{rule.removeprefix('+:')}"], layers):
                return _awq_or_gptq(method, {**stated, **changes})
        return _awq_or_gptq(method, stated)
    if method == "compressed-tensors":
        return _compressed_tensors(list(stated["config_groups"].values()), layers)
    algorithm = stated.get("quant_algo")
    if method == "modelopt" and algorithm == "FP8":
        return Quantization("fp8_w8a8", static_inputs=True)
    if method in ("mxfp4", "gpt-oss-mxfp4", "mxfp8", "bitsandbytes") or "FP4" in str(algorithm):
        raise other_kernel(f"{algorithm or method} weights")
    raise TuningError(
        f"The quantization_config's method, {algorithm or method!r}, is not one that this command reads. "
        f"If vLLM runs it in its Triton kernel, name the form with --quantization: {', '.join(NAMED)}."
    )


def other_kernel(what: str) -> TuningError:
    return TuningError(
        f"vLLM does not run {what} in its Triton fused-MoE kernel, so no file would help. {_OVERRIDE}"
    )


def _fp8(stated: Mapping[str, Any]) -> Quantization:
    if not (block := stated.get("weight_block_size")):
        return Quantization("fp8_w8a8", static_inputs=stated.get("activation_scheme") == "static")
    return Quantization("fp8_w8a8", "block", _block(block), uneven="shrink")


def _block(sizes: Sequence[Any]) -> tuple[int, int]:
    n, k = (checked_size("a weight block's side", size) for size in sizes)
    if min(n, k) < _SMALLEST_GROUP:
        raise other_kernel(f"fp8 blocks of {n}×{k}")
    return n, k


def _awq_or_gptq(method: str, stated: Mapping[str, Any]) -> Quantization:
    bits, group = (
        stated.get("bits", stated.get("w_bit")),
        stated.get("group_size", stated.get("q_group_size")),
    )
    if stated.get("desc_act"):
        raise other_kernel("GPTQ with activation ordering (desc_act)")
    if bits != 4 and (method, bits) != ("gptq", 8):
        raise other_kernel(f"{bits}-bit {method.upper()}")
    zero_points = stated.get("zero_point", True) if method == "awq" else not stated.get("sym", True)
    # vLLM's own AWQ and GPTQ loaders lay the weights out for other kernels.
    return replace(_grouped(bits, group, bool(zero_points)), uneven="shrink", serve_as="moe_wna16")


def _grouped(bits: int, group: Any, zero_points: bool) -> Quantization:
    if group in (None, -1):
        raise other_kernel(f"int{bits} weights with no groups")
    size = checked_size("group_size", group)
    return Quantization(f"int{bits}_w{bits}a16", "group", (0, size), zero_points)


def _compressed_tensors(groups: Sequence[Mapping[str, Any]], layers: int) -> Quantization:
    by_name = [group for group in groups if _names_experts(group["targets"], layers)]
    by_class = [group for group in groups if {"Linear", "FusedMoE", "RoutedExperts"} & set(group["targets"])]
    if not (found := by_name or by_class):
        raise TuningError(
            "No group of the quantization_config seems to target the experts. "
            "Say how they are stored with --quantization, which may be none."
        )
    weights, inputs = found[0]["weights"], found[0].get("input_activations") or {}
    kind, input_kind = (f"{x.get('type', 'int')}{x.get('num_bits')}" for x in (weights, inputs))
    scales, symmetric = weights.get("strategy"), weights.get("symmetric", True)
    if weights.get("actorder") in ("group", "dynamic", True):
        raise other_kernel("weights with activation ordering")
    if not inputs and (kind == "int4" or (kind == "int8" and symmetric)):
        return _grouped(weights["num_bits"], weights.get("group_size"), not symmetric)
    if kind == input_kind == "float8" and scales == "block":
        return Quantization("fp8_w8a8", scales, _block(weights["block_structure"]))
    if kind == input_kind in ("float8", "int8") and scales in ("tensor", "channel"):
        scheme = "fp8_w8a8" if kind == "float8" else "int8_w8a8"
        return Quantization(scheme, scales, static_inputs=not inputs.get("dynamic"))
    raise other_kernel(f"{kind} weights with {input_kind if inputs else '16-bit'} activations")


def _names_experts(patterns: Sequence[str], layers: int) -> bool:
    """Whether a list of module names covers the routed experts of the middle layers, which stand for all."""
    middle = range(layers // 2, layers // 2 + 3)  # a hybrid model has experts in every second or third
    modules = [
        f"{model}.layers.{layer}.{block}.experts.0.{projection}"
        for model in ("model", "language_model.model", "model.language_model", "backbone")
        for layer in middle
        for block in ("mlp", "block_sparse_moe", "feed_forward", "mixer", "moe")
        for projection in ("down_proj", "w2")
    ]
    literal = re.compile(rf"(^|\*\.?|^\w+\.|layers\.({'|'.join(map(str, middle))}|\*)\.(\w+\.)?)experts\b")
    return any(
        any(re.match(pattern[3:], name) for name in modules)
        if pattern.startswith("re:")
        else literal.search(pattern)
        for pattern in patterns
    )
