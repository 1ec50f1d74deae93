"""Tables as people and spreadsheets save them, and CSV that a spreadsheet will not execute."""

import csv
import io
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow.parquet as pq
from bs4 import UnicodeDammit

from wavescope.errors import LimitError, WavescopeError
from wavescope.files.parquet import DAMAGE, Allowance

MAX_TABLE_BYTES = 1 << 30
MAX_TABLE_CELLS = 200_000_000
MAX_TABLE_COLUMNS = 16_384  # as in a spreadsheet
MAX_PARQUET_BYTES = 4 << 30
PARQUET_SUFFIXES = (".parquet", ".pq")
_HEADER_WITHIN_LINES = 100  # titles and notes may stand above a header
_MAX_HEADER_CHARS = 1 << 20
_SEPARATORS = ",;\t|"
_LIKE_A_FORMULA = (
    r"'*(?:\s*[=+\-@]|[\t\r])"  # a text's own apostrophes are guarded too, so that it reads back
)
_PLAIN_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_DECIMAL_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}
_TOTALS = ("total", "totals", "grand_total")
_NO_VALUE = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")

IsHeader = Callable[[Sequence[str]], object]


class TableError(WavescopeError):
    """A user's table cannot be read, or not without guessing."""


@dataclass(frozen=True, slots=True)
class Table:
    """`cells` holds stripped text under `column_name`s, indexed by line number, without empty rows."""

    source: str
    cells: pd.DataFrame
    separator: str = ","
    decimal: str | None = None
    """The decimal mark, where the user stated it."""
    unnamed: Sequence[int] = ()
    """The columns, counted from 1, that hold something under a blank heading. `cells` lacks them."""

    def with_decimal(self, mark: str | None) -> "Table":
        if mark not in _DECIMAL_MARKS:
            raise TableError(f"The decimal mark is point or comma, not {mark!r}.")
        return replace(self, decimal=_DECIMAL_MARKS[mark])

    def unused_columns(self, used: Collection[str]) -> list[str]:
        """Names for a message, of the other columns that hold something."""
        named = [name for name in self.cells.columns if name not in used and (self.cells[name] != "").any()]
        return [*named, *(f"number {place} (no heading)" for place in self.unnamed)]

    def numbers(self, column: str, *, whole: bool = False) -> npt.NDArray[np.float64]:
        """A column's values, NaN where empty. The column as a whole settles what `1,024` or `1.024` means."""
        codes, distinct = pd.factorize(self.cells[column])
        texts = pd.Series(distinct, dtype="str").str.lower().str.removeprefix("'")
        empty = texts.isin(_NO_VALUE).to_numpy()
        point, comma = (_read_numbers(texts, decimal, whole) for decimal in ".,")
        # In a comma-separated file, a point is a decimal point.
        plain = not texts.str.contains(",").any() and (self.separator == "," or not whole)
        plain = plain and self.separator != ";"
        readings = {".": [point], ",": [comma], None: [point] if plain else [point, comma]}[self.decimal]
        misses = [np.isnan(reading) & ~empty for reading in readings]
        valid = [reading for reading, missed in zip(readings, misses, strict=True) if not missed.any()]
        if not valid:
            kind = "a whole number" if whole else "a number"
            mark = {".": " with a decimal point", ",": " with a decimal comma", None: ""}[self.decimal]
            raise self._error(column, min(misses, key=np.count_nonzero)[codes], f"is not {kind}{mark}.")
        if len(valid) == 2 and (differ := (point != comma) & ~empty).any():
            advice = "Give the file's decimal mark with --decimal point or --decimal comma."
            raise self._error(column, differ[codes], f"could hold decimals or thousands. {advice}")
        return valid[0][codes]

    def _error(self, column: str, rows: npt.NDArray[np.bool_], problem: str) -> TableError:
        first = int(rows.argmax())
        value = self.cells[column].iloc[first][:60]
        return TableError(f"{self.source}, line {self.cells.index[first]}: {column} = {value!r} {problem}")


def column_name(title: str) -> str:
    """`Latency (µs)` becomes `latency_us`, and `BLOCK-M` becomes `block_m`."""
    return re.sub(r"[\W_]+", "_", title.casefold().replace("μ", "u")).strip("_")


def read_text(path: Path, source: str | None = None) -> str:
    """A user's text file in whatever encoding it was saved."""
    source = source or path.name
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise LimitError(f"{source} is larger than the limit of {MAX_TABLE_BYTES >> 30} GiB for a table.")
    # A byte-order mark decides; then these, in order. Guessing from statistics misreads short files.
    content = path.read_bytes()
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup if content else ""
    if text is None or "\0" in text:
        raise TableError(f"{source} is not text. Save a spreadsheet as CSV first.")
    return text


def read_table(path: Path, is_header: IsHeader, expected: str) -> Table:
    """Read Parquet or delimited text. `expected` names the columns that `is_header` looks for."""
    if path.suffix.lower() not in PARQUET_SUFFIXES:
        return parse_table(read_text(path), path.name, is_header, expected)
    try:
        facts = pq.read_metadata(path)
        _check_size(path.name, facts.num_rows, facts.num_columns)
        Allowance(path.name, MAX_PARQUET_BYTES).charge(path)
        columns = pq.read_table(path)
        columns.validate(full=True)
        frame = columns.to_pandas().astype("str")
    except DAMAGE as error:
        raise TableError(f"{path.name} is not a whole Parquet file: {error}") from error
    names = [column_name(str(title)) for title in frame.columns]
    if not is_header(names):
        raise TableError(f"{path.name} lacks {expected}. It has: {', '.join(names)}.")
    return _tidy(frame, names, 1, path.name)


