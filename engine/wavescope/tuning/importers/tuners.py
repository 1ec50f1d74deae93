"""JSON from other tuners: Kernel Tuner's cache, T4, and Triton's autotune cache."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from wavescope.errors import LimitError
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers.guessing import guess_mapping, guess_note
from wavescope.tuning.importers.plain import shape_keys
from wavescope.tuning.importers.sources import TRITON_SUFFIX
from wavescope.tuning.importers.timings import (
    Importer,
    Source,
    Timings,
    config_name,
    has_fields,
    mark_wrong,
    relative_spread,
    timing_rows,
)
from wavescope.tuning.shapes.labels import dtype_name
from wavescope.tuning.shapes.mapping import KernelMapping, checked_size, key

_T4_UNITS = {"ns": 1e-3, "nano": 1e-3, "us": 1.0, "micro": 1.0, "ms": 1e3, "mil": 1e3, "s": 1e6}


def parse_json(text: str, name: str) -> Any:
    # Kernel Tuner closes its cache only when it ends, so an interrupted one lacks two braces.
    repairs = [text, text.rstrip().rstrip(",") + "}}", text[: text.rstrip().rfind("\n")].rstrip(",\r") + "}}"]
    errors = []
    for candidate in repairs if '"tune_params_keys"' in text else repairs[:1]:
        try:
            return json.loads(candidate)
        except RecursionError as error:
            raise LimitError(f"{name} is nested more deeply than any timing file.") from error
        except ValueError as error:
            errors.append(error)
    raise TuningError(f"{name} is not whole JSON: {errors[0]}.")


def _number(value: Any) -> float:
    return float(value) if isinstance(value, int | float) else np.nan


def _text(value: Any) -> str:
    return str(value).encode(errors="replace").decode()  # JSON can spell half a character


def _thread_block_mapping(name: str, dims: Sequence[str], knobs: Sequence[str]) -> KernelMapping:
    """Kernel Tuner's convention: a block covers block_size_x * tile_size_x of the problem's x."""
    factors = []
    for dim in dims:
        tile = " * ".join(knob for knob in (f"block_size_{dim}", f"tile_size_{dim}") if knob in knobs)
        factors.append(f"cdiv({dim}, {tile})" if tile else dim)
    return KernelMapping(name, tuple(dims), " * ".join(factors), "1", " * ".join(dims))


def _kernel_tuner(document: dict[str, Any], source: Source) -> Timings:
    size = document.get("problem_size", 1)
    sizes = size if isinstance(size, list) else [size]
    shape = {
        dim: checked_size(dim, v) if isinstance(v, int) else 1 for dim, v in zip("xyz", sizes, strict=False)
    }
    knobs, entries = document["tune_params_keys"], list(document["cache"].values())
    rows = timing_rows(
        [key(shape)] * len(entries),
        [key({knob: entry[knob] for knob in knobs}) for entry in entries],
        np.array([np.nan if "__error__" in e else _number(e.get("time")) * 1e3 for e in entries]),
        np.array([relative_spread(entry.get("times") or ()) for entry in entries]),
        np.array([str(entry.get("__error__", entry.get("time"))) for entry in entries], dtype=object),
    )
    mapping = _thread_block_mapping(_text(document.get("kernel_name", "kernel")), list(shape) or ["x"], knobs)
    return Timings(mapping, rows, _text(document.get("device_name", "")), grid_note=guess_note(mapping.grid))


def _t4(document: dict[str, Any], source: Source) -> Timings:
    unit = str(document.get("metadata", {}).get("timeunit", "ms")).lower()
    scale = next((size for start, size in _T4_UNITS.items() if unit.startswith(start)), None)
    if scale is None:
        raise TuningError(f"The T4 file's time unit is {unit!r}, which is not ns, us, ms or s.")
    results = document["results"]
    runs = [result.get("times", {}).get("runtimes") or () for result in results]
    verdicts = np.array([str(result.get("invalidity", "correct")) for result in results], dtype=object)
    ran = np.isin(verdicts, ("correct", "correctness"))
    latency_us = np.where(ran, [_t4_time(*pair) * scale for pair in zip(results, runs, strict=True)], np.nan)
    dims = [name for name in "xyz" if name in source.options.shape]
    rows = timing_rows(
        [key({} if dims else {"x": 1})] * len(results),
        [key(dict(result["configuration"])) for result in results],
        latency_us,
        np.array([relative_spread(times) for times in runs]),
        verdicts,
    )
    rows = mark_wrong(rows, verdicts == "correctness", "wrong output")
    knobs = list(results[0]["configuration"]) if results else []
    mapping = _thread_block_mapping("kernel", dims or ["x"], knobs)
    if dims:
        return Timings(mapping, rows, grid_note=guess_note(mapping.grid))
    return Timings(mapping, rows, notes=["T4 does not record the problem's size. --shape x=4096 sets it."])


def _t4_time(result: dict[str, Any], runs: Sequence[float]) -> float:
    stated = [m.get("value") for m in result.get("measurements", ()) if m.get("name") == "time"]
    return _number(stated[0]) if stated else sum(runs) / len(runs) if runs else np.nan


def _triton(document: dict[str, Any], source: Source) -> Timings:
    entries = document["configs_timings"]
    configs = [_triton_config(config) for config, _ in entries]
    times = np.array(
        [t[:3] if isinstance(t, list) and len(t) > 2 else [np.ravel(t)[0]] * 3 for _, t in entries]
    )
    median, low, high = times.astype(float).reshape(-1, 3).T
    shape, dims, notes = _triton_shape(document["key"], configs, source)
    with np.errstate(all="ignore"):
        spread = np.where(high > low, (high - low) / median, np.nan)
        latency_us = median * 1e3
    rows = timing_rows(
        [key(shape)] * len(configs), list(map(key, configs)), latency_us, spread, "did not run"
    )
    mapping, note = guess_mapping(source.name.removesuffix(TRITON_SUFFIX), dims, rows["config"])
    return Timings(mapping, rows, notes=notes, grid_note=note)


def _triton_config(saved: dict[str, Any]) -> dict[str, Any]:
    launch = {name: value for name, value in saved.items() if isinstance(value, int)}
    if launch.get("num_ctas") == 1:
        del launch["num_ctas"]
    return {config_name(name): value for name, value in {**saved["kwargs"], **launch}.items()}


def _triton_shape(
    values: list[Any], configs: list[dict[str, Any]], source: Source
) -> tuple[dict[str, Any], list[str], list[str]]:
    """The key is the values of the `key=[...]` arguments, which are not named, then each tensor's dtype."""
    dtypes = [dtype_name(v) for v in values if isinstance(v, str) and v.startswith("torch.")]
    arguments = [v for v in values if not (isinstance(v, str) and v.startswith("torch."))]
    names = shape_keys(source.options)
    notes = []
    if names and len(names) != len(arguments):
        raise TuningError(
            f"--keys names {len(names)} arguments, and the key in {source.name} has {len(arguments)}."
        )
    if not names:
        matmul = len(arguments) == 3 and configs and {"block_m", "block_n", "block_k"} <= configs[0].keys()
        names = ["m", "n", "k"] if matmul else [f"key{i}" for i in range(len(arguments))]
        notes.append(
            f"Triton's cache does not name its key, so it is read as {','.join(names)}. --keys names it."
        )
    shape = {n: v if isinstance(v, int | str) else str(v) for n, v in zip(names, arguments, strict=True)}
    dims = [n for n, v in shape.items() if type(v) is int and v > 0 and n not in ("head_dim", "causal")]
    shape = {
        n: checked_size(n, v) if n in dims else int(v) if isinstance(v, bool) else v for n, v in shape.items()
    }
    return shape | ({"dtype": dtypes[0]} if dtypes else {}), dims, notes


KERNEL_TUNER = Importer("json", has_fields("cache", "tune_params_keys"), _kernel_tuner)
T4 = Importer("json", has_fields("results"), _t4)
TRITON = Importer("json", has_fields("configs_timings"), _triton)
