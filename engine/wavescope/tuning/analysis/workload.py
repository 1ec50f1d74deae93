"""Total time of a weighted list of shapes, under a model's picks and under the config in use today."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from wavescope.errors import LimitError
from wavescope.files.tables import parse_table
from wavescope.tuning.analysis.baselines import (
    as_timed,
    caveats,
    latency_beside_picks,
    require_triton_moe,
    untimed_weights,
)
from wavescope.tuning.analysis.picking import assumptions
from wavescope.tuning.analysis.predicting import Vocabulary, as_the_model_spells, options_for
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers import plain
from wavescope.tuning.importers.moe_files import read_moe_file
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.importers.timings import config_name
from wavescope.tuning.importers.tuners import parse_json
from wavescope.tuning.model.model import Model
from wavescope.tuning.shapes.geometry import Floats, Ints, Shapes, wave_counts
from wavescope.tuning.shapes.labels import config_label, describe, read_value
from wavescope.tuning.shapes.mapping import VENDOR, Config, Shape, checked_size

MAX_CALLS = 20_000
_WEIGHTS = ("weight", "weights", "count", "calls", "frequency")
_NAMES = ("name", "layer", "label")


@dataclass(frozen=True, slots=True)
class Call:
    shape: Shape
    weight: float = 1
    name: str = ""
    current: Config | None = None
    unused_columns: Sequence[str] = field(default=(), kw_only=True)
    measured_us: float | None = None
    """Of one call, where the shape comes from a profiler trace."""


@dataclass(frozen=True, slots=True)
class Totals:
    """Every latency here is predicted, but for a column `measured_us`."""

    rows: pd.DataFrame
    current: str
    pick_us: float
    current_us: float
    error: float
    assumed: Sequence[str]

    @property
    def speed_up(self) -> float:
        return self.current_us / self.pick_us

    @property
    def within_noise(self) -> bool:
        return abs(self.speed_up - 1) <= self.error


def read_calls(
    text: str, source: str, model: Vocabulary, decimal: str | None = None, fixed: Shape | None = None
) -> list[Call]:
    """A table of shapes, with optional columns `weight`, `name`, and the config that each runs today.

    `fixed` has sizes that the table may leave out.
    """
    mapping = model.mapping
    spelling = {dim.lower() for dim in mapping.dims}
    given = {dim.lower(): str(size) for dim, size in (fixed or {}).items()}
    needed = [dim.lower() for dim in mapping.required_dims if dim.lower() not in given]
    options = options_for(model, ImportOptions(shape=given))
    # Columns pasted from a terminal are set apart by spaces alone.
    text = text if re.search(r"[,;\t|]", text) else re.sub(r"(?<=\S) +(?=\S)", ",", text)
    found = parse_table(
        text, source, lambda n: set(needed) <= set(plain.plain_names(n, options)), ", ".join(needed), decimal
    )
    table = plain.respelt(found, options)
    cells = table.cells
    if len(cells) > MAX_CALLS:
        raise LimitError(f"{source} lists {len(cells):,} shapes; the limit is {MAX_CALLS:,}.")
    specialization = [name for name in cells.columns if plain.is_specialization(name)]
    dims = [name for name in cells.columns if name in spelling]
    shapes = plain.shape_column(table, mapping if mapping.is_built_in else None, dims, specialization)
    knobs = [n for n in cells.columns.drop([*dims, *specialization]) if plain.is_knob(n) or n == VENDOR]
    current = as_the_model_spells(model, plain.config_column(table, knobs)) if knobs else [None] * len(cells)
    weights = next((table.numbers(name) for name in _WEIGHTS if name in cells), np.ones(len(cells)))
    if (bad := ~((weights >= 0) & (weights < 1e15))).any():
        raise TuningError(
            f"{source}, line {cells.index[int(bad.argmax())]}: a weight must be a number, 0 or more."
        )
    if not weights.sum():
        raise TuningError(f"{source} lists no shape with a weight above 0.")
    names = next((cells[name] for name in _NAMES if name in cells), [""] * len(cells))
    used = [*dims, *specialization, *knobs, *_WEIGHTS, *_NAMES, ""]
    unused = [name for name in cells.columns if name not in used]
    rows = zip(as_the_model_spells(model, shapes), weights.tolist(), names, current, strict=True)
    return [Call(*row, unused_columns=unused) for row in rows]


def column_notes(calls: Sequence[Call]) -> list[str]:
    """A misspelt `weight` would otherwise make every weight 1, with no sign."""
    unused = calls[0].unused_columns if calls else ()
    return [f"Columns not used: {', '.join(unused)}. The column of weights is named weight."] * bool(unused)


def read_config(text: str, model: Vocabulary) -> Config:
    """A config as its label (`128x64x32 w4 s3`), as `NAME=VALUE` pairs, or `vendor`."""
    tidy = " ".join(re.sub(r"(?<=\d)[xX](?=\d)", "×", text).split())
    for config in model.configs:
        if tidy.lower() in (config_label(config).lower(), VENDOR * (VENDOR in config)) and tidy:
            return config
    pairs = re.findall(r"""["']?(\w+)["']?\s*[=:]\s*["']?([\w.-]+)""", text)
    own = {config_name(name): name for config in model.configs for name in config}
    if unknown := [name for name, _ in pairs if config_name(name) not in own]:
        raise TuningError(
            f"This kernel's configs have no {unknown[0]}. They have: {', '.join(own.values())}."
        )
    config = {own[config_name(name)]: read_value(name, value) for name, value in pairs}
    for name in config.keys() & model.mapping.macro_keys:
        checked_size(name, config[name] or 1)  # a flag may be 0
    if not config or not (model.mapping.macro_keys & set(own.values())) - {"split_k"} <= config.keys():
        example = describe(next((c for c in model.configs if VENDOR not in c), model.configs[0]))
        raise TuningError(
            f"{text[:80]!r} is not a config of this kernel. Give its whole tile, as in: {example}"
        )
    matches = [known for known in model.configs if all(known.get(k) == v for k, v in config.items())]
    return matches[0] if len(matches) == 1 else config


def with_vllm(calls: Sequence[Call], texts: Mapping[str, str], model: Model) -> tuple[list[Call], list[str]]:
    """Each call with the config that a server would load for it, and notes.

    `texts` are, by name, a layer's main file and perhaps its `_down.json`.
    """
    require_triton_moe(model)
    files = [read_moe_file(parse_json(text, name), name) for name, text in texts.items()]
    mains, downs = [file for file in files if file.up], [file for file in files if file.down]
    if len(mains) != 1 or len(downs) > 1:
        raise TuningError(
            f"Give one layer's main MoE config file, not {' and '.join(texts)}. "
            "A _down.json configures the down projection alone, and is read together with its main file."
        )
    [main], down = mains, downs[0].down if downs else {}
    width = main.intermediate or 0
    ups = [call.shape.get("n") == 2 * width for call in calls]
    seconds = [call.shape.get("k") == width and not up for call, up in zip(calls, ups, strict=True)]
    notes = [note for file in files for note in file.notes]
    if width and not any(ups + seconds):
        notes.append(f"{main.name} is for an intermediate size of {width:,}, which no shape has.")
    nearest = model.batch([calls[0].shape]).specializations[0]
    notes += caveats(main.name, untimed_weights(main.weights, nearest))

    def configured(call: Call, is_down: bool) -> Call:
        tokens = model.mapping.complete(call.shape)["m"]
        config = _nearest(main.up, tokens)
        if down and is_down and (second := _nearest(down, tokens)):
            # Both GEMMs read one sorting of the rows, which is padded to the first's block_m.
            config = second if main.down else {**second, "block_m": config["block_m"]}
        return replace(call, current=as_timed(model, config))

    return list(map(configured, calls, seconds)), notes


def _nearest(entries: Mapping[int, Any], tokens: int) -> Any:
    return entries[min(entries, key=lambda count: abs(count - tokens))]


def total_time(
    model: Model, calls: Sequence[Call], current: Config | None = None, vendor: bool = True
) -> Totals:
    """Against `current`, or each call's own config, or else the one tile config that suits the list best."""
    shapes = [call.shape for call in calls]
    batch = model.batch(shapes)
    weight = np.array([call.weight for call in calls])
    winner, pick_us = model.winners(batch, vendor)
    if current is None and all(call.current for call in calls):
        title = "each shape's own config"
        configs = [call.current or {} for call in calls]
    else:
        title = config_label(current) if current else "the best single config for this list"
        configs = [current or _best_single(model, batch, weight)] * len(calls)
    current_us = latency_beside_picks(model, batch, configs, winner, pick_us)
    rows = {
        "name": [call.name for call in calls],
        "shape": [describe(call.shape) for call in calls],
        "weight": weight,
        "pick": [config_label(model.configs[index]) for index in winner],
        "pick_us": pick_us,
        **_measured(calls),
        "share_percent": 100 * weight * pick_us / (weight @ pick_us),
        **_waves(model, batch, winner),
        "current": [config_label(config) for config in configs],
        "current_us": current_us,
        "speed_up": current_us / pick_us,
        "saved_us": weight * (current_us - pick_us),
        "outside_timings": model.outside(batch),
    }
    totals = float(weight @ pick_us), float(weight @ current_us)
    return Totals(
        pd.DataFrame(rows), title, *totals, model.error, [*column_notes(calls), *assumptions(model, shapes)]
    )


def _measured(calls: Sequence[Call]) -> dict[str, Floats]:
    measured_us = np.array([call.measured_us for call in calls], float)
    return {} if np.isnan(measured_us).all() else {"measured_us": measured_us}


def _waves(model: Model, batch: Shapes, winner: Ints) -> dict[str, Floats]:
    """Of each shape's pick. A vendor library's are not known."""
    used, position = np.unique(winner, return_inverse=True)
    grid = batch.launches(model.configs_at(used))[0][np.arange(len(batch)), position]
    grid = np.where(model.is_vendor[winner], np.nan, grid)
    waves = wave_counts(grid, model.sm_count)
    return {"waves": waves, "last_wave_fill": grid / model.sm_count - (waves - 1)}


def _best_single(model: Model, batch: Shapes, weight: np.ndarray) -> Config:
    offered = np.flatnonzero(model.candidates(batch, vendor=bool(model.is_vendor.all())).any(axis=0))
    configs = model.configs_at(offered)
    return configs[int((weight @ model.predict(batch, configs)).argmin())]
