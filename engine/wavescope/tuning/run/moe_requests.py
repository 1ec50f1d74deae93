"""The request for a run that tunes vLLM's fused-MoE kernel. Importing this is cheap."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from wavescope.environment import version_of
from wavescope.errors import LimitError
from wavescope.files.tables import read_text
from wavescope.store.runs import RunRequest
from wavescope.tuning.errors import TuningError
from wavescope.tuning.live.effort import effort_named
from wavescope.tuning.moe.entries import TOKEN_COUNTS
from wavescope.tuning.moe.layer import Layer, Serving, read_layer
from wavescope.tuning.run.live_requests import DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S
from wavescope.tuning.shapes.space import Space

TASK = "tune-moe"
CONFIG = "config.json"
MAX_CONFIG_BYTES = 50_000_000
MAX_TOKEN_COUNTS = 100
MAX_TOKENS = {"cuda": 131_072, "interpreter": 256}
MAX_INTERPRETED_WEIGHTS = 2_000_000
_INTERPRETED_COUNTS = (1, 4, 16)
_SIDE_FILES = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")


def moe_request(
    config: Path,
    serving: Serving,
    *,
    tokens: str | None = None,
    device: str = "cuda",
    effort: str = "quick",
    timeout_s: float = DEFAULT_TIMEOUT_S,
    ray: str | None = None,
    seed: int = 0,
    name: str | None = None,
) -> RunRequest:
    """`config` is a model's config.json, or its folder. `tokens` looks like "1,8,64"."""
    path = _config_file(config.expanduser())
    device, effort = device.strip().lower().replace("auto", "cuda"), effort.strip().lower()
    params: dict[str, Any] = {"serving": asdict(serving), "tokens": _token_counts(tokens, device)}
    params |= {"device": device, "effort": effort, "timeout_s": timeout_s, "ray": ray}
    layer = checked_layer(path, params, str(config))
    beside = [side for side in _SIDE_FILES if path.with_name(side).is_file()]
    if beside and not serving.quantization and "quantization_config" not in read_text(path):
        raise TuningError(
            f"{beside[0]} says that this model is quantised, and {path.name} does not say how. "
            "Name the form with --quantization."
        )
    if not ray and not version_of("vllm"):
        raise TuningError(
            f"This tunes vLLM's own kernel, for {layer.describe()}, and vLLM is not installed here. "
            "Install Wavescope in the environment that serves the model."
        )
    options = asdict(serving) | {
        "tokens": tokens,
        "device": device,
        "effort": effort,
        "ray": ray,
        "seed": seed,
    }
    options["timeout"] = None if timeout_s == DEFAULT_TIMEOUT_S else f"{timeout_s:g}"
    command = [TASK, str(config), *_flags(options)]
    model = path.absolute().parent.name if path.name == CONFIG else path.stem
    title = name or f"vLLM MoE of {model}, {'EP' if serving.expert_parallel else 'TP'} {serving.tp}"
    return RunRequest("tuning", TASK, title, params, seed, {CONFIG: path}, command)


def checked_layer(path: Path, params: Mapping[str, Any], source: str = CONFIG) -> Layer:
    """The layer that a run times, or a refusal. Parameters may come from a bundle, so the job asks again."""
    device, tokens = params["device"], params["tokens"]
    effort_named(params["effort"])
    if device not in MAX_TOKENS:
        raise TuningError(f"The device is cuda or interpreter, not {device!r}: vLLM's kernel is for GPUs.")
    if not 0 < params["timeout_s"] <= MAX_TIMEOUT_S:
        raise TuningError(f"--timeout runs from above 0 to {MAX_TIMEOUT_S:,} seconds.")
    if len(tokens) > MAX_TOKEN_COUNTS or max(tokens) > MAX_TOKENS[device]:
        raise LimitError(f"Here --tokens takes {MAX_TOKEN_COUNTS} counts of up to {MAX_TOKENS[device]:,}.")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise LimitError(f"{source} is larger than the limit on a config.json, {MAX_CONFIG_BYTES:,} bytes.")
    layer = read_layer(read_text(path, source), source, Serving(**params["serving"]))
    if device == "cuda":
        return layer
    if layer.weight_count > MAX_INTERPRETED_WEIGHTS:
        raise LimitError(
            f"The layer has {layer.weight_count:,} weights, and the interpreter takes "
            f"{MAX_INTERPRETED_WEIGHTS:,}. It is for trying the command on a tiny config.json."
        )
    return replace(layer, dtype="float16")  # the interpreter cannot multiply in bfloat16


def _config_file(config: Path) -> Path:
    path = config / CONFIG if config.is_dir() else config
    if not path.is_file():
        raise TuningError(
            f"There is no file {path}. Give a model's config.json or its folder; "
            "`hf download MODEL config.json` fetches one, and prints where it is."
        )
    return path


def _token_counts(text: str | None, device: str) -> Sequence[int]:
    if text is None:
        return list(_INTERPRETED_COUNTS if device == "interpreter" else TOKEN_COUNTS)
    counts = Space({"tokens": 1}).with_settings({"tokens": text}).sizes["tokens"]
    if isinstance(counts, tuple):
        return sorted({*counts, *(count for count in TOKEN_COUNTS if counts[0] <= count <= counts[1])})
    return counts if isinstance(counts, list) else [counts]


def _flags(options: Mapping[str, Any]) -> list[str]:
    pairs = ([f"--{name.replace('_', '-')}", value] for name, value in options.items() if value)
    return [str(word) for pair in pairs for word in pair if word is not True]
