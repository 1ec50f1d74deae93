"""A plain table: shape columns, config columns and a latency."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from wavescope.files.tables import Table, TableError, column_name
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers.guessing import built_in_mapping, checked_for_tiles, guess_mapping
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.importers.timings import (
    Importer,
    Source,
    Timings,
    config_name,
    keyed,
    mark_wrong,
    timing_rows,
    unused_note,
    whole_columns,
)
from wavescope.tuning.shapes.labels import TILE, columns_of, label_fields, read_value
from wavescope.tuning.shapes.mapping import COUNTS, VENDOR, KernelMapping, checked_size, key

_SPELLINGS = {
    "m": ("tokens", "num_tokens"),
    "batch": ("b", "batch_size", "batch_count"),
    "experts": ("e", "expert", "num_experts"),
    "topk": ("top_k",),
    "heads": ("h", "num_heads", "n_heads", "q_heads"),
    "kv_heads": ("num_kv_heads", "n_kv_heads"),
    "seq_q": ("sq", "seq", "seq_len", "seqlen", "seqlen_q", "q_len", "n_ctx"),
    "seq_kv": ("skv", "seq_k", "seqlen_k", "seqlen_kv", "kv_len"),
    "head_dim": ("d", "headdim", "head_size"),
    "causal": ("is_causal",),
    "device": ("gpu", "device_name", "gpu_name"),
}
_SHAPE_NAMES = {other: name for name, others in _SPELLINGS.items() for other in others}
_TYPES = ("dtype", "dtype_b", "weight_type")
_SPECIALIZATION = (*_TYPES, "layout", "head_dim", "causal", "stage", "activation", "score")
_KNOB = re.compile(
    r"(block|tile|num|group|cluster|warps)_\w+|split_k|waves_per_eu|kpack|matrix_instr\w+|maxnreg"
)
LIBRARY = (VENDOR, "provider", "library", "backend", "kernel")
_ABOUT_THE_TIMING = re.compile(
    r"status|reason|error|crashed|device|spread|(.*_)?(id|index|idx|rep|repeats?|run|trial|seed|iter\w*|count"
    r"|samples?|date|time\w*|notes?|comments?|unnamed_\d+|.?flops\w*|gb_?p?s|bandwidth|bw|std\w*|us|ms|ns|s)"
)
_OUTCOME = ("status", "reason", "error", "crashed", "device", "spread")
_LATENCY = re.compile(r"(?:(latency|median|time|timing|runtime|duration|mean|avg)\w*?_)?(us|ms|ns|s)")
_UNITS = {"us": ("usec", "microseconds"), "ms": ("msec", "milliseconds"), "s": ("sec", "seconds")}
_UNIT_WORDS = {word: unit for unit, words in _UNITS.items() for word in words}
_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
_MAX_KNOB_VALUES = 32  # a column with more is a measurement, not a setting


def plain_names(names: Sequence[str], options: ImportOptions) -> list[str]:
    """Column names in our spelling, after the user's own renames."""
    renames = {column_name(old): column_name(new) for old, new in options.column.items()}
    own = shape_keys(options)
    spelt = []
    taken = set(names)
    for name in (renames.get(name, name) for name in names):
        stem, _, unit = name.rpartition("_")
        known = f"{stem}_{_UNIT_WORDS[unit]}" if stem and unit in _UNIT_WORDS else config_name(name)
        known = name if name in own else _SHAPE_NAMES.get(known, known)
        spelt.append(name if known in taken else known)
        taken.add(spelt[-1])
    return spelt


def shape_name(name: str, dims: Collection[str]) -> str:
    """A size's usual other names, such as `seq_len`, become the kernel's own."""
    usual = _SHAPE_NAMES.get(name.lower(), name)
    return usual if usual in dims and name.lower() not in dims else name


def shape_keys(options: ImportOptions) -> list[str]:
    return [column_name(name) for name in (options.keys or "").split(",") if name.strip()]


def _is_plain(names: Sequence[str], options: ImportOptions) -> bool:
    spelt = {*plain_names(names, options), *options.shape}
    own = shape_keys(options)
    return len(names) > 1 and (set(own) <= spelt if own else built_in_mapping(spelt) is not None)


def respelt(table: Table, options: ImportOptions) -> Table:
    """The table under our column names, with a column for each value that the user fixed."""
    names = plain_names(list(table.cells.columns), options)
    if len(set(names)) < len(names):
        raise TableError(f"{table.source}: after renaming, two columns share a name: {', '.join(names)}.")
    cells = table.cells.set_axis(names, axis=1)
    return replace(table, cells=cells.assign(**{k: v for k, v in options.shape.items() if k not in cells}))


