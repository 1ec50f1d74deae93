"""Find each file's format, read it, and join the results."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import union_categoricals

from wavescope.errors import LimitError
from wavescope.files.archives import gunzip, unzip
from wavescope.files.tables import MAX_TABLE_BYTES, Table, column_name, parse_table, read_table, read_text
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers import plain, profilers
from wavescope.tuning.importers.autoheuristic import is_autoheuristic, read_autoheuristic
from wavescope.tuning.importers.guessing import guess_mapping, with_formulas
from wavescope.tuning.importers.helion import HELION_COLUMNS, read_helion
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.importers.sources import timing_files, worth_reading
from wavescope.tuning.importers.timings import Timings, choose_kernel
from wavescope.tuning.importers.tuners import TRITON_SUFFIX, read_json
from wavescope.tuning.shapes.gpus import match_gpu
from wavescope.tuning.shapes.labels import read_shape
from wavescope.tuning.shapes.mapping import KernelMapping, key

MAX_UNPACKED_BYTES = 4 * MAX_TABLE_BYTES
_EXPECTED = "shape columns (m, n, k; or seq_q, heads; or those that --keys names)"


def read_timings(
    paths: Iterable[str | Path], options: ImportOptions | None = None, *, need_latency: bool = True
) -> Timings:
    """Timing files, folders and archives of one kernel on one device, as one table in the order given."""
    options = options or ImportOptions()
    options = replace(options, shape={column_name(name): value for name, value in options.shape.items()})
    with tempfile.TemporaryDirectory() as scratch:
        given = [file for path in paths for file in timing_files(Path(path))]
        files = [file for i, path in enumerate(given) for file in _unpacked(path, Path(scratch, str(i)))]
        caches = [
            file.name.removesuffix(TRITON_SUFFIX) for file in files if file.name.endswith(TRITON_SUFFIX)
        ]
        if caches:
            wanted = choose_kernel(caches, options.kernel) + TRITON_SUFFIX
            files = [file for file in files if file.name == wanted or not file.name.endswith(TRITON_SUFFIX)]
        parts = [(file.name, _read_file(file, options, need_latency)) for file in files]
    if not parts:
        raise TuningError("There is no timing file to read.")
    return _settled(_joined(parts, options), options)


def _unpacked(path: Path, folder: Path) -> Iterator[Path]:
    if path.suffix.lower() != ".zip":
        yield _gunzipped(path, folder)
        return
    unpacked_bytes = 0
    for i, member in enumerate(worth_reading(unzip(path, folder / "members", MAX_UNPACKED_BYTES), path.name)):
        file = _gunzipped(member, folder / str(i))
        if (unpacked_bytes := unpacked_bytes + file.stat().st_size) > MAX_UNPACKED_BYTES:
            raise LimitError(f"{path.name} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB.")
        yield file


def _gunzipped(path: Path, folder: Path) -> Path:
    if path.suffix.lower() != ".gz":
        return path
    folder.mkdir(parents=True)
    if not gunzip(path, folder / path.stem, MAX_TABLE_BYTES):
        raise TuningError(f"{path.name} is cut short. Copy or download it again.")
    return folder / path.stem


def _read_file(path: Path, options: ImportOptions, need_latency: bool) -> Timings:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise LimitError(f"{path.name} is larger than the limit of {MAX_TABLE_BYTES >> 30} GiB for one file.")
    if is_autoheuristic(path):
        return read_autoheuristic(path)

    def is_header(names: Sequence[str]) -> bool:
        tools = (profilers.CUTLASS_COLUMNS, profilers.AITER_COLUMNS, HELION_COLUMNS)
        return any(columns <= set(names) for columns in tools) or plain.is_plain(names, options)

    if path.suffix.lower() in (".parquet", ".pq"):
        return _read_table(read_table(path, is_header, _EXPECTED), options, need_latency)
    text = read_text(path)
    if text.lstrip().startswith("{"):
        return read_json(text, path.name, options)
    return _read_table(parse_table(text, path.name, is_header, _EXPECTED), options, need_latency)


def _read_table(table: Table, options: ImportOptions, need_latency: bool) -> Timings:
    names = set(table.cells)
    if names >= profilers.CUTLASS_COLUMNS:
        return profilers.read_cutlass(table)
    if names >= profilers.AITER_COLUMNS:
        return profilers.read_aiter(table)
    return (
        read_helion(table, options)
        if names >= HELION_COLUMNS
        else plain.read_plain(table, options, need_latency)
    )


def _joined(parts: list[tuple[str, Timings]], options: ImportOptions) -> Timings:
    name, first = parts[0]
    for other_name, other in parts:
        if (other.mapping.name, other.mapping.dims) != (first.mapping.name, first.mapping.dims):
            raise TuningError(
                f"{name} times {_kernel(first.mapping)} and {other_name} times {_kernel(other.mapping)}. "
                "A run holds one kernel: import them apart."
            )
    timed = [part for _, part in parts if len(part.rows)] or [part for _, part in parts]
    devices = {match_gpu(part.device) or part.device.lower(): part.device for part in timed if part.device}
    if len(devices) > 1:
        raise TuningError(
            f"The files come from unlike devices ({', '.join(devices.values())}). Import them apart."
        )
    rows = _stacked([part.rows for part in timed])
    baselines = pd.concat([part.baselines for _, part in parts], ignore_index=True)
    if rows.empty and baselines.empty:
        raise TuningError(f"{name} has a header and no rows.")
    notes, mapping = [note for _, part in parts for note in part.notes], first.mapping
    if len({part.mapping.grid for _, part in parts}) > 1:
        mapping, guessed = guess_mapping(mapping.name, mapping.dims, rows["config"])
        notes = [note for note in notes if "--grid" not in note] + guessed
    given = ["--gpu"] * bool(options.gpu) + ["--grid"] * bool(options.grid)
    notes = [note for note in dict.fromkeys(notes) if not any(flag in note for flag in given)]
    sm_count = max(part.sm_count for part in timed)
    return Timings(mapping, rows, next(iter(devices.values()), ""), sm_count, notes, baselines)


def _stacked(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Shapes and configs stay categorical: a log repeats each one hundreds of times."""
    keys = {name: union_categoricals([_categorical(f[name]) for f in frames]) for name in ("shape", "config")}
    return pd.concat([frame.drop(columns=list(keys)) for frame in frames], ignore_index=True).assign(**keys)


def _categorical(texts: "pd.Series[Any]") -> Any:
    return texts if isinstance(texts.dtype, pd.CategoricalDtype) else texts.astype("str").astype("category")


def _kernel(mapping: KernelMapping) -> str:
    return f"{mapping.name}({', '.join(mapping.dims)})"


def _settled(timings: Timings, options: ImportOptions) -> Timings:
    """With the user's formulas, and each shape in its one full spelling."""
    mapping = with_formulas(timings.mapping, options, timings.rows["config"])
    fixed = read_shape(options.shape, mapping.dims)

    def respelt(frame: pd.DataFrame, complete: Any) -> pd.DataFrame:
        if frame.empty:
            return frame
        codes, texts = pd.factorize(frame["shape"])
        full = pd.Categorical([key(complete(fixed | json.loads(text))) for text in texts])
        return frame.assign(shape=full[codes])

    rows, baselines = respelt(timings.rows, mapping.complete), respelt(timings.baselines, dict).astype("str")
    return replace(timings, mapping=mapping, rows=rows, baselines=baselines)
