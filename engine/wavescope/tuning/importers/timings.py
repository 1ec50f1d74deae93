"""What every importer gives back, and the steps that they share."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from wavescope.errors import LimitError, WavescopeError
from wavescope.files.tables import Table, column_name
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.shapes.geometry import Floats
from wavescope.tuning.shapes.mapping import KernelMapping, key

MAX_DISTINCT = 200_000  # each is built in Python
IMPOSSIBLE = "the file gives a latency of"
_PLAUSIBLE_US = (1e-6, 1e12)
_CONFIG_NAMES = {f"{start}{name}": f"num_{name}" for start in ("", "num") for name in ("warps", "stages")}
_CONFIG_NAMES |= {"group_size_m": "group_m", "splitk": "split_k"}
_TILE_NAME = re.compile(r"(?:b|(?:block|tile|cta)_?(?:size_?)?)([mnk])")


@dataclass(frozen=True, slots=True)
class Timings:
    """`rows` has one row for each data row of the file, in order.

    Its columns are `shape` and `config` (JSON), `latency_us`, `spread`, `status`, `reason` and `crashed`.
    """

    mapping: KernelMapping
    rows: pd.DataFrame
    device: str = ""
    sm_count: int = 0
    notes: Sequence[str] = ()
    """What was assumed or left out."""
    baselines: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Rows of `tuning_baselines`."""
    device_note: str = ""
    grid_note: str = ""
    """Notes that no longer hold once the user gives `--gpu` or `--grid`. Otherwise they join `notes`."""

    @property
    def trials(self) -> pd.DataFrame:
        """One row for each shape and config: the median of its repeats, or its failure if none ran."""
        rows = self.rows.reset_index(drop=True)
        shape, config = pd.factorize(rows["shape"])[0], pd.factorize(rows["config"])[0]
        cell = pd.factorize(shape * (config.max(initial=0) + 1) + config)[0]
        ok = (rows["status"] == "ok").to_numpy(dtype=bool)
        counted = ok | (np.bincount(cell, ok) == 0)[cell]
        # Logs repeat rows verbatim, and a copy is not a second measurement.
        kept = pd.DataFrame({"cell": cell, "us": rows["latency_us"]})[counted].drop_duplicates()
        groups = kept.groupby("cell")["us"]
        first = rows.take(kept.drop_duplicates("cell").sort_values("cell").index).reset_index(drop=True)
        median, repeats = groups.median().to_numpy(), groups.size().to_numpy()
        across = (groups.quantile(0.8) - groups.quantile(0.2)).to_numpy() / median
        spread = np.fmax(first["spread"].to_numpy(dtype=float), np.where(repeats > 1, across, np.nan))
        text = dict.fromkeys(("shape", "config", "status", "reason"), "str")
        return first.astype(text).assign(latency_us=median, spread=spread, repeats=repeats)


@dataclass(frozen=True, slots=True)
class Source:
    """The file that is being read, and what the user said of it."""

    name: str
    options: ImportOptions
    need_latency: bool = True


class Importer(NamedTuple):
    layout: Literal["log", "json", "table"]
    """What `read` takes: the file's path, its parsed JSON, or a `Table`."""
    recognises: Callable[[Sequence[str], ImportOptions], bool]
    """From the keys in a log's first line, a JSON object's keys, or a table's column names."""
    read: Callable[[Any, Source], Timings]


def has_fields(*needed: str) -> Callable[[Sequence[str], ImportOptions], bool]:
    return lambda names, _: set(needed) <= set(names)