def _read(table: Table, source: Source) -> Timings:
    table, reread = _with_labels_read(respelt(table, source.options))
    cells = table.cells
    own = shape_keys(source.options)
    known = None if own else built_in_mapping(list(cells.columns))
    dims = [name for name in known.dims if name in cells] if known else own
    rest = [name for name in cells.columns if name not in dims]
    specialization = [name for name in rest if is_specialization(name) or name in source.options.shape]
    knobs = [name for name in rest if is_knob(name) and name not in specialization]
    latency_us, latency = _latency(table, source.need_latency)
    library = [name for name in LIBRARY if name in cells]
    others = [name for name in rest if name not in (*specialization, *knobs, *library, latency)]
    extra, notes = _other_knobs(table, [*dims, *specialization, *knobs, *library], others)
    if not (knobs or extra or library):
        raise TuningError(
            f"{table.source} has no config columns, such as block_m, block_n, block_k, num_warps."
        )
    rows = timing_rows(
        shape_column(table, known, dims, specialization),
        config_column(table, [*knobs, *extra, *library]),
        latency_us,
        table.numbers("spread") if "spread" in cells else np.nan,
    )
    for name in ("error", "reason"):
        if name in cells:
            stated = (rows["status"] == "failed").to_numpy() & (cells[name] != "").to_numpy()
            rows["reason"] = np.where(stated, cells[name], rows["reason"])
    if "status" in cells:
        rows = _with_status(rows, cells["status"].str.lower().to_numpy())
    if "crashed" in cells:
        rows["crashed"] = cells["crashed"].str.lower().isin(("true", "yes", "1")).to_numpy()
    configs = rows["config"]
    mapping, note = checked_for_tiles(known, configs) if known else guess_mapping("kernel", dims, configs)
    return Timings(mapping, rows, _device(table), notes=[*reread, *notes], grid_note=note)


def _with_labels_read(table: Table) -> tuple[Table, list[str]]:
    """A lone column `config` of labels, as the dashboard's tables have, becomes a column for each key."""
    cells = table.cells
    if "config" not in cells or any(is_knob(name) or name in LIBRARY for name in cells.columns):
        return table, []
    codes, labels = pd.factorize(cells["config"])
    rows = [{config_name(k): v for k, v in (label_fields(label) or {}).items()} for label in labels]
    others = [label for label, row in zip(labels, rows, strict=True) if len(row) < 2 and VENDOR not in row]
    if "" in others or 2 * len(others) >= len(rows):
        return table, []  # names of the user's own, such as "small" or "3"
    rows = [{VENDOR: label} if label in others else row for label, row in zip(labels, rows, strict=True)]
    notes = [
        f"Column config: {label[:60]} names no tile, so it is read as a library call." for label in others
    ]
    keys = pd.DataFrame(rows, dtype="str").fillna("").take(codes).set_axis(cells.index)
    keys = keys.rename(columns=lambda name: name if is_knob(name) or name in LIBRARY else f"config_{name}")
    return replace(table, cells=cells.drop(columns="config").join(keys)), notes[:5]


def as_plain_table(rows: pd.DataFrame, dims: Sequence[str], results: list[str]) -> pd.DataFrame:
    """Rows whose shape and config are JSON, as a table that this importer reads back."""

    def spread_out(column: str, spelt: Callable[[Any], Any]) -> pd.DataFrame:
        codes, texts = pd.factorize(rows[column])
        return columns_of([spelt(json.loads(text)) for text in texts]).take(codes).reset_index(drop=True)

    shapes, configs = spread_out("shape", dict), spread_out("config", _lists_as_json)
    specialization = [name for name in shapes.columns if name not in dims]
    shapes = shapes[[*(dim for dim in dims if dim in shapes), *specialization]]
    shapes = shapes.rename(columns={n: f"variant_{n}" for n in specialization if not is_specialization(n)})
    unusual = [name for name in configs.columns if not (is_knob(config_name(name)) or name in LIBRARY)]
    configs = configs.rename(columns={name: f"config_{name}" for name in unusual})
    return pd.concat([shapes, configs, rows[results].reset_index(drop=True)], axis=1)


def _lists_as_json(config: dict[str, Any]) -> dict[str, Any]:
    """Without its brackets, Helion's [128, 128] would read back as 128,128."""
    return {name: key(value) if isinstance(value, list | dict) else value for name, value in config.items()}


def _knob_value(name: str, text: str) -> Any:
    with suppress(ValueError, RecursionError):
        if text.startswith(("[", "{")):
            return json.loads(key(json.loads(text)).encode())  # encoding refuses half a character
    return read_value(name, text)


def is_specialization(name: str) -> bool:
    return name in (*_SPECIALIZATION, COUNTS) or name.startswith("variant_")


