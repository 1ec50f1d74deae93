"""Read a trace into tables, totals and advice, and say what it lacks."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wavescope.tuning.errors import TuningError
from wavescope.tuning.traces import tables
from wavescope.tuning.traces.advice import advise
from wavescope.tuning.traces.attribution import Attribution, attribute, with_launch_grids
from wavescope.tuning.traces.device import Chosen, Device, choose_device, device_of
from wavescope.tuning.traces.files import rank_of
from wavescope.tuning.traces.kernels import kernel_of
from wavescope.tuning.traces.nesting import NONE
from wavescope.tuning.traces.operators import COUNTED_GEMMS, Operator, operator_of
from wavescope.tuning.traces.recording import read_recording
from wavescope.tuning.traces.summary import (
    CATEGORIES,
    COMMUNICATION,
    COMPUTE,
    COPY,
    GAINS_FROM_WAVES,
    Profile,
    Totals,
    TraceOptions,
)
from wavescope.tuning.traces.timeline import timeline

_OCCUPANCY_ROUNDING = 1  # the profiler records whole percents


def read_profile(
    path: Path, options: TraceOptions | None = None, progress: Callable[[float], None] = lambda share: None
) -> Profile:
    options = options or TraceOptions()
    recording = read_recording(path, progress)
    chosen = choose_device(recording, options.device)
    work = chosen.work
    if not len(work) and not recording.operator_labels:
        raise TuningError(
            " ".join([*recording.notes, f"{path.name} holds no operator or kernel of torch.profiler."])
        )
    tied = attribute(recording, work, chosen.process)
    labels = with_launch_grids(recording, work, tied)
    device = (
        device_of(recording.facts, chosen.index, labels, options.gpu, options.sms) if labels else Device()
    )
    operators = list(map(operator_of, recording.operator_labels))
    kernels = [kernel_of(label, device) for label in labels]
    category = np.array([CATEGORIES.index(kernel.category) for kernel in kernels], np.intp)
    wall, gap_before = timeline(work, category[work["label"]])
    by_kernel = tables.kernel_table(work, tied, operators, kernels, gap_before, device.sm_count)
    gemms = tables.gemm_table(work, tied, operators, kernels, device.sm_count)
    by_operator = tables.operator_table(tied, operators)
    totals = Totals(
        **_sums(by_kernel),
        gemm_calls=_gemm_calls(tied, operators, chosen),
        device=device.name,
        sm_count=device.sm_count,
        devices=chosen.among,
        rank=rank_of(path),
        steps=tied.steps,
        timeline=wall,
        cut_off=recording.cut_off,
        notes=[*recording.notes, *device.notes, *_lacks(by_kernel, by_operator)],
    )
    return Profile(totals, by_kernel, by_operator, gemms, advise(by_kernel, gemms, device.sm_count))


def _sums(rows: pd.DataFrame) -> dict[str, Any]:
    def total(column: str, where: Any) -> float:
        return round(float(np.nansum(rows[column].to_numpy()[where])), 3)

    category = rows["category"].to_numpy()
    has_waves = rows["idle_us"].notna().any()
    gains = rows["bound_by"].isin(GAINS_FROM_WAVES).to_numpy()
    return {
        "kernels": int(total("calls", category != COPY)),
        "kernel_time_us": total("time_us", category != COPY),
        "compute_time_us": total("time_us", category == COMPUTE),
        "communication_time_us": total("time_us", category == COMMUNICATION),
        "copy_time_us": total("time_us", category == COPY),
        "idle_bound_us": total("idle_us", category == COMPUTE) if has_waves else None,
        "idle_worth_chasing_us": total("idle_us", gains) if has_waves else None,
    }


def _gemm_calls(tied: Attribution, operators: Sequence[Operator], chosen: Chosen) -> int:
    counted = np.array([op.name in COUNTED_GEMMS for op in operators], bool)[tied.operators["label"]]
    if len(chosen.among) > 1:  # only its kernels tell which GPU a call was for
        counted = counted[np.unique(tied.operator[tied.operator != NONE])]
    return int(counted.sum())


def _lacks(kernels: pd.DataFrame, operators: pd.DataFrame) -> Iterator[str]:
    """What was not recorded, and how to record it."""
    activities = "activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]"
    compute = kernels[kernels["category"] == COMPUTE]
    if kernels.empty:
        yield f"No work ran on a GPU, so only CPU time is shown. On a GPU, record with {activities}."
    if operators.empty:
        yield f"The trace has no operators, so kernels have no sizes. Record with {activities}."
    elif not (operators["inputs"] != "").any():
        yield "The trace has no sizes, so products get no advice on them. Record with record_shapes=True."
    if compute.empty:
        return
    if gridless := int(compute["calls"][compute["blocks"].isna()].sum()):
        yield (
            f"{gridless:,} of {int(compute['calls'].sum()):,} compute kernels have no grid, so their "
            "waves are not known. On ROCm, record CPU activity too: grids are kept with the launch calls."
        )
    if (compute["blocks"].notna() & compute["registers"].isna()).any():
        yield (
            "The trace has grids but no registers, as on ROCm, so resident blocks are not known and a wave "
            "counts as one block an SM. `rocprofv3 --kernel-trace` records registers."
        )
    if replayed := int(compute["calls"][compute["operator"] == tables.GRAPH].sum()):
        yield (
            f"{replayed:,} kernels ran in CUDA graphs, which hide their operators and sizes. "
            "Record once without graphs; in vLLM, with --enforce-eager."
        )
    if len(operators) and not (compute["module"] != "").any():
        yield "The trace names no modules. Record with with_stack=True."
    # The profiler records 0 for any kernel with more than 48 KiB of shared memory.
    ours, theirs = compute["occupancy_percent"], compute["recorded_occupancy_percent"]
    if differing := int(compute["calls"][(theirs > 0) & ((ours - theirs).abs() > _OCCUPANCY_ROUNDING)].sum()):
        yield f"For {differing:,} kernels our occupancy differs from the profiler's, so waves may be off."