def timing_rows(
    shapes: Any, configs: Any, latency_us: Floats, spread: Floats | float = np.nan, reason: Any = None
) -> pd.DataFrame:
    """Rows for `Timings`. A latency that is missing, infinite or not positive marks a failure."""
    ran = np.isfinite(latency_us) & (latency_us > 0)
    if (latency_us[ran] != latency_us[ran].clip(*_PLAUSIBLE_US)).any():
        span = f"{latency_us[ran].min():.3g} to {latency_us[ran].max():.3g} µs"
        raise TuningError(f"Latencies run from {span}, which no kernel takes. Check the unit.")
    rows = pd.DataFrame({"shape": shapes, "config": configs, "latency_us": np.where(ran, latency_us, np.nan)})
    why = np.where(ran, np.array(None), "no latency was recorded" if reason is None else reason)
    impossible = np.isfinite(latency_us) & (latency_us <= 0)
    if reason is None:
        why[impossible] = [f"{IMPOSSIBLE} {value:g} µs" for value in latency_us[impossible]]
    status = pd.Categorical.from_codes((~ran).astype(np.int8), pd.Index(["ok", "failed", "wrong"]))
    return rows.assign(spread=spread, status=status, reason=why, crashed=False)


def unused_note(table: Table, used: Collection[str]) -> list[str]:
    unused = table.unused_columns(used)
    return [f"Columns not used: {', '.join(unused)}."] * bool(unused)


def mark_wrong(rows: pd.DataFrame, wrong: Any, reason: Any) -> pd.DataFrame:
    wrong = np.asarray(wrong) & (rows["status"] == "ok").to_numpy()
    return rows.assign(
        status=rows["status"].mask(wrong, "wrong"), reason=np.where(wrong, reason, rows["reason"])
    )


def keyed(frame: pd.DataFrame, build: Callable[[dict[str, Any]], Mapping[str, Any]], source: str) -> Any:
    """`key(build(row))` for each row, built once for each distinct one. The index holds line numbers."""
    if frame.columns.empty:
        return np.full(len(frame), key(build({})), dtype=object)
    group = frame.groupby(list(frame.columns), sort=False, dropna=False, observed=True).ngroup().to_numpy()
    distinct = frame.iloc[np.unique(group, return_index=True)[1]]
    if len(distinct) > MAX_DISTINCT:
        raise LimitError(
            f"{source} has over {MAX_DISTINCT:,} distinct shapes or configs, which is the limit."
        )
    texts = []
    for line, values in zip(distinct.index, distinct.to_numpy(dtype=object).tolist(), strict=True):
        try:
            texts.append(key(build(dict(zip(distinct.columns, values, strict=True)))))
        except WavescopeError as error:
            raise type(error)(f"{source}, line {line}: {error}") from error
    codes, names = pd.factorize(np.array(texts, dtype=object))
    return pd.Categorical.from_codes(codes[group], pd.Index(names, dtype="str"))


def config_name(title: str) -> str:
    """`BLOCK_SIZE_M`, `BLOCK-M` and `BM` are all `block_m`."""
    name = column_name(title)
    tile = _TILE_NAME.fullmatch(name)
    return f"block_{tile[1]}" if tile else _CONFIG_NAMES.get(name, name)


def relative_spread(times: Sequence[float]) -> float:
    ordered = sorted(times)
    if len(ordered) < 2 or not ordered[0] > 0:
        return float("nan")
    low, middle, high = (ordered[round(share * (len(ordered) - 1))] for share in (0.2, 0.5, 0.8))
    return (high - low) / middle


def choose_kernel(names: Sequence[str], wanted: str | None) -> str:
    distinct = list(dict.fromkeys(names))
    if wanted in distinct or (len(distinct) == 1 and not wanted):
        return wanted or distinct[0]
    several = "A run holds one kernel, and these timings hold several"
    problem = f"No kernel is named {wanted!r}" if wanted else several
    raise TuningError(f"{problem}. Choose with --kernel from: {', '.join(distinct[:30])}.")


def whole_columns(table: Table, names: Collection[str], others: Sequence[str] = ()) -> pd.DataFrame:
    """The named columns that the table has: `names` as whole numbers (NaN where empty), `others` as text."""
    frame = table.cells[[name for name in others if name in table.cells]]
    return frame.assign(**{name: table.numbers(name, whole=True) for name in names if name in table.cells})
