"""A shape, a config or a list of shapes, as people type and paste them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from wavescope.errors import LimitError
from wavescope.files.tables import Table, TableError, column_name, parse_table
from wavescope.tuning.analysis.predicting import Vocabulary, as_the_model_spells, options_for
from wavescope.tuning.analysis.workload import MAX_CALLS, Call, matching
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers import plain
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.importers.timings import config_name, keyed
from wavescope.tuning.shapes.geometry import Floats
from wavescope.tuning.shapes.labels import TILE, config_label, label_fields, read_shape, read_value
from wavescope.tuning.shapes.mapping import VENDOR, Config, Shape, checked_size

_WEIGHTS = ("weight", "weights", "count", "calls", "frequency", "num_calls", "n_calls", "occurrences")
_REPEATS = ("repeat", "repeats", "times")  # beside a latency, they count timings and not calls
_NAMES = ("name", "layer", "label")
_LABELS = ("config", "current", "current_config")
_NAMED = re.compile(r"""(?<![\w.])["']?([A-Za-z_]\w*)["']?\s*[=:]""")
_BETWEEN_SIZES = re.compile(r"[\s,;|x×*\"']+", re.IGNORECASE)
_BARE_SIZE = re.compile(r"(?!0\d)-?\d[\d_.]*(?:[eE]\+?\d+)?", re.ASCII)  # 096 would be the tail of 4,096
_BRACKETS = " \t,;'\"()[]{}"


def read_sizes(text: str, dims: Sequence[str], required: Sequence[str]) -> dict[str, Any]:
    """`m=512 n=4096 layout=nt`, or sizes in order: `512 4096 4096`, `512x4096x4096`."""
    start, pairs = _pairs(text)
    if numbers := _numbers(start):
        order = next((names for names in (required, dims) if len(names) == len(numbers)), None)
        if order is None:
            raise TuningError(
                f"{start!r} gives {len(numbers)} sizes, and this kernel takes {', '.join(required)}. "
                f"Give them in that order, with no thousands separators, or name them: {required[0]}=512."
            )
        if twice := {name.lower() for name in pairs} & {name.lower() for name in order}:
            raise TuningError(f"{min(twice)} is given twice.")
        pairs = dict(zip(order, numbers, strict=True)) | pairs
    elif start:
        example = " ".join(f"{dim}=512" for dim in required)
        raise TuningError(
            f"{start[:60]!r} is not a shape. Write it like {example}, or as bare numbers, 4096 and not 4,096."
        )
    known = {dim.lower() for dim in dims}
    shape = read_shape({plain.shape_name(name, known): value for name, value in pairs.items()}, tuple(dims))
    return shape | {dim: checked_size(dim, shape[dim]) for dim in dims if dim in shape}


def _pairs(text: str) -> tuple[str, dict[str, str]]:
    """What stands before the first NAME=VALUE, and the pairs. A value runs up to the next name."""
    start, *rest = (part.strip(_BRACKETS) for part in _NAMED.split(text))
    names = [name.lower() for name in rest[::2]]
    if len(set(names)) < len(names):
        raise TuningError(f"{max(names, key=names.count)} is given twice.")
    return start, dict(zip(rest[::2], rest[1::2], strict=True))


def _numbers(text: str) -> list[str]:
    words = _BETWEEN_SIZES.split(text.strip(_BRACKETS))
    return words if all(map(_BARE_SIZE.fullmatch, words)) else []


def read_config(text: str, model: Vocabulary) -> Config:
    """A config as its label (`128x64x32 w4 s3`), as `NAME=VALUE` pairs, or `vendor`. It need not be timed."""
    tidy = _tidy_label(text)
    for config in model.configs:
        if tidy and tidy in (_tidy_label(config_label(config)), VENDOR * (VENDOR in config)):
            return config
    own = {config_name(name): name for config in model.configs for name in config}
    example = config_label(next((c for c in model.configs if VENDOR not in c), model.configs[0]))
    fields = label_fields(text, [name for name in TILE if name in own]) or {}
    if VENDOR in fields:
        timed = ", ".join(config_label(config) for config in model.configs if VENDOR in config) or "none"
        raise TuningError(f"{text[:80]!r} was not timed. Vendor libraries that were: {timed}.")
    if unknown := [name for name in fields if config_name(name) not in own]:
        raise TuningError(
            f"This kernel's configs have no {unknown[0]}. They have: {', '.join(own.values())}."
        )
    config = {own[config_name(name)]: read_value(name, value) for name, value in fields.items()}
    for name in config.keys() & model.mapping.macro_keys:
        checked_size(name, config[name] or int(name not in TILE))  # a flag may be 0
    if not config or not (model.mapping.macro_keys & set(own.values())) - {"split_k"} <= config.keys():
        raise TuningError(
            f"{text[:80]!r} is not a config of this kernel. Give its whole tile, as in: {example}"
        )
    return _completed(config, model)


def _tidy_label(text: str) -> str:
    return " ".join(re.sub(r"(?<=\d)\s*[x×*]\s*(?=\d)", "×", text.lower()).split())


def _completed(config: Config, model: Vocabulary) -> Config:
    matches = matching(config, model.configs)
    return matches[0] if len(matches) == 1 else config


def read_calls(
    text: str, source: str, model: Vocabulary, decimal: str | None = None, fixed: Shape | None = None
) -> list[Call]:
    """A table of shapes, with optional columns `weight`, `name`, and the config that each runs today.

    `fixed` has sizes that the table may leave out.
    """
    mapping = model.mapping
    given = {dim.lower(): str(size) for dim, size in (fixed or {}).items()}
    needed = [dim.lower() for dim in mapping.required_dims if dim.lower() not in given]
    options = options_for(model, ImportOptions(shape=given))
    found, notes = _table(text, source, needed, options, decimal)
    table = plain.respelt(found, options)
    cells = table.cells
    if len(cells) > MAX_CALLS:
        raise LimitError(f"{source} lists {len(cells):,} shapes; the limit is {MAX_CALLS:,}.")
    specialization = [name for name in cells.columns if plain.is_specialization(name)]
    dims = [name for name in cells.columns if name in map(str.lower, mapping.dims)]
    shapes = plain.shape_column(table, mapping if mapping.is_built_in else None, dims, specialization)
    knobs = [n for n in cells.columns.drop([*dims, *specialization]) if plain.is_knob(n) or n == VENDOR]
    configs = knobs or _first(_LABELS, cells)
    weight = _first(_WEIGHTS if plain.has_latency(table) else _WEIGHTS + _REPEATS, cells)
    weights, name = _weights(table, weight), _first(_NAMES, cells)
    used = [*dims, *specialization, *configs, *weight, *name]
    if unused := table.unused_columns(used):
        hint = " The column of weights is named weight." * (not weight)
        notes.append(f"Columns not used: {', '.join(unused)}.{hint}")
    notes += _weight_notes(table, weights, weight)
    names = cells[name[0]] if name else [""] * len(cells)
    shapes, weights = as_the_model_spells(model, shapes), np.nan_to_num(weights, nan=1)
    rows = zip(shapes, weights.tolist(), names, _own_configs(table, configs, model), strict=True)
    return [Call(*row, list_notes=notes) for row in rows]


def _first(names: Sequence[str], cells: pd.DataFrame) -> list[str]:
    return [name for name in names if name in cells][:1]


def _table(
    text: str, source: str, needed: list[str], options: ImportOptions, decimal: str | None
) -> tuple[Table, list[str]]:
    """Under a header; or else as lines of NAME=VALUE pairs, or of bare sizes."""

    def is_header(names: Sequence[str]) -> bool:
        return set(needed) <= set(plain.plain_names(names, options))

    text = re.sub(r"^```.*", "", text, flags=re.MULTILINE)  # the fence of a list copied from a chat
    # Columns pasted from a terminal are set apart by spaces alone.
    delimited = text if re.search(r"[,;\t|]", text) else re.sub(r"(?<=\S) +(?=\S)", ",", text)
    try:
        return parse_table(delimited, source, is_header, ", ".join(needed), decimal), []
    except TableError:
        lines = {n: line for n, line in enumerate(text.splitlines(), 1) if line.strip(_BRACKETS)}
        first = next(iter(lines.values()), "")
        named = is_header([column_name(name) for name in _NAMED.findall(first)])
        if not (lines and needed and (named or _numbers(first))):
            raise
    if len(lines) > MAX_CALLS:
        raise LimitError(f"{source} lists {len(lines):,} shapes; the limit is {MAX_CALLS:,}.")
    rows = dict(_rows(lines, source, None if named else needed))
    cells = pd.DataFrame(list(rows.values()), pd.Index(list(rows)), dtype="str").fillna("")
    notes = [f"There is no header, so the columns are read as {', '.join(needed)}."] * (not named)
    return Table(source, cells).with_decimal(decimal), notes


def _rows(
    lines: Mapping[int, str], source: str, order: list[str] | None
) -> Iterator[tuple[int, dict[str, str]]]:
    for number, line in lines.items():
        where = f"{source}, line {number}"
        if order is None:
            try:
                start, pairs = _pairs(line)
            except TuningError as error:
                raise TuningError(f"{where}: {error}") from error
            if start:
                raise TuningError(f"{where}: {start[:60]!r} is not NAME=VALUE, as on the first line.")
            yield number, {column_name(name): value for name, value in pairs.items()}
        elif len(numbers := _numbers(line)) == len(order):
            yield number, dict(zip(order, numbers, strict=True))
        else:
            raise TuningError(
                f"{where}: with no header, a line holds {', '.join(order)} as bare numbers. To give more, "
                f"start with a line that names the columns, such as {','.join(order)},weight,config."
            )


def _weights(table: Table, column: list[str]) -> Floats:
    """NaN where a cell is blank."""
    weights = table.numbers(column[0]) if column else np.ones(len(table.cells))
    if (bad := (weights < 0) | (weights >= 1e15)).any():
        line = table.cells.index[int(bad.argmax())]
        raise TuningError(f"{table.source}, line {line}: a weight must be a number, 0 or more.")
    if not weights.any():
        raise TuningError(f"{table.source} lists no shape with a weight above 0.")
    return weights


def _weight_notes(table: Table, weights: Floats, column: list[str]) -> Iterator[str]:
    if column and column[0] in _REPEATS:
        yield f"Column {column[0]} is read as the weight: how often each shape is called."
    if len(blank := table.cells.index[np.isnan(weights)]):
        more = f" and {len(blank) - 1:,} more" * (len(blank) > 1)
        yield f"The weight is blank on line {blank[0]}{more}, so it counts as 1."


def _own_configs(table: Table, columns: list[str], model: Vocabulary) -> list[Config | None]:
    """From a column of labels, or from a column for each key. A row may leave its config blank."""
    stated = replace(table, cells=table.cells[(table.cells[columns] != "").any(axis="columns")])
    if stated.cells.empty:
        return [None] * len(table.cells)
    if columns[0] in _LABELS:
        texts = keyed(stated.cells[columns], lambda row: read_config(row[columns[0]], model), table.source)
    else:
        texts = plain.config_column(stated, columns)
    codes, distinct = pd.factorize(texts)
    configs = [_completed(config, model) for config in as_the_model_spells(model, distinct)]
    by_line = dict(zip(stated.cells.index, codes, strict=True))
    return [configs[by_line[line]] if line in by_line else None for line in table.cells.index]
