"""The fused-MoE config files that vLLM and SGLang load: a config for each token count, and no timings."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers.timings import Importer, Source, Timings, config_name, timing_rows
from wavescope.tuning.shapes.mapping import GROUPED_GEMM, Config, checked_size, key

_TILE = ("block_m", "block_n", "block_k")
_OPTIONAL = ("group_m", "split_k", "num_warps", "num_stages")
# Browsers and file managers number a second copy.
_ENDING = re.compile(r"(_down)?(?: ?\(\d+\)|(?: -)? copy(?: \d+)?)?(?:\.json|\.txt)*$", re.IGNORECASE)
_FACT = re.compile(
    r"(?:^|[,_ -])(E|N|device_name|dtype|block_shape|per_channel_quant|backend)=(\[.*?\]|[^,]*)"
)
_SIXTEEN_BITS = ("", "bf16", "fp16", "bfloat16", "float16")


@dataclass(slots=True)
class MoeFile:
    name: str
    device: str
    experts: int | None
    intermediate: int | None
    """One expert's width on one GPU."""
    weights: dict[str, Any]
    """What the name states of `scheme`, `block_shape`, `per_channel_quant` and `backend`."""
    notes: list[str]
    up: dict[int, Config] = field(default_factory=dict)
    """By token count. These run the down projection too, unless `down` has a config for it."""
    down: dict[int, Config | None] = field(default_factory=dict)


def read_moe_file(document: Any, name: str) -> MoeFile:
    if not isinstance(document, dict):
        raise TuningError(f"{name} is not a vLLM or SGLang MoE config file.")
    entries = {tokens: entry for tokens, entry in document.items() if tokens != "triton_version"}
    if bad := [t for t, entry in entries.items() if not (t.isdecimal() and isinstance(entry, dict))]:
        raise TuningError(
            f"{name}: a vLLM or SGLang file maps token counts to configs, and {bad[0][:60]!r} does not."
        )
    ending = _ENDING.search(name)
    assert ending
    by_vllm = "triton_version" in document or any("SPLIT_K" in entry for entry in entries.values())
    file = _described(name, dict(_FACT.findall(name[: ending.start()])), by_vllm)
    for text, entry in entries.items():
        tokens = checked_size("A token count", float(text))
        if ending[1]:
            file.down[tokens] = None if entry.keys() <= {"USE_TMA"} else _config(entry, file, text)
        elif entry.keys() == {"fc1", "fc2"}:  # vLLM's NVFP4 emulation
            file.up[tokens], file.down[tokens] = (_config(entry[gemm], file, text) for gemm in ("fc1", "fc2"))
        elif "tile_n2" in entry:  # FlyDSL's second GEMM shares the first's tile_m
            file.up[tokens] = first = _config({n: v for n, v in entry.items() if n[-1:] != "2"}, file, text)
            file.down[tokens] = _config(
                {**first, **{n[:-1]: v for n, v in entry.items() if n[-1:] == "2"}}, file, text
            )
        else:
            file.up[tokens] = _config(entry, file, text)
    return file


def _described(name: str, facts: dict[str, str], by_vllm: bool) -> MoeFile:
    experts, width = (
        checked_size(f"{size} in {name}", float(facts[size])) if facts.get(size, "").isdecimal() else None
        for size in "EN"
    )
    weights = {
        "scheme": "" if facts.get("dtype") in _SIXTEEN_BITS else facts.get("dtype"),
        "block_shape": "x".join(re.findall(r"\d+", facts.get("block_shape", ""))),
        "per_channel_quant": int(facts.get("per_channel_quant") == "True"),
        "backend": facts.get("backend"),
    }
    notes = []
    if not (experts and width):
        notes.append(f"The name of {name} gives no E and N, so its layer's sizes are not known.")
    elif weights["scheme"] == "int4_w4a16" and not (by_vllm or weights["backend"]):
        # The two servers name an int4 layer's file alike, but SGLang counts bytes of two weights each.
        width *= 2
        notes.append(
            f"{name} has no SPLIT_K, so it is read as SGLang's, whose N is half of the intermediate size "
            f'{width:,}. If it is for vLLM, add the "SPLIT_K": 1 that vLLM needs to each entry.'
        )
    device = facts.get("device_name", "").replace("_", " ")
    return MoeFile(name, device, experts, width, {n: v for n, v in weights.items() if v}, notes)


def _config(entry: Any, file: MoeFile, tokens: str) -> Config:
    given = {config_name(name): value for name, value in entry.items()} if isinstance(entry, dict) else {}
    config = {name: value for name, value in given.items() if isinstance(value, int)}
    if str(file.weights.get("scheme")).endswith("a16") and not given.keys() & {"block_n", "block_k"}:
        # vLLM's defaults for grouped weights, which `tune-moe` may keep, leave these to its launcher.
        config |= {"block_n": 32, "block_k": 64} if tokens == "1" else {"block_n": 64, "block_k": 32}
    if bad := [name for name in (*_TILE, *(n for n in _OPTIONAL if n in given)) if name not in config]:
        spelt = f"BLOCK_SIZE_{bad[0][-1].upper()}" if bad[0] in _TILE else bad[0]
        raise TuningError(f"{file.name}: the entry for {tokens} tokens needs a plain integer for {spelt}.")
    # An entry is passed to the launch as it is, so Triton's defaults fill its gaps.
    launch = {"num_warps": 4, "num_stages": 2 if re.search("AMD|Radeon", file.device) else 3}
    tile = {name: checked_size(name, config[name]) for name in _TILE}
    return ({} if "backend" in file.weights else launch) | config | tile


def _read(document: dict[str, Any], source: Source) -> Timings:
    file = read_moe_file(document, source.name)
    layer = file.weights | ({"experts": file.experts} if file.experts else {})
    up, down = layer, layer | {"projection": "down"}
    if file.intermediate:  # the first GEMM makes the gate and the up projection at once
        up, down = up | {"n": 2 * file.intermediate}, down | {"k": file.intermediate}
    rows = [
        (file.name, key({"m": tokens, **shape}), key(config))
        for shape, configs in ((up, file.up), (down, file.down))
        for tokens, config in configs.items()
        if config
    ]
    if plain := ", ".join(str(tokens) for tokens, config in file.down.items() if not config):
        file.notes.append(
            f"{file.name} leaves {plain} tokens to the main file's config, so they are not listed."
        )
    baselines = pd.DataFrame(rows, columns=["name", "shape", "config"])
    return Timings(GROUPED_GEMM, timing_rows([], [], np.empty(0)), file.device, 0, file.notes, baselines)


MOE_FILE = Importer("json", lambda keys, _: any(map(str.isdecimal, keys)), _read)
