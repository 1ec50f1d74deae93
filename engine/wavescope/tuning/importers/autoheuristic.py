"""Logs of PyTorch's AutoHeuristic: a line of JSON, then CSV, for mm, mixed mm and flex attention."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as arrow_csv

from wavescope.files.tables import Table
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers.timings import (
    Importer,
    Source,
    Timings,
    config_name,
    has_fields,
    keyed,
    timing_rows,
)
from wavescope.tuning.shapes.labels import dtype_name, read_value
from wavescope.tuning.shapes.mapping import ATTENTION, GEMM, VENDOR, checked_size

# A log gives the compute capability alone; these are the parts that it most often means.
_LIKELY_GPU = {(8, 0): "A100", (9, 0): "H100", (10, 0): "B200"}
_ATTENTION = {"b": "batch", "h": "heads", "m": "seq_q", "kv_seq_length": "seq_kv", "n": "head_dim"}
_UNUSED = re.compile("iscontig|stride_0|q_stride")
_BLOCK_BYTES = 1 << 22


def _read_log(path: Path, source: Source) -> Timings:
    facts, cells, notes = _read(path)
    attention = "h" in cells
    needed = {"choice", "feedback", *(("b", "h", "m", "n") if attention else ("m", "n", "k"))}
    if missing := sorted(needed - set(cells)):
        raise TuningError(
            f"{path.name} lacks {', '.join(missing)}. AutoHeuristic logs of mm, mixed_mm and flex_attention "
            "can be read, as PyTorch wrote them."
        )
    shape = cells.drop(columns=["choice", "feedback"])
    # A shape's rows stand together, so only the first of each group needs reading.
    starts = np.any([np.diff(column.cat.codes, prepend=-2) != 0 for _, column in shape.items()], axis=0)
    rows = timing_rows(
        keyed(shape[starts], _attention_shape if attention else _gemm_shape, path.name)[starts.cumsum() - 1],
        keyed(cells[["choice"]], _config, path.name),
        _milliseconds(cells["feedback"], path.name) * 1e3,
        reason="failed in the log",
    )
    capability = facts.get("device_capa")
    gpu = next((name for known, name in _LIKELY_GPU.items() if capability == list(known)), "")
    note = f"The log gives compute capability {capability} alone, so an {gpu} is assumed. --gpu sets it."
    return Timings(ATTENTION if attention else GEMM, rows, gpu, notes=notes, device_note=note if gpu else "")


def _read(path: Path) -> tuple[dict[str, Any], pd.DataFrame, list[str]]:
    """Logs run to millions of rows and a program writes them, so Arrow reads them straight from disk."""
    cut: list[str] = []

    def ragged(row: Any) -> str:
        if row.text.strip() and not row.text.lstrip().startswith("{"):
            cut.append(row.text)
        return "skip"

    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = ((number, line) for number, line in enumerate(file, start=1) if line.strip())
            facts, (header_line, header) = json.loads(next(lines)[1]), next(lines)
        names = header.strip().split(",")
        used = [name for name in names if not _UNUSED.search(name)]
        table = arrow_csv.read_csv(
            path,
            arrow_csv.ReadOptions(skip_rows=header_line, column_names=names, block_size=_BLOCK_BYTES),
            arrow_csv.ParseOptions(invalid_row_handler=ragged),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(used, pa.dictionary(pa.int32(), pa.string())), include_columns=used
            ),
        )
    except (ValueError, StopIteration, pa.ArrowException) as error:
        raise TuningError(f"{path.name} is not a line of JSON followed by CSV rows: {error}") from error
    if len(cut) > 1 or len(set(names)) < len(names) or not isinstance(facts, dict):
        example = f", as in {cut[0][:80]!r}" if cut else ""
        raise TuningError(f"{path.name} does not match its header{example}.")
    cells = table.to_pandas()
    cells.index += header_line + 1
    notes = [f"{path.name} has a cut row, which is left out: {text[:80]!r}" for text in cut]
    return facts, cells[~cells.iloc[:, -1].isin([cells.columns[-1]]) & (cells.iloc[:, 0] != "")], notes


def _milliseconds(texts: "pd.Series[Any]", source: str) -> Any:
    codes, used = pd.factorize(texts.cat.codes)
    try:
        return np.asarray(pa.array(texts.cat.categories[used]).cast(pa.float64()))[codes]
    except pa.ArrowException:
        return Table(source, texts.astype("str").str.strip().to_frame()).numbers("feedback")


def _size(row: dict[str, str], name: str) -> int:
    return checked_size(name, read_value(name, row[name]))


def _gemm_shape(row: dict[str, str]) -> dict[str, Any]:
    shape: dict[str, Any] = {name: _size(row, name) for name in "mnk"}
    shape["dtype"], second = (dtype_name(row.get(f"mat{i}_dtype", "")) for i in (1, 2))
    if second != shape["dtype"]:
        shape["dtype_b"] = second
    shape["layout"] = "".join("n" if row.get(f"mat{i}_stride_1", "1") == "1" else "t" for i in (1, 2))
    if row.get("using_tf32") == "True":
        shape["dtype"] = "tf32"
    return shape


def _attention_shape(row: dict[str, str]) -> dict[str, Any]:
    shape: dict[str, Any] = {name: _size(row, old) for old, name in _ATTENTION.items() if row.get(old)}
    shape["dtype"] = dtype_name(row.get("dtype", ""))
    if "subgraph_num_nodes" in row:
        shape["score"] = f"{row['subgraph_num_nodes']}n{row.get('subgraph_num_args_used', '')}a"
    return shape


def _config(row: dict[str, str]) -> dict[str, Any]:
    choice = row["choice"].strip()
    if not choice.startswith("type=triton"):
        return {VENDOR: choice.removeprefix("extern_")}
    pairs = re.findall(r"_([A-Za-z][A-Za-z-]*)=(-?\d{1,9})", choice)
    # Attention has no BLOCK-K, and logs it as -1.
    return {config_name(name): int(value) for name, value in pairs if int(value) >= 0}


AUTOHEURISTIC = Importer("log", has_fields("numerical_features"), _read_log)
