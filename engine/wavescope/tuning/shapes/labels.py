"""Shapes, configs and times in few characters, and typed values read back."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pandas as pd

from wavescope.tuning.errors import TuningError
from wavescope.tuning.shapes.mapping import COUNTS, VENDOR, Config, refuse_oversize

TILE = ("block_m", "block_n", "block_k")
_SHORT = {"num_warps": "w", "num_stages": "s", "group_m": "g"}
_DTYPES = {"fp16": "float16", "f16": "float16", "half": "float16", "bf16": "bfloat16"}
_DTYPES |= {"fp32": "float32", "f32": "float32", "float": "float32", "fp64": "float64", "f64": "float64"}
_FLAGS = {"true": 1, "false": 0, "yes": 1, "no": 0}
_WHOLE = re.compile(r"-?\d{1,18}(?:\.0+)?|[1-9]\d{0,2}(?:[,_]\d{3}){1,5}", re.ASCII)
_PAIR = re.compile(r"""(?<![\w.])["']?(\w+)["']?\s*[=:]\s*["']?([\w.-]+)["']?""")
_SCIENTIFIC = re.compile(r"\d{1,18}(?:\.\d+)?[eE]\+?\d{1,2}", re.ASCII)


def describe(values: Mapping[str, Any], first: Sequence[str] = ()) -> str:
    """`first` puts a stored shape, whose keys are sorted, back in its kernel's order."""
    ordered = {name: values[name] for name in first if name in values} | dict(values)
    return " ".join(f"{name}={_text(value)}" for name, value in ordered.items())


def _text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def config_label(config: Config) -> str:
    """`128×64×32 w4 s3` is block_m × block_n × block_k, with 4 warps and 3 stages."""
    if VENDOR in config:
        return " ".join(filter(None, [f"vendor {config[VENDOR]}", describe(_without(config, VENDOR))]))
    config = _without(config, "block_sizes")  # Helion's list, which is also there entry by entry
    tile = "×".join(str(config[name]) for name in TILE if name in config)
    short = [f"{letter}{config[name]}" for name, letter in _SHORT.items() if name in config]
    rest = sorted(_without(config, *TILE, *_SHORT).items(), key=lambda item: item[0] == "kernel")
    return " ".join(filter(None, [tile, *short, describe(dict(rest))])) or "default"


def label_fields(text: str, tile: Sequence[str] = TILE) -> dict[str, str] | None:
    """The keys of a label, or of NAME=VALUE pairs, with their values as text. None if it is neither."""
    if (words := text.split()) and words[0].lower() == VENDOR:
        return {VENDOR: " ".join(words[1:]) or VENDOR}
    fields = _PAIR.findall(text)
    rest = re.sub(r"(?<=\d)\s*[x×*]\s*(?=\d)", "×", _PAIR.sub(" ", text).lower().replace("triton.config", ""))
    letters = {letter: name for name, letter in _SHORT.items()}
    for word in re.findall(r"[^\s,;(){}]+", rest):
        if word[0] in letters and word[1:].isdecimal():
            fields.append((letters[word[0]], word[1:]))
        elif all(map(str.isdecimal, sizes := word.split("×"))) and len(sizes) <= len(tile):
            fields += zip(tile, sizes, strict=False)
        else:
            return None
    return dict(fields) if len(dict(fields)) == len(fields) else None


def spelled_out(config: Config) -> str:
    """What the short parts of a label stand for, or "" if it has none."""
    if VENDOR in config:
        return ""
    sizes = [f"{name} {config[name]}" for name in TILE if name in config]
    counts = {"num_warps": "{} warps", "num_stages": "{} pipeline stages", "group_m": "group_m {}"}
    return ", ".join(
        [*sizes, *(text.format(config[name]) for name, text in counts.items() if name in config)]
    )


@lru_cache(maxsize=4096)
def stored_label(text: str, label: Callable[[Mapping[str, Any]], str] = config_label) -> str:
    """The label of a config, or with `describe` of a shape, as a table stores it."""
    return label(json.loads(text))


def _without(config: Config, *names: str) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name not in names}


def columns_of(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Shapes or configs with a column for each key. Whole numbers stay whole beside an empty cell."""
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        whole = all(value is None or (type(value) is int and abs(value) < 2**63) for value in values)
        texts = (None if value is None else _text(value) for value in values)
        columns[name] = pd.array(values, dtype="Int64") if whole else pd.array(list(texts), dtype="str")
    return pd.DataFrame(columns, index=range(len(rows)))


def duration(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= size:
            return f"{microseconds / size:,.2f} {unit}"
    return f"{microseconds:.1f} µs"


def dtype_name(text: str) -> str:
    name = text.strip().lower().removeprefix("torch.")
    return _DTYPES.get(name, name)


def read_value(name: str, text: str) -> Any:
    """A shape's or config's value as someone typed it."""
    text = text.strip()
    if name == COUNTS:
        parts = re.split(r"[\s,;]+", text.strip("[]() "))
        for part in parts:
            refuse_oversize("A count", part)
        if not all(part.isascii() and part.isdigit() and len(part) < 19 for part in parts):
            raise TuningError(
                f"counts must list each expert's rows, such as counts=40,0,7,81, not {text[:60]!r}."
            )
        return tuple(map(int, parts))
    if _WHOLE.fullmatch(text):
        return int(re.sub(r"[,_]|\.0+$", "", text))
    if "dtype" in name:
        return dtype_name(text)
    return _FLAGS.get(text.lower(), text.lower() if name == "layout" else text)


def read_shape(pairs: Mapping[str, str], dims: tuple[str, ...]) -> dict[str, Any]:
    """A shape from `NAME=VALUE` pairs. A dim may be named in any letter case."""
    spelling = {dim.lower(): dim for dim in dims}
    names = {name: name if name in dims else spelling.get(name.lower(), name) for name in pairs}
    shape = {names[name]: read_value(names[name], text) for name, text in pairs.items()}
    return shape | {dim: float(shape[dim]) for dim in dims if _SCIENTIFIC.fullmatch(str(shape.get(dim)))}
