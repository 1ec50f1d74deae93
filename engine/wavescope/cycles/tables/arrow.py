"""Arrow tables from buffers. `pa.array` would load pandas, which takes longer than a small profile."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def table_of_rows(rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    rows = list(rows)
    names = list(rows[0]) if rows else []
    return pa.Table.from_arrays([_column([row[name] for row in rows]) for name in names], names)


def table_of_arrays(columns: Mapping[str, NDArray[Any]]) -> pa.Table:
    return pa.Table.from_arrays([_numbers(values, None) for values in columns.values()], list(columns))


def _column(values: Sequence[Any]) -> pa.Array:
    """Of text, or of numbers, with None for null."""
    known = _bitmap(np.array([value is not None for value in values]))
    first = next((value for value in values if value is not None), None)
    if first is None:
        return pa.nulls(len(values))
    if not isinstance(first, str):
        return _numbers(np.array([first if value is None else value for value in values]), known)
    texts = [(value or "").encode(errors="replace") for value in values]
    buffers = [known, pa.py_buffer(np.cumsum([0, *map(len, texts)])), pa.py_buffer(b"".join(texts))]
    return pa.Array.from_buffers(pa.large_string(), len(values), buffers)


def _numbers(values: NDArray[Any], known: pa.Buffer | None) -> pa.Array:
    data = _bitmap(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [known, data])


def _bitmap(mask: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