def parse_table(
    text: str, source: str, is_header: IsHeader, expected: str, decimal: str | None = None
) -> Table:
    """Read delimited text from the first line that `is_header` accepts, whatever stands above it."""
    stream = io.StringIO(text, newline=None)
    for number, line in enumerate(islice(stream, _HEADER_WITHIN_LINES), start=1):
        for separator in _SEPARATORS:
            names = _names(line, separator)
            _check_size(source, 0, len(names))
            if names and is_header(names):
                body = stream.read()
                _check_size(source, body.count("\n"), len(names))
                frame = _body(body, separator, len(names), source, number)
                table = _tidy(frame.apply(_unguarded), names, number + 1, source)
                return replace(table, separator=separator).with_decimal(decimal)
    first = text.lstrip()[:100].partition("\n")[0].strip()
    found = f"It starts with {first!r}" if first else "It is empty"
    raise TableError(f"{source}: found no header with {expected}. {found}.")


def to_csv(frame: pd.DataFrame) -> str:
    """CSV in which text that a spreadsheet would take for a formula starts with an apostrophe."""
    safe = frame.rename(columns=_guarded)
    for position, dtype in enumerate(safe.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, safe.iloc[:, position].astype(object).map(_guarded).array)
    return safe.to_csv(index=False, lineterminator="\r\n")


def _guarded(cell: object) -> object:
    if isinstance(cell, np.ndarray):
        return str(cell.tolist())  # NumPy's own text leaves out the middle of a long list
    risky = (
        isinstance(cell, str) and re.match(_LIKE_A_FORMULA, cell) and not re.fullmatch(_PLAIN_NUMBER, cell)
    )
    return f"'{cell}" if risky else cell


def _unguarded(texts: "pd.Series[str]") -> "pd.Series[str]":
    guarded = texts.str.startswith("'", na=False).any()
    return texts.str.replace(f"^'({_LIKE_A_FORMULA})", r"\1", regex=True) if guarded else texts


def _check_size(source: str, rows: int, columns: int) -> None:
    if columns > MAX_TABLE_COLUMNS:
        raise LimitError(f"{source} has more than the limit of {MAX_TABLE_COLUMNS:,} columns.")
    if rows * columns > MAX_TABLE_CELLS:
        raise LimitError(f"{source} has more than the limit of {MAX_TABLE_CELLS:,} cells.")


def _names(line: str, separator: str) -> list[str]:
    line = line[:_MAX_HEADER_CHARS]
    try:
        return [column_name(t) for t in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []


def _body(text: str, separator: str, width: int, source: str, header_line: int) -> pd.DataFrame:
    # The ruler fixes the width, with room for trailing separators, and keeps pandas' line numbers true.
    ruler = "\n" * (header_line - 1) + separator * (width + 7) + "\n"
    try:
        frame = pd.read_csv(
            io.StringIO(ruler + text),
            sep=separator,
            header=None,
            skiprows=header_line - 1,
            dtype="str",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise TableError(f"{source} does not match its header: {str(error).strip()}") from error
    return frame.iloc[1:]


def _tidy(frame: pd.DataFrame, names: list[str], first_line: int, source: str) -> Table:
    cells = pd.DataFrame({i: column.fillna("").str.strip() for i, (_, column) in enumerate(frame.items())})
    cells.index = pd.RangeIndex(first_line, first_line + len(cells))
    if (spilt := (cells.iloc[:, len(names) :] != "").any(axis=1)).any():
        raise TableError(
            f"{source}, line {spilt.idxmax()}: more cells than the header has. "
            "If numbers hold commas, quote them or use another separator."
        )
    named = [position for position, name in enumerate(names) if name]
    unnamed = [place + 1 for place, name in enumerate(names) if not name and (cells[place] != "").any()]
    cells = cells[named].set_axis([names[position] for position in named], axis=1)
    if cells.columns.has_duplicates:
        raise TableError(f"{source} has two columns named {cells.columns[cells.columns.duplicated()][0]!r}.")
    cells = cells[(cells != "").any(axis=1)]
    first = cells.iloc[:, 0]
    if len(first) > 1 and column_name(first.iloc[-1]) in _TOTALS:
        raise TableError(f"{source}, line {first.index[-1]}: this looks like a row of totals. Delete it.")
    # Files joined end to end repeat their header.
    suspects = cells[first.isin([text for text in first.unique() if column_name(text) == cells.columns[0]])]
    repeats = [line for line, row in suspects.iterrows() if list(map(column_name, row)) == list(cells)]
    return Table(source, cells.drop(index=repeats), unnamed=unnamed)


def _read_numbers(texts: "pd.Series[str]", decimal: str, whole: bool) -> npt.NDArray[np.float64]:
    """Values under one convention, NaN where a text does not follow it."""
    other = "," if decimal == "." else "."
    group = f"[{other} '’\u00a0\u202f]"
    grouped = texts.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?:[{decimal}]\d*)?")
    digits = texts.where(~grouped, texts.str.replace(group, "", regex=True))
    dotted = digits.str.replace(decimal, ".")
    valid = dotted.str.fullmatch(rf"{_PLAIN_NUMBER}|[+-]?inf(?:inity)?") & ~digits.str.contains(f"[{other}]")
    values = np.array(pd.to_numeric(dotted.where(valid), errors="coerce"), dtype=np.float64)
    if whole:
        values[~np.isfinite(values) | (values != np.round(values))] = np.nan
    return values
