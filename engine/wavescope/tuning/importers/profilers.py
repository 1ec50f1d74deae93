"""CSV from the CUTLASS profiler, and from aiter's fused-MoE tuner."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from wavescope.files.tables import Table
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers.timings import (
    Importer,
    Source,
    Timings,
    has_fields,
    keyed,
    mark_wrong,
    timing_rows,
    unused_note,
    whole_columns,
)
from wavescope.tuning.shapes.labels import dtype_name, read_value
from wavescope.tuning.shapes.mapping import GEMM, GROUPED_GEMM, VENDOR, checked_size

_CUTLASS_COLUMNS = ("operation", "m", "n", "k", "cta_m", "cta_n", "cta_k", "runtime")
_AITER_SIZES = ("token", "model_dim", "inter_dim", "expert", "topk")
MAX_WRONG_SHARE = 0.5
"""Quantised kernels miss the reference's tolerance on many outputs; past half, the kernel is wrong."""

_CUTLASS_SIZES = {"cta_m": "block_m", "cta_n": "block_n", "cta_k": "block_k", "split_k_slices": "split_k"}
_CUTLASS_SIZES |= {"stages": "num_stages"}
_CUTLASS_LAYOUT = ("warps_m", "warps_n", "cluster_m", "cluster_n")
_CUTLASS_KNOBS = (*_CUTLASS_LAYOUT, "split_k_mode", "raster_order", "swizzle_size")
_AITER_KEYS = {"stage": "stage", "act_type": "activation", "q_type": "quant", "q_dtype_w": "dtype_b"}
_AITER_KEYS |= {"dtype": "dtype", "doweight_stage1": "weighted", "use_g1u1": "gated"}


def _read_cutlass(table: Table, source: Source) -> Timings:
    cells = table.cells
    shapes = whole_columns(table, ("m", "n", "k", "batch_count"), ("a", "b", "c", "d", "accum", "beta"))
    configs = whole_columns(table, _CUTLASS_SIZES, ("provider", "operation", *_CUTLASS_KNOBS))
    blank = pd.Series("", cells.index)
    disposition = cells.get("disposition", blank).str.lower()
    reason = (disposition + " " + cells.get("status", blank).str.lower()).str.strip().replace("", "failed")
    latency_us = np.where(disposition == "failed", np.nan, table.numbers("runtime") * 1e3)
    rows = timing_rows(
        keyed(shapes, _cutlass_shape, table.source),
        keyed(configs, _cutlass_config, table.source),
        latency_us,
        reason=reason.to_numpy(),
    )
    rows = mark_wrong(rows, disposition == "incorrect", "the profiler found wrong output")
    used = [*shapes.columns, *configs.columns, "disposition", "status", "runtime"]
    return Timings(GEMM, rows, notes=unused_note(table, used))


def _cutlass_shape(row: dict[str, Any]) -> dict[str, Any]:
    sizes = {"m": "m", "n": "n", "k": "k", "batch_count": "batch"}
    shape: dict[str, Any] = {name: checked_size(old, row[old]) for old, name in sizes.items() if old in row}
    if "a" in row and "b" in row:
        operands = [row[name].lower().partition(":") for name in "ab"]
        shape["dtype"], second = (dtype_name(dtype) for dtype, _, _ in operands)
        shape["layout"] = "".join("t" if order.startswith("col") else "n" for _, _, order in operands)
        shape |= {"dtype_b": second} if second != shape["dtype"] else {}
    # Kernels of another precision, or that also read C, do other work and must not race these.
    output = row.get("d") or row.get("c")
    shape |= {"dtype_out": dtype_name(output.partition(":")[0])} if output else {}
    shape |= {"dtype_sum": dtype_name(row["accum"])} if row.get("accum") else {}
    return shape | ({"beta": 1} if row.get("beta", "").strip("0.,") else {})


def _cutlass_config(row: dict[str, Any]) -> dict[str, Any]:
    if row.get("provider", "cutlass").lower() != "cutlass":
        return {VENDOR: row["provider"]}
    config = {
        name: checked_size(old, row[old]) for old, name in _CUTLASS_SIZES.items() if row.get(old, 0) > 0
    }
    knobs = {name: read_value(name, row[name]) for name in _CUTLASS_KNOBS if row.get(name)}
    return {**config, **knobs, "kernel": row["operation"]}


def _read_aiter(table: Table, source: Source) -> Timings:
    cells = table.cells
    shapes = whole_columns(table, _AITER_SIZES, list(_AITER_KEYS))
    configs = whole_columns(table, ("block_m", "ksplit"), ("kernelname",))
    rows = timing_rows(
        keyed(shapes, _aiter_shape, table.source),
        keyed(configs, _aiter_config, table.source),
        table.numbers("us"),
        reason="the kernel did not run",
    )
    if "err" in cells:
        percent = cells["err"].str.endswith("%").to_numpy()
        errors = replace(table, cells=cells.assign(err=cells["err"].str.rstrip("% "))).numbers("err")
        wrong = errors / np.where(percent, 100, 1) > MAX_WRONG_SHARE
        rows = mark_wrong(rows, wrong, f"over {MAX_WRONG_SHARE:.0%} of its outputs were wrong")
    units = np.unique(table.numbers("cu_num", whole=True)) if "cu_num" in cells else np.zeros(1)
    if len(units) > 1:
        raise TuningError(
            f"{table.source} holds GPUs with {len(units)} different CU counts. Import each apart."
        )
    sm_count = int(units[0]) if len(units) and 0 < units[0] < 1e5 else 0
    notes = ["aiter does not record tokens per expert, so routing is taken to be uniformly random."]
    notes += unused_note(table, [*shapes.columns, *configs.columns, "us", "err", "cu_num"])
    return Timings(GROUPED_GEMM, rows, f"AMD GPU with {sm_count} CUs" if sm_count else "", sm_count, notes)


def _aiter_shape(row: dict[str, Any]) -> dict[str, Any]:
    specialization = {
        name: read_value(name, row[column].rpartition(".")[2].lower())
        for column, name in _AITER_KEYS.items()
        if row.get(column)
    }
    # The second stage projects back down; the first, and the kernel that fuses both, tile inter_dim.
    down = specialization.get("stage") == "stage2"
    n, k = ("model_dim", "inter_dim") if down else ("inter_dim", "model_dim")
    sizes = {"m": row["token"], "n": row[n], "k": row[k], "experts": row["expert"], "topk": row["topk"]}
    return GROUPED_GEMM.complete(sizes | specialization)


def _aiter_config(row: dict[str, Any]) -> dict[str, Any]:
    config: dict[str, Any] = {"block_m": checked_size("block_m", row["block_m"]), "kernel": row["kernelname"]}
    # Composable Kernel names hold threads x M x N x K, and assembly kernels' M x N.
    if tile := re.search(r"_\d{1,4}x\d{1,4}x([1-9]\d{0,3})x([1-9]\d{0,3})(?!\d)", row["kernelname"]):
        config |= {"block_n": int(tile[1]), "block_k": int(tile[2])}
    elif tile := re.search(r"_\d{1,4}x([1-9]\d{0,3})(?!\d)", row["kernelname"]):
        config["block_n"] = int(tile[1])
    return config | ({"split_k": int(row["ksplit"])} if row.get("ksplit", 0) > 1 else {})


CUTLASS = Importer("table", has_fields(*_CUTLASS_COLUMNS), _read_cutlass)
AITER = Importer("table", has_fields(*_AITER_SIZES, "block_m", "us", "kernelname"), _read_aiter)
