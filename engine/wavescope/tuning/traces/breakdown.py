"""A trace's time by operator, shape, kernel or module."""

from collections.abc import Sequence

import pandas as pd

from wavescope.tuning.traces.names import short_name
from wavescope.tuning.traces.summary import COMPUTE, GAINS_FROM_WAVES

GROUPINGS = {
    "operator": ["operator"],
    "shape": ["operator", "inputs", "dtype"],
    "kernel": ["kernel"],
    "launch": ["operator", "inputs", "dtype", "kernel", "blocks"],
    "module": ["module"],
}
_AVERAGED = ("blocks_per_sm", "waves", "last_wave_fill")


def breakdown(kernels: pd.DataFrame, by: str, category: str = COMPUTE) -> pd.DataFrame:
    """Longest first. Where a row holds several launches, each weighs in its waves by its time."""
    rows, keys = kernels[kernels["category"] == category], GROUPINGS[by]
    rows = rows.assign(kernel=rows["kernel"].map(short_name))
    if category != COMPUTE:
        keys = [key for key in keys if key != "blocks"]
        return _with_share(_summed(rows, keys, ["calls", "time_us"]))
    parts = {f"{name} sum": rows[name] * rows["time_us"] for name in _AVERAGED}
    parts |= {f"{name} time": rows["time_us"].where(rows[name].notna()) for name in _AVERAGED}
    parts["worth_chasing_us"] = rows["idle_us"] * rows["bound_by"].isin(GAINS_FROM_WAVES)
    sums = _summed(rows.assign(**parts), keys, ["calls", "time_us", "idle_us", *parts])
    resident, waves, fill = (sums[f"{name} sum"] / sums[f"{name} time"] for name in _AVERAGED)
    longest = _summed(rows, [*keys, "bound_by"], ["time_us"]).drop_duplicates(keys)
    table = _with_share(sums[[*keys, "calls", "time_us"]]).assign(
        resident_blocks=resident.round(1),
        waves=waves.round(1),
        last_wave_fill_percent=100 * fill,
        idle_at_most_us=sums["idle_us"].round(3),
        worth_chasing_us=sums["worth_chasing_us"],
    )
    table = table.merge(longest[[*keys, "bound_by"]], on=keys)
    # A kernel's long name would push the figures out of sight.
    return table[[*table.columns.drop("kernel"), "kernel"]] if by == "launch" else table


def most_to_gain(kernels: pd.DataFrame, count: int) -> pd.DataFrame:
    """The launches whose idle SMs cost most, of those that fuller waves would speed up."""
    rows = breakdown(kernels[kernels["bound_by"].isin(GAINS_FROM_WAVES) & (kernels["idle_us"] > 0)], "launch")
    rows = rows.drop(columns=["share_percent", "worth_chasing_us"])
    return rows.sort_values("idle_at_most_us", ascending=False, ignore_index=True).head(count)


def by_bound(kernels: pd.DataFrame) -> pd.DataFrame:
    rows = _summed(kernels[kernels["category"] == COMPUTE], ["bound_by"], ["calls", "time_us", "idle_us"])
    return _with_share(rows).rename(columns={"idle_us": "idle_at_most_us"})


def gaps(kernels: pd.DataFrame) -> pd.DataFrame:
    """The time in which the GPU had nothing to do, by the operator whose work ended the wait."""
    return _summed(kernels[kernels["gap_before_us"] > 0], ["operator"], ["gap_before_us"], "gap_before_us")


def cpu_time(operators: pd.DataFrame, by: str) -> pd.DataFrame:
    return _summed(operators, GROUPINGS[by], ["calls", "cpu_us"], "cpu_us")


def _summed(
    rows: pd.DataFrame, keys: list[str], columns: Sequence[str], order: str = "time_us"
) -> pd.DataFrame:
    sums = rows.groupby(keys, dropna=False)[list(columns)].sum(min_count=1).reset_index()
    return sums.sort_values(order, ascending=False, kind="stable", ignore_index=True)


def _with_share(rows: pd.DataFrame) -> pd.DataFrame:
    shares = 100 * rows["time_us"] / rows["time_us"].sum()
    return rows.assign(share_percent=shares).rename(columns={"calls": "launches"})
