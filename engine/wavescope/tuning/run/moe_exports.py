"""The `vllm` and `sglang` formats of `wavescope export`, and what the user should know of each file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wavescope.jsontext import to_json
from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope.tuning.errors import TuningError
from wavescope.tuning.exporters import vllm as files
from wavescope.tuning.model.model import Model
from wavescope.tuning.moe.report import OTHER_BACKENDS
from wavescope.tuning.run.exports import read_settings, write_text
from wavescope.tuning.run.moe_requests import TASK
from wavescope.tuning.run.runs import load_model, load_setup

_SIZES = ("experts", "topk", "hidden", "intermediate", "group_size")
_SWITCHES = ("per_channel_quant", "down")
_TUNE_MOE = "`wavescope tune-moe CONFIG.json` times vLLM's own kernel."


@dataclass(frozen=True, slots=True)
class _Asked:
    model: Model
    layer: Mapping[str, Any]
    device: str
    block_shape: list[int]
    per_channel: bool
    down: bool


def vllm(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    if run.task != TASK:
        _predicted("vllm", store, run, path, options)
        return
    read_settings(options, others=["device"])
    if "entries" not in run.summary:
        raise TuningError(f"Run {run.id} has no file to write yet. It is {run.status}.")
    name = tuned_file_name(run, options.get("device"))
    write_text(path / name if path.is_dir() else path, to_json(run.summary["entries"], indent=4) + "\n")


def sglang(store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    if run.task == TASK:
        raise TuningError(f"Run {run.id} timed vLLM's kernel, and SGLang has another. Use --format vllm.")
    _predicted("sglang", store, run, path, options)


def tuned_file_name(run: Run, device: str | None = None) -> str:
    """The name that vLLM gave a `tune-moe` run's file, or that name for another GPU."""
    parts = re.fullmatch(
        r"(E=\d+,N=\d+,device_name=)([^,/\\]*)([\w=,\[\]]*\.json)", str(run.summary["file_name"])
    )
    if not parts:  # a bundle may hold any text
        raise TuningError(f"Run {run.id} holds a damaged file name.")
    return parts[1] + (files.device_in_name("vllm", device) if device else parts[2]) + parts[3]


def export_notes(store: Store, run: Run, format: str, options: Mapping[str, str]) -> list[str]:
    """What an export that has succeeded does not vouch for."""
    if format not in ("vllm", "sglang"):
        return []
    if run.task == TASK:
        return [OTHER_BACKENDS]
    asked = _asked("vllm" if format == "vllm" else "sglang", store, run, options)
    scheme, timed = files.scheme_of(asked.layer), {files.scheme_of(s) for s in asked.model.specializations}
    found = [
        "These configs are predicted from this run's timings, and were not timed in the server's kernel."
    ]
    if scheme not in timed:
        found = [
            f"This run has no {scheme or '16-bit'} timings. The file only relabels the picks for "
            f"{' and '.join(sorted(name or '16-bit' for name in timed))} weights, and may be slower than "
            "the server's defaults."
        ]
    found[0] += f" {_TUNE_MOE}"
    if (format, scheme) == ("vllm", "int4_w4a16") and not asked.block_shape:
        found.append("With no group_size=N, vLLM's CUDA kernel for small int4 batches may refuse an entry.")
    return found + [OTHER_BACKENDS] * (format == "vllm")


def _predicted(server: files.Server, store: Store, run: Run, path: Path, options: Mapping[str, str]) -> None:
    """Into a folder, under the name that the loader looks for. It admits no stamp, so the name is that."""
    asked = _asked(server, store, run, options)
    configs = files.moe_configs(asked.model, asked.layer, asked.block_shape, server, asked.down)
    if path.is_dir():
        path /= files.file_name(
            server, asked.layer, asked.device, asked.block_shape, asked.per_channel, asked.down
        )
    write_text(path, to_json(configs, indent=4) + "\n")


def _asked(server: files.Server, store: Store, run: Run, options: Mapping[str, str]) -> _Asked:
    model = load_model(store, run.id)
    specialization = {"dtype", "dtype_b", *(name for v in model.specializations for name in v)}
    settings = read_settings(options, _SIZES, {"device", "block_shape", *_SWITCHES, *specialization})
    device = str(settings.pop("device", load_setup(store, run.id).device))
    per_channel, down = (_switch(name, settings.pop(name, 0)) for name in _SWITCHES)
    settings.pop("block_shape", None)
    block_shape = files.read_block_shape(options.get("block_shape"))
    if "group_size" in settings:
        if block_shape:
            raise TuningError("Give group_size or block_shape, not both.")
        block_shape = [0, settings["group_size"]]
        if "group_size" not in specialization:
            del settings["group_size"]
    layer = files.moe_layer(model, settings)
    if block_shape and not block_shape[0] and files.scheme_of(layer) not in files.GROUPED:
        raise TuningError("A group size is for integer weights with 16-bit inputs. Add dtype_b=int4 or int8.")
    if down and server == "vllm":
        raise TuningError(
            "down=yes is for SGLang. vLLM uses a _down.json only to turn on a TMA path, "
            "which this run did not time."
        )
    return _Asked(model, layer, device, block_shape, per_channel, down)


def _switch(name: str, value: Any) -> bool:
    if value not in (0, 1):
        raise TuningError(f"{name} is yes or no, not {value!r}.")
    return bool(value)