def is_knob(name: str) -> bool:
    return name.startswith("config_") or bool(_KNOB.fullmatch(name) and not _ABOUT_THE_TIMING.fullmatch(name))


def shape_column(
    table: Table, mapping: KernelMapping | None, dims: Sequence[str], specialization: Sequence[str]
) -> Any:
    def shape(row: dict[str, Any]) -> dict[str, Any]:
        values = {
            name.removeprefix("variant_"): read_value(name, row[name]) for name in specialization if row[name]
        }
        sizes = {name: row[name] for name in dims if not np.isnan(row[name])}
        if mapping:
            return mapping.complete(sizes | values)
        return {name: checked_size(name, sizes.get(name)) for name in dims} | values

    return keyed(whole_columns(table, dims, specialization), shape, table.source)


def config_column(table: Table, knobs: Sequence[str]) -> Any:
    tiles = [name for name in knobs if name in TILE]

    def config(row: dict[str, Any]) -> dict[str, Any]:
        values = {name: checked_size(name, row[name]) for name in tiles if not np.isnan(row[name])}
        texts = {name: row[name] for name in knobs if name not in tiles and row[name]}
        named = next((texts[name] for name in LIBRARY if name in texts), None)
        if VENDOR in texts and not values:
            return {VENDOR: texts[VENDOR]}
        if named and not values and (tiles or len(texts) == 1):
            return {VENDOR: named}
        # A named kernel may have no size along some dim.
        if len(values) < len(tiles) and not (values and "kernel" in texts):
            missing = next(name for name in tiles if name not in values)
            raise TuningError(f"{missing} is empty. For a library call, name it in a column called vendor.")
        texts.pop(VENDOR, None)
        return values | {
            name.removeprefix("config_"): _knob_value(name, text) for name, text in texts.items()
        }

    return keyed(whole_columns(table, tiles, [k for k in knobs if k not in tiles]), config, table.source)


def has_latency(table: Table) -> bool:
    return any(_LATENCY.fullmatch(name) for name in table.cells.columns)


def _latency(table: Table, needed: bool) -> tuple[Any, str]:
    found = [match for name in table.cells.columns if (match := _LATENCY.fullmatch(name)) and name != "s"]
    found = [match for match in found if match[0] == f"latency_{match[2]}"][:1] or found
    if len(found) == 1:
        return table.numbers(found[0][0]) * _MICROSECONDS[found[0][2]], found[0][0]
    if not needed:
        return np.full(len(table.cells), np.nan), ""
    likely = [m[0] for m in found] or list(table.cells.filter(regex="latency|time|duration").columns)
    problem = "has several latency columns" if found else "has no latency column with a unit"
    raise TuningError(
        f"{table.source} {problem}. Name one latency_us or latency_ms, or pass "
        f"--column {likely[0] if likely else 'NAME'}=latency_us. It has: {', '.join(table.cells.columns)}."
    )


def _other_knobs(table: Table, known: list[str], others: list[str]) -> tuple[list[str], list[str]]:
    """Unknown columns that tell apart rows which would otherwise be averaged as repeats."""
    cells = table.cells
    knobs, notes, used = list[str](), list[str](), {*cells.columns.drop(others), *_OUTCOME}
    for name in others:
        if _ABOUT_THE_TIMING.fullmatch(name) or (values := cells[name].nunique()) < 2:
            continue
        used.add(name)
        before, after = (cells.duplicated([*known, *knobs, *more]).sum() for more in ([], [name]))
        if after < before and values <= _MAX_KNOB_VALUES:
            knobs.append(name)
            note = f"is read as part of the config. --column {name}=variant_{name} changes that."
        else:
            note = f"is not used. --column {name}=config_{name} makes it part of the config."
        notes.append(f"Column {name} {note}")
    return knobs, [*notes, *unused_note(table, used)]


def _with_status(rows: pd.DataFrame, status: Any) -> pd.DataFrame:
    wrong = np.isin(status, ("wrong", "incorrect", "mismatch"))
    failed = np.isin(status, ("failed", "fail", "error", "oom", "timeout", "crashed"))
    rows = rows.assign(
        status=rows["status"].mask(failed, "failed"),
        latency_us=rows["latency_us"].mask(failed),
        reason=rows["reason"].mask(failed & rows["reason"].isna(), status),
    )
    return mark_wrong(rows, wrong, "marked wrong in the file")


def _device(table: Table) -> str:
    devices = [name for name in table.cells["device"].unique() if name] if "device" in table.cells else []
    if len({name.lower() for name in devices}) > 1:
        raise TuningError(
            f"{table.source} mixes devices ({', '.join(devices[:4])}). Import each one's rows apart."
        )
    return devices[0] if devices else ""


PLAIN = Importer("table", _is_plain, _read)
