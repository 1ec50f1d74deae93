"""What a tuned file gains, and what vLLM needs in order to use it."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import Any

from wavescope.tuning.moe.entries import as_entry
from wavescope.tuning.moe.layer import Layer, Serving
from wavescope.tuning.moe.search import Baselines, Choice

OTHER_BACKENDS = (
    "vLLM reads this file only when it runs its Triton kernel. Left to itself it often prefers another: "
    "FlashInfer for 16-bit weights on Hopper and later; FlashInfer, DeepGEMM or CUTLASS for fp8; Marlin for "
    "int4. Serve with --moe-backend triton, and compare with serving without it."
)


def file_entries(choices: Sequence[Choice], baselines: Baselines) -> dict[str, dict[str, Any]]:
    """A file replaces vLLM's choice everywhere, so a token count that was not timed keeps that choice."""
    configs = {m: theirs["current"] for m, theirs in baselines.items()} | {
        c.tokens: c.config for c in choices
    }
    return {str(m): as_entry(configs[m]) for m in sorted(configs)}


def result_rows(choices: Sequence[Choice], on_gpu: bool) -> list[dict[str, Any]]:
    """The interpreter's latencies are left out: they say nothing of a GPU."""
    rows = []
    for choice in choices:
        latencies = {"latency": choice.latency_us, **choice.baselines_us} if on_gpu else {}
        row = {"tokens": choice.tokens, "config": dict(choice.config), "origin": choice.origin}
        row |= {f"{name}_us": latencies.get(name) for name in ("latency", "current", "default", "shipped")}
        current_us = latencies.get("current")
        rows.append(row | {"speed_up": current_us / choice.latency_us if current_us else None})
    return rows


def mean_speed_up(rows: Sequence[Mapping[str, Any]]) -> float | None:
    gains = [row["speed_up"] for row in rows if row["speed_up"]]
    return geometric_mean(gains) if gains else None


def serve_options(layer: Layer, serving: Serving) -> list[str]:
    """The options of `vllm serve` under which it runs this layer in the Triton kernel."""
    options = ["--moe-backend", "triton", "--tensor-parallel-size", str(serving.tp)]
    options += ["--enable-expert-parallel"] * serving.expert_parallel
    options += ["--dtype", layer.dtype] if serving.dtype else []
    return options + (["--quantization", name] if (name := layer.quantization.serve_as) else [])
