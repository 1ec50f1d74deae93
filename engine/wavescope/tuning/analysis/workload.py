"""Total time of a weighted list of shapes, under a model's picks and under the config in use today."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from wavescope.tuning.analysis.baselines import (
    as_timed,
    caveats,
    latency_beside_picks,
    require_triton_moe,
    untimed_weights,
)
from wavescope.tuning.analysis.picking import assumptions
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers.moe_files import read_moe_file
from wavescope.tuning.importers.tuners import parse_json
from wavescope.tuning.model.model import Model
from wavescope.tuning.shapes.geometry import Floats, Ints, Shapes, wave_counts
from wavescope.tuning.shapes.labels import config_label, describe, duration
from wavescope.tuning.shapes.mapping import VENDOR, Config, Shape, key
from wavescope.verdicts import NO_VERDICT, Verdict, judge_speed_up

MAX_CALLS = 20_000
_BEST_SINGLE = "the best single config for this list"
_REACH = 2  # a tile size this many times beyond the timed ones can still be estimated


@dataclass(frozen=True, slots=True)
class Call:
    shape: Shape
    weight: float = 1
    name: str = ""
    current: Config | None = None
    list_notes: Sequence[str] = field(default=(), kw_only=True)
    """What was assumed or left out in reading the list that it came from."""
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
    warnings: Sequence[str] = ()
    doubts: Sequence[str] = ()
    """Any one withholds the verdict."""

    @property
    def speed_up(self) -> float:
        return self.current_us / self.pick_us

    @property
    def verdict(self) -> Verdict:
        return NO_VERDICT if self.doubts else judge_speed_up(self.speed_up, self.error)

    @property
    def within_noise(self) -> bool:
        return judge_speed_up(self.speed_up, self.error) == "within noise"

    @property
    def answer(self) -> str:
        ours, theirs = duration(self.pick_us), duration(self.current_us)
        if self.doubts:
            return f"No verdict. {self.doubts[0]} With our picks the predicted total is {ours}."
        if self.within_noise:
            return (
                f"No gain beyond noise: the predicted total is {ours} with our picks, and {theirs} with "
                f"{self.current}."
            )
        if self.verdict == "worse":
            return f"Keep {self.current}: its predicted total is {theirs}, and that of our picks {ours}."
        return (
            f"Our picks are predicted to run these shapes {self.speed_up:.2f}× as fast as {self.current}: "
            f"{ours} in place of {theirs}."
        )


def list_notes(calls: Sequence[Call]) -> list[str]:
    return list(calls[0].list_notes) if calls else []


def matching(config: Config, configs: Sequence[Config]) -> list[Config]:
    """Those that agree with all that `config` states."""
    return [known for known in configs if all(known.get(name) == value for name, value in config.items())]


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
    title, configs = _in_use(calls, current, lambda: _best_single(model, batch, weight))
    current_us = latency_beside_picks(model, batch, configs, winner, pick_us)
    rows = {
        "name": [call.name for call in calls],
        "shape": [describe(shape, model.mapping.dims) for shape in shapes],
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
    warnings = list_notes(calls)
    if current and any(call.current for call in calls):
        warnings.append(f"The configs in the list are not used, since {title} is given for all shapes.")
    stated = list({key(config): config for config in configs}.values())
    doubts = [doubt for config in stated for doubt in _unlike_the_timed(model, config)][:1]
    warnings += [] if doubts else _untimed(model, stated)
    if outside := int(model.outside(batch).sum()):
        warnings.append(f"{outside:,} of {len(calls):,} shapes lie outside what was timed.")
    totals = float(weight @ pick_us), float(weight @ current_us)
    return Totals(
        pd.DataFrame(rows), title, *totals, model.error, assumptions(model, shapes), warnings, doubts
    )


def _in_use(
    calls: Sequence[Call], current: Config | None, best_single: Callable[[], Config]
) -> tuple[str, list[Config]]:
    """Each call's config, and their name in a sentence."""
    if current:
        return config_label(current), [current] * len(calls)
    if not (blank := sum(not call.current for call in calls)):
        return "each shape's own config", [call.current or {} for call in calls]
    single = best_single()
    mixed = f"each shape's own config or, for the {blank:,} with none, {config_label(single)}"
    return _BEST_SINGLE if blank == len(calls) else mixed, [call.current or single for call in calls]


def _untimed(model: Model, configs: Sequence[Config]) -> list[str]:
    if not (untimed := [config for config in configs if config not in model.configs]):
        return []
    label, matches = config_label(untimed[0]), matching(untimed[0], model.configs)
    more = f" The same holds for {len(untimed) - 1:,} more of the current configs." * (len(untimed) > 1)
    if matches:
        fits = f"{label} fits {len(matches):,} timed configs, such as {config_label(matches[0])}"
        return [f"{fits}. Its time is a rough estimate until you name one.{more}"]
    return [f"{label} was never timed, so its time is a rough estimate from similar configs.{more}"]


def _unlike_the_timed(model: Model, config: Config) -> Iterator[str]:
    """The model has a number for any tile, even one that would not compile."""
    tiled = [each for each in model.configs if VENDOR not in each]
    for name in sorted(model.mapping.macro_keys & config.keys()):
        timed, size = [each[name] for each in tiled if name in each], config[name]
        if not timed or size in timed:
            continue
        odd = bool(np.log2(max(size, 1)) % 1) and not (np.log2(np.maximum(timed, 1)) % 1).any()
        if odd or not min(timed) / _REACH <= size <= max(timed) * _REACH:
            listed = ", ".join(map(str, sorted(set(timed))))
            yield f"Nothing like {config_label(config)} was timed: its {name} is {size}, not one of {listed}."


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
