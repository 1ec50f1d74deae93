"""Find each file's format, read it, and join the results."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import union_categoricals

from wavescope.errors import LimitError
from wavescope.files.archives import gunzip, unzip
from wavescope.files.tables import (
    MAX_TABLE_BYTES,
    PARQUET_SUFFIXES,
    column_name,
    parse_table,
    read_table,
    read_text,
)
from wavescope.files.temporary import temporary_folder
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers import autoheuristic, helion, moe_files, plain, profilers, tuners
from wavescope.tuning.importers.guessing import guess_mapping, with_formulas
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.importers.sources import TRITON_SUFFIX, timing_files, worth_reading
from wavescope.tuning.importers.timings import IMPOSSIBLE, Importer, Source, Timings, choose_kernel
from wavescope.tuning.shapes.gpus import match_gpu
from wavescope.tuning.shapes.labels import read_shape
from wavescope.tuning.shapes.mapping import KernelMapping, key

IMPORTERS = (
    autoheuristic.AUTOHEURISTIC,
    tuners.KERNEL_TUNER,
    tuners.T4,
    tuners.TRITON,
    moe_files.MOE_FILE,
    profilers.CUTLASS,
    profilers.AITER,
    helion.HELION,
    plain.PLAIN,
)
"""The first that recognises a file reads it."""
_HEAD_BYTES = 1 << 16
MAX_UNPACKED_BYTES = 4 * MAX_TABLE_BYTES
_EXPECTED = "shape columns (m, n, k; or seq_q, heads; or those that --keys names)"


def read_timings(
    paths: str | Path | Iterable[str | Path],
    options: ImportOptions | None = None,
    *,
    need_latency: bool = True,
    **settings: Any,
) -> Timings:
    """Timing files, folders and archives of one kernel on one device, as one table in the order given.

    `settings` are fields of `ImportOptions`, by name.
    """
    paths = [paths] if isinstance(paths, str | Path) else paths
    options = replace(options or ImportOptions(), **settings)
    options = replace(options, shape={column_name(name): value for name, value in options.shape.items()})
    with temporary_folder() as scratch:
        given = [file for path in paths for file in timing_files(Path(path))]
        files = [file for i, path in enumerate(given) for file in _unpacked(path, Path(scratch, str(i)))]
        if caches := [f.name.removesuffix(TRITON_SUFFIX) for f in files if f.name.endswith(TRITON_SUFFIX)]:
            wanted = choose_kernel(caches, options.kernel) + TRITON_SUFFIX
            files = [file for file in files if file.name == wanted or not file.name.endswith(TRITON_SUFFIX)]
        parts = [(file.name, _read_file(file, Source(file.name, options, need_latency))) for file in files]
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


def _read_file(path: Path, source: Source) -> Timings:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise LimitError(f"{path.name} is larger than the limit of {MAX_TABLE_BYTES >> 30} GiB for one file.")
    with path.open("rb") as file:
        first_line = file.read(_HEAD_BYTES).strip().partition(b"\n")[0].decode(errors="replace")
    if log := _importer("log", re.findall(r'"(\w+)"', first_line), source):
        return log.read(path, source)
    for_header = partial(_importer, "table", source=source)
    if path.suffix.lower() in PARQUET_SUFFIXES:
        table = read_table(path, for_header, _EXPECTED)
    elif (text := read_text(path)).lstrip().startswith("{") or path.suffix.lower() == ".json":
        return _read_json(text, source)
    else:
        table = parse_table(text, path.name, for_header, _EXPECTED, source.options.decimal)
    return (for_header(list(table.cells.columns)) or plain.PLAIN).read(table, source)


def _read_json(text: str, source: Source) -> Timings:
    document = tuners.parse_json(text, source.name)
    try:
        if importer := _importer("json", list(document), source):
            return importer.read(document, source)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise TuningError(f"{source.name} is not laid out as its tool writes it ({error!r}).") from error
    raise TuningError(
        f"{source.name} is JSON, but not from Kernel Tuner, Triton's autotune cache, vLLM or SGLang."
    )


def _importer(layout: str, names: Sequence[str], source: Source) -> Importer | None:
    return next((i for i in IMPORTERS if i.layout == layout and i.recognises(names, source.options)), None)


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
    mapping, grid_note = first.mapping, first.grid_note
    if len({part.mapping.grid for _, part in parts}) > 1:
        mapping, grid_note = guess_mapping(mapping.name, mapping.dims, rows["config"])
    notes = [note for _, part in parts for note in (*part.notes, "" if options.gpu else part.device_note)]
    notes = [note for note in dict.fromkeys([*notes, "" if options.grid else grid_note]) if note]
    if impossible := sum(str(reason).startswith(IMPOSSIBLE) for reason in rows["reason"].dropna()):
        notes.append(f"Rows with a latency of 0 or less, which count as failed: {impossible:,}.")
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

    baselines = respelt(timings.baselines, dict).astype("str")
    rows = respelt(timings.rows, mapping.complete)
    return replace(timings, mapping=mapping, rows=rows, baselines=baselines)
