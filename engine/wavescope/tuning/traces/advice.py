"""What to change, each with the most that it could save. Stakes of one call overlap, so they do not add."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Any

import pandas as pd

from wavescope.tuning.shapes.geometry import Launch
from wavescope.tuning.traces import names
from wavescope.tuning.traces.kernels import TINY_US, idle_share
from wavescope.tuning.traces.operators import GEMMS, element_bytes
from wavescope.tuning.traces.summary import GAINS_FROM_WAVES
from wavescope.tuning.traces.tiling import Tiling, tiling_of

KINDS = WAVE_EDGE, PART_WAVE, ALIGNMENT, SMALL_PRODUCTS = (
    "past a wave's edge",
    "less than a wave",
    "alignment",
    "small products",
)
EDGE_FILL = 0.5  # a last wave up to this full is "just past" the one before
LEAST_IDLE = 0.1  # of a kernel's time; less is not worth changing a size for
LOAD_BYTES = 16  # tensor-core kernels load this much at a time, if every row starts on such a boundary
LEAST_SERIES = 3
SMALL_US = 3 * TINY_US
_TENSOR_DTYPES = ("float16", "bfloat16", "int8", "float8")

Row = Any  # of the table of products or of kernels


@dataclass(frozen=True, slots=True)
class Advice:
    kind: str
    operator: str
    inputs: str
    calls: int
    time_us: float
    stake_us: float
    finding: str
    change: str


@dataclass(frozen=True, slots=True)
class Pace:
    """The most operations and elements a microsecond that any product of one dtype reached in this trace."""

    operations: float
    traffic: float

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Pace":
        return cls(*(max(amount(row) / row.time_us for row in rows) for amount in (_operations, _traffic)))

    def stake_us(self, row: Row) -> float:
        return float(row.time_us - max(_operations(row) / self.operations, _traffic(row) / self.traffic))


def _operations(row: Row) -> float:
    return float(2 * row.calls * row.batch * row.m * row.n * row.k)


def _traffic(row: Row) -> float:
    return float(row.calls * row.batch * (row.m * row.k + row.k * row.n + row.m * row.n))


def advise(kernels: pd.DataFrame, gemms: pd.DataFrame, sm_count: int) -> pd.DataFrame:
    """Largest stake first."""
    by_dtype: dict[str, list[Row]] = defaultdict(list)
    for row in gemms[gemms["time_us"] > 0].itertuples():
        by_dtype[str(row.dtype)].append(row)
    found: list[Advice] = []
    tiled = set()
    for dtype, rows in by_dtype.items():
        tensor_cores = dtype.startswith(_TENSOR_DTYPES) or any(
            names.uses_tensor_cores(r.kernel) for r in rows
        )
        pace, any_aligned = Pace.of(rows), not all(map(_misaligned, rows))
        for row in rows:
            found += _alignment(row, pace if any_aligned else None) if tensor_cores else ()
            found += _small_products(row, pace, sm_count)
            if sm_count and (tiling := _tiling(row, sm_count)):
                tiled.add((row.inputs, row.kernel))
                found += _gemm_waves(row, tiling, sm_count)
    found += _other_waves(kernels, tiled, sm_count)
    best = sorted((advice for advice in found if advice.stake_us > 0), key=lambda advice: -advice.stake_us)
    return pd.DataFrame(map(astuple, best), columns=[field.name for field in fields(Advice)])


def _advice(kind: str, row: Row, stake_us: float, finding: str, change: str) -> Advice:
    return Advice(kind, row.operator, row.inputs, int(row.calls), row.time_us, stake_us, finding, change)


def _tiling(row: Row, sm_count: int) -> Tiling | None:
    if math.isnan(row.grid_x):
        return None
    sizes = {"m": int(row.m), "n": int(row.n), "batch": int(row.batch)}
    grid = [int(row.grid_x), int(row.grid_y), int(row.grid_z)]
    return tiling_of(row.kernel, sizes, grid, sm_count * _resident(row))


def _resident(row: Row) -> int:
    return 1 if math.isnan(row.blocks_per_sm) else int(row.blocks_per_sm)


def _wave_kind(launch: Launch, idle: float) -> str | None:
    if idle < LEAST_IDLE or (launch.waves > 1 and launch.last_wave_fill > EDGE_FILL):
        return None
    return WAVE_EDGE if launch.waves > 1 else PART_WAVE


def _how_full(launch: Launch, what: str, sm_count: int) -> str:
    if launch.grid < sm_count:
        return f"With {launch.grid:,} {what}, {sm_count - launch.grid:,} of {sm_count:,} SMs have no work."
    if launch.waves == 1:
        return f"{launch.grid:,} {what} fill {launch.last_wave_fill:.0%} of one wave of {launch.sm_count:,}."
    return (
        f"{launch.grid:,} {what} take {launch.waves:,} waves of {launch.sm_count:,}, "
        f"and the last is {launch.last_wave_fill:.0%} full."
    )


def _gemm_waves(row: Row, tiling: Tiling, sm_count: int) -> Iterator[Advice]:
    launch = tiling.launch()
    idle = idle_share(launch.grid, tiling.at_once if tiling.persistent else sm_count)
    if row.bound_by not in GAINS_FROM_WAVES or not (kind := _wave_kind(launch, idle)):
        return
    split = f" (k in {tiling.split_k} parts)" * (tiling.split_k > 1)
    finding = _how_full(
        launch, f"tile{'s' * (launch.grid > 1)} of {tiling.tile['m']}×{tiling.tile['n']}{split}", sm_count
    )
    blocks = int(row.grid_x * row.grid_y * row.grid_z)
    if tiling.persistent:
        finding += f" The grid has {blocks:,} blocks, which are taken to loop over the tiles."
    elif blocks > launch.grid:
        finding += f" The grid is padded to {blocks:,} blocks, which hides some of the idle time."
    offers = _offer(tiling, "Shrink", launch.waves - 1), _offer(tiling, "Grow", launch.waves)
    yield _advice(
        kind, row, idle * row.kernel_us, finding, " ".join(filter(None, offers)) or "Tune a smaller tile."
    )


def _offer(tiling: Tiling, verb: str, waves: int) -> str:
    sizes = []
    for dim, size in tiling.filling(waves):
        fill = tiling.launch(**{dim: size}).last_wave_fill
        sizes.append(f"{dim} from {tiling.sizes[dim]:,} to {size:,} ({fill:.0%} full)")
    return f"{verb} {', or '.join(sizes)}, for {waves:,} wave{'s' * (waves > 1)}." if sizes else ""


def _other_waves(kernels: pd.DataFrame, tiled: set[tuple[str, str]], sm_count: int) -> Iterator[Advice]:
    """Where no tile is known, the sizes are numbers of blocks."""
    wasteful = kernels[kernels["bound_by"].isin(GAINS_FROM_WAVES) & (kernels["idle_us"] > 0)]
    keys = ["operator", "inputs", "kernel", "blocks", "blocks_per_sm"]
    sums = wasteful.groupby(keys, dropna=False, as_index=False)[["calls", "time_us", "idle_us"]].sum()
    rows: Iterator[Row] = sums.itertuples()
    for row in rows:
        launch = Launch(int(row.blocks), 0, sm_count * _resident(row))
        kind = _wave_kind(launch, row.idle_us / row.time_us)
        if not kind or (row.operator in GEMMS and (row.inputs, row.kernel) in tiled):
            continue
        finding = _how_full(
            launch, f"block{'s' * (launch.grid > 1)} of {names.function(row.kernel)}", sm_count
        )
        if kind == PART_WAVE:
            even = math.ceil(launch.grid / sm_count) * sm_count
            change = (
                f"Give it more work a call, or split its work finer: {even:,} blocks load every SM alike."
            )
        else:
            below, above = ((launch.waves - fewer) * launch.sm_count for fewer in (1, 0))
            change = (
                f"Shrink the work by {1 - below / launch.grid:.0%} to {below:,} blocks, "
                f"or grow it by {above / launch.grid - 1:.0%} to {above:,}."
            )
        yield _advice(kind, row, row.idle_us, finding, change)


def _misaligned(row: Row) -> dict[str, int]:
    """The lengths of contiguous rows that break wide loads. A vector is no tensor-core product anyway."""
    layout = row.layout or "nn"
    contiguous = {"m" if layout[0] == "t" else "k", "k" if layout[1] == "t" else "n", "n"}
    sizes = {dim: int(getattr(row, dim)) for dim in sorted(contiguous)}
    unit = LOAD_BYTES // element_bytes(row.dtype)
    return {dim: size for dim, size in sizes.items() if size % unit and min(row.n, row.k) > 1}


def _alignment(row: Row, pace: Pace | None) -> Iterator[Advice]:
    """With no aligned product to go by, all of the time is at stake."""
    if odd := _misaligned(row):
        unit = LOAD_BYTES // element_bytes(row.dtype)
        sizes = " and ".join(f"{dim}={size:,}" for dim, size in odd.items())
        finding = (
            f"{sizes} {'is not a multiple' if len(odd) == 1 else 'are not multiples'} of {unit}, so "
            f"{row.dtype} rows miss the {LOAD_BYTES}-byte boundaries that fast tensor-core loads need."
        )
        padded = " and ".join(f"{dim} to {math.ceil(size / unit) * unit:,}" for dim, size in odd.items())
        yield _advice(ALIGNMENT, row, pace.stake_us(row) if pace else row.time_us, finding, f"Pad {padded}.")


def _small_products(row: Row, pace: Pace, sm_count: int) -> Iterator[Advice]:
    length, mean_us = row.calls / row.series, row.time_us / row.calls
    under_a_wave = row.grid_x * row.grid_y * row.grid_z < sm_count
    if length >= LEAST_SERIES and (under_a_wave or mean_us < SMALL_US):
        finding = f"About {length:,.0f} equal products of {mean_us:,.1f} µs each run close together."
        change = (
            "If none needs another's result, stack them into one torch.bmm, "
            "or join their weights where they share an input."
        )
        # The best pace may be these products' own, so at least the launches that would go are at stake.
        launches_us = (row.calls - row.series) * min(mean_us, TINY_US / 2)
        yield _advice(SMALL_PRODUCTS, row, max(pace.stake_us(row), launches_us), finding, change)
