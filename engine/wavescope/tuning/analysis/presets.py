"""The shapes that a public LLM gives a kernel in one forward pass."""

import tomllib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from wavescope.resources import DATA
from wavescope.tuning.analysis.workload import Call
from wavescope.tuning.errors import TuningError
from wavescope.tuning.model.model import Model
from wavescope.tuning.shapes.labels import read_value
from wavescope.tuning.shapes.mapping import ATTENTION, GEMM, GROUPED_GEMM, KernelMapping, checked_size

DEFAULT_TOKENS = (16, 256, 2048)  # a decode step, a large batch of them, and a prefill
MAX_TOKEN_COUNTS = 64
_DECODER = {"layout": "nt", "causal": 1}


@cache
def _models() -> dict[str, dict[str, int]]:
    return tomllib.loads((DATA / "llm_layers.toml").read_text("utf-8"))


def preset_names(mapping: KernelMapping) -> list[str]:
    return [name for name, sizes in _models().items() if any(_layers(mapping, sizes, 1))]


def read_tokens(text: str) -> list[int]:
    """Token counts as someone typed them, or the usual ones."""
    words = text.replace(",", " ").split()[:MAX_TOKEN_COUNTS]
    return [checked_size("A token count", read_value("m", word)) for word in words] or list(DEFAULT_TOKENS)


def preset(name: str, model: Model, tokens: Sequence[int] = DEFAULT_TOKENS) -> list[Call]:
    """One forward pass at each token count; a shape's weight is how many layers run it."""
    mapping = model.mapping
    specialization = {key: value for key, value in _DECODER.items() if key in model.specialization_keys}
    if name.lower() not in (names := preset_names(mapping)):
        raise TuningError(
            f"No preset {name!r} runs {mapping.name}. Presets that do: {', '.join(names) or 'none'}."
        )
    return [
        Call(shape | specialization, weight, f"{layer}, {count:,} tokens")
        for count in tokens
        for layer, shape, weight in _layers(mapping, _models()[name.lower()], checked_size("tokens", count))
    ]


def _layers(
    mapping: KernelMapping, sizes: dict[str, int], tokens: int
) -> Iterator[tuple[str, dict[str, Any], int]]:
    layers, hidden, inner = sizes["layers"], sizes["hidden"], sizes["intermediate"]
    queries, keys = (sizes[name] * sizes["head_dim"] for name in ("heads", "kv_heads"))
    if mapping.dims == GEMM.dims:
        yield "qkv", {"m": tokens, "n": queries + 2 * keys, "k": hidden}, layers
        yield "attention out", {"m": tokens, "n": hidden, "k": queries}, layers
        if "experts" not in sizes:
            yield "gate and up", {"m": tokens, "n": 2 * inner, "k": hidden}, layers
            yield "down", {"m": tokens, "n": hidden, "k": inner}, layers
        yield "logits", {"m": tokens, "n": sizes["vocabulary"], "k": hidden}, 1
    elif mapping.dims == GROUPED_GEMM.dims and "experts" in sizes:
        routed = {"m": tokens, "experts": sizes["experts"], "topk": sizes["topk"]}
        yield "gate and up", routed | {"n": 2 * inner, "k": hidden}, layers
        yield "down", routed | {"n": hidden, "k": inner}, layers
    elif mapping.dims == ATTENTION.dims:
        heads = {name: sizes[name] for name in ("heads", "kv_heads", "head_dim")}
        yield "prefill attention", {"seq_q": tokens, **heads}, layers
