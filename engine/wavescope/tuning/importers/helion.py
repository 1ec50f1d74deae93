"""Helion's `measurements_*.csv`, whose cells hold JSON."""

import json
import re
from dataclasses import replace
from typing import Any

from wavescope.files.tables import Table
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers.guessing import guess_mapping
from wavescope.tuning.importers.timings import (
    Importer,
    Source,
    Timings,
    choose_kernel,
    has_fields,
    keyed,
    timing_rows,
    unused_note,
)
from wavescope.tuning.shapes.labels import dtype_name
from wavescope.tuning.shapes.mapping import checked_size, key

_COLUMNS = ("kernel_name", "config", "shape_features", "timing_ms")
_SIZE = re.compile(r"arg\d+_dim\d+|key_\d+", re.ASCII)
_MATMUL_DIMS = {"m": "arg0_dim0", "n": "arg1_dim1", "k": "arg0_dim1"}


def _read(table: Table, source: Source) -> Timings:
    if table.cells.empty:
        raise TuningError(f"{table.source} has a header and no rows.")
    kernel = choose_kernel(list(table.cells["kernel_name"].unique()), source.options.kernel)
    table = replace(table, cells=table.cells[table.cells["kernel_name"] == kernel])

    def parsed(column: str) -> list[dict[str, Any]]:
        texts = keyed(table.cells[[column]], lambda row: _object(row[column], column), table.source)
        return [json.loads(text) for text in texts.categories]

    features = parsed("shape_features")
    matmul = all(map(_is_matmul, features)) and all(len(_blocks(c)) == 3 for c in parsed("config"))
    sizes = [
        n for n in features[0] if _SIZE.fullmatch(n) and all(isinstance(f.get(n), int) for f in features)
    ]
    shapes = keyed(table.cells[["shape_features"]], lambda row: _shape(row, sizes, matmul), table.source)
    configs = keyed(table.cells[["config"]], lambda row: _config(row, matmul), table.source)
    rows = timing_rows(shapes, configs, table.numbers("timing_ms") * 1e3)
    mapping, note = guess_mapping(kernel, ["m", "n", "k"] if matmul else sizes, rows["config"])
    return Timings(mapping, rows, notes=unused_note(table, _COLUMNS), grid_note=note)


def _object(text: str, column: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
        key(value).encode()  # JSON can spell half a character
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise TuningError(f"{column} is not a JSON object: {text[:60]!r}")
    return value


def _is_matmul(features: dict[str, Any]) -> bool:
    sizes = {name for name in features if re.fullmatch(r"arg[01]_dim\d+", name)}
    return sizes == {*_MATMUL_DIMS.values(), "arg1_dim0"} and features["arg0_dim1"] == features["arg1_dim0"]


def _blocks(config: dict[str, Any]) -> list[Any]:
    blocks = config.get("block_sizes")
    return blocks if isinstance(blocks, list) else []


def _shape(row: dict[str, str], sizes: list[str], matmul: bool) -> dict[str, Any]:
    features = json.loads(row["shape_features"])
    names = _MATMUL_DIMS if matmul else {name: name for name in sizes}
    shape: dict[str, Any] = {name: checked_size(old, features[old]) for name, old in names.items()}
    shape |= {
        name: value for name, value in features.items() if name.startswith("key_") and isinstance(value, str)
    }
    return shape | ({"dtype": dtype_name(str(features["arg0_dtype"]))} if "arg0_dtype" in features else {})


def _config(row: dict[str, str], matmul: bool) -> dict[str, Any]:
    """Helion's own config, with each block size also under a name that formulas can read."""
    config = _object(row["config"], "config")
    blocks = [checked_size("a block size", size) for size in _blocks(config)]
    return config | {f"block_{'mnk'[i] if matmul else i}": size for i, size in enumerate(blocks)}


HELION = Importer("table", has_fields(*_COLUMNS), _read)
