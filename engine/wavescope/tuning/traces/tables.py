"""Sum a trace's spans into three tables: kernels, operators and matrix products."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from wavescope.tuning.shapes.geometry import Floats, Ints
from wavescope.tuning.traces import names
from wavescope.tuning.traces.attribution import Attribution
from wavescope.tuning.traces.kernels import Kernel, bound_by
from wavescope.tuning.traces.nesting import NONE, take
from wavescope.tuning.traces.operators import Operator
from wavescope.tuning.traces.recording import Spans
from wavescope.tuning.traces.summary import COMPUTE, SHAPE_COLUMNS

NO_OPERATOR, GRAPH = "(no operator)", "(CUDA graph)"
NEIGHBOURS = 3
"""Equal products at most this many products apart form a series. A transformer's layers are further."""
_LAUNCH = ("blocks", "threads", "registers", "shared_bytes", "blocks_per_sm", "waves", "last_wave_fill")
_OCCUPANCY = ("occupancy_percent", "recorded_occupancy_percent")
_CALL = ("operator", "inputs", "dtype")
KERNEL_COLUMNS: tuple[str, ...] = ("category", *_CALL, "module", "kernel", "bound_by", "calls", "time_us")
KERNEL_COLUMNS += ("idle_us", "gap_before_us", *_LAUNCH, *_OCCUPANCY)
GEMM_COLUMNS: tuple[str, ...] = ("operator", "inputs", *SHAPE_COLUMNS, "calls", "time_us", "series", "kernel")
GEMM_COLUMNS += ("kernel_us", "bound_by", "grid_x", "grid_y", "grid_z", "blocks_per_sm")
_TEXTS = {*_CALL, "category", "module", "kernel", "bound_by", "layout"}


def _frame(rows: list[tuple[Any, ...]], columns: Sequence[str]) -> pd.DataFrame:
    """Numbers are floats, so that NaN can stand for what is not known."""
    values = zip(*rows, strict=True) if rows else [()] * len(columns)
    kinds = {name: object if name in _TEXTS else float for name in columns}
    return pd.DataFrame({n: np.array(v, kinds[n]) for n, v in zip(columns, values, strict=True)})


def _groups(*columns: Ints) -> tuple[list[tuple[int, ...]], Ints]:
    """The distinct rows of some columns, and each row's index among them."""
    group = np.zeros(len(columns[0]), np.intp)
    for column in columns:
        group = pd.factorize(group * (int(column.max(initial=0)) + 3) + column + 2)[0]
    first = np.unique(group, return_index=True)[1]
    return list(zip(*(column[first].tolist() for column in columns), strict=True)), group


def kernel_table(
    work: Spans,
    tied: Attribution,
    operators: Sequence[Operator],
    kernels: Sequence[Kernel],
    gap_before: Floats,
    sm_count: int,
) -> pd.DataFrame:
    """A row for each kernel and grid, under each operator, shape and module."""
    callers = [*operators, Operator(GRAPH), Operator(NO_OPERATOR)]
    caller = np.where(tied.in_graph, -2, take(tied.operators["label"], tied.operator))
    keys, group = _groups(caller, tied.module, work["label"])
    sums = (np.bincount(group, weights).tolist() for weights in (None, work["time"], gap_before))
    paths, rows = [*tied.module_paths, ""], []
    for (called, module, label), calls, time_us, gap_us in zip(keys, *sums, strict=True):
        op, kernel = callers[called], kernels[label]
        computes = kernel.category == COMPUTE
        bound = bound_by(kernel, op.gemm, op.dtype, time_us / calls, sm_count) if computes else ""
        idle_us = None if kernel.idle_share is None else kernel.idle_share * time_us
        where = kernel.category, op.name, op.inputs, op.dtype, paths[module] or op.hierarchy, kernel.name
        launch = (getattr(kernel, name) for name in (*_LAUNCH, *_OCCUPANCY))
        rows.append((*where, bound, calls, time_us, idle_us, gap_us, *launch))
    return _frame(sorted(rows, key=lambda row: -row[KERNEL_COLUMNS.index("time_us")]), KERNEL_COLUMNS)


def operator_table(tied: Attribution, operators: Sequence[Operator]) -> pd.DataFrame:
    """CPU time, less that of the operators inside."""
    spans, inner = tied.operators, tied.parents != NONE
    own_us = spans["time"] - np.bincount(tied.parents[inner], spans["time"][inner], len(spans))
    sums = (np.bincount(spans["label"], each, len(operators)).tolist() for each in (None, own_us.clip(0)))
    totals: dict[tuple[str, str, str], tuple[float, float]] = {}
    for op, calls, cpu_us in zip(operators, *sums, strict=True):
        if calls:
            earlier = totals.get(call := (op.name, op.inputs, op.dtype), (0, 0))
            totals[call] = earlier[0] + calls, earlier[1] + cpu_us
    rows = sorted(((*call, *total) for call, total in totals.items()), key=lambda row: -row[-1])
    return _frame(rows, (*_CALL, "calls", "cpu_us"))


def gemm_table(
    work: Spans, tied: Attribution, operators: Sequence[Operator], kernels: Sequence[Kernel], sm_count: int
) -> pd.DataFrame:
    """A row for each shape and main kernel. `time_us` is of all that the calls launched."""
    spans = tied.operators
    is_gemm = np.array([op.gemm is not None for op in operators], bool)[spans["label"]]
    # Under autocast a product calls itself again, with the dtype that it runs in.
    outer = tied.parents[is_gemm]
    is_gemm[outer[outer != NONE]] = False
    calls = np.flatnonzero(is_gemm)
    calls = calls[np.lexsort((spans["start"][calls], spans["place"][calls]))]
    launched = np.flatnonzero(tied.operator != NONE)
    time_us = np.bincount(tied.operator[launched], work["time"][launched], len(spans))[calls]
    computes = np.array([kernel.category == COMPUTE for kernel in kernels], bool)
    launched = launched[computes[work["label"][launched]]]
    multiplies = np.array([names.multiplies_matrices(kernel.name) for kernel in kernels], bool)
    launched = launched[np.lexsort((work["time"][launched], multiplies[work["label"][launched]]))]
    main = np.full(len(spans), NONE)
    np.maximum.at(main, tied.operator[launched], np.arange(len(launched)))
    main = take(launched, main[calls])
    keys, group = _groups(spans["label"][calls], take(work["label"], main))
    weights = None, time_us, _starts_series(group), np.append(work["time"], 0)[main]
    rows = []
    for (label, ran), count, total_us, series, kernel_us in zip(
        keys, *(np.bincount(group, each).tolist() for each in weights), strict=True
    ):
        op, kernel = operators[label], Kernel(COMPUTE, "") if ran == NONE else kernels[ran]
        if gemm := op.gemm:
            shape = gemm.m, gemm.n, gemm.k, gemm.batch, op.dtype, gemm.layout or names.layout_of(kernel.name)
            times = None if ran == NONE else total_us, series, kernel.name, kernel_us
            bound = "" if ran == NONE else bound_by(kernel, gemm, op.dtype, kernel_us / count, sm_count)
            launch = *(kernel.grid or (None,) * 3), kernel.blocks_per_sm
            rows.append((op.name, op.inputs, *shape, count, *times, bound, *launch))
    return _frame(rows, GEMM_COLUMNS).sort_values("time_us", ascending=False, ignore_index=True)


def _starts_series(group: Ints) -> Floats:
    starts = np.ones(len(group))
    for apart in range(1, NEIGHBOURS + 1):
        starts[apart:][group[apart:] == group[:-apart]] = 0
    return starts
