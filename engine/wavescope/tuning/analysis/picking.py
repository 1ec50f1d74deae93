"""The best config for one shape, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from wavescope.tuning.errors import TuningError
from wavescope.tuning.model.model import Model
from wavescope.tuning.model.residuals import squared_octaves
from wavescope.tuning.model.two_tables import two_tables
from wavescope.tuning.shapes.geometry import Floats, Launch
from wavescope.tuning.shapes.labels import config_label, describe, duration
from wavescope.tuning.shapes.mapping import COUNTS, VENDOR, Shape, key
from wavescope.verdicts import judge_speed_up

_BUSIER = 0.05  # a smaller difference in the share of busy SMs explains little
FAR_OCTAVES = 3  # past this distance the local factor knows little of a shape


@dataclass(frozen=True, slots=True)
class Choice:
    """A config at one shape. A vendor library's launch is not known, so those fields are None for it."""

    config: dict[str, Any]
    predicted_us: float
    grid: int | None
    loops: float | None
    waves: int | None
    last_wave_fill: float | None

    def describe(self) -> str:
        text = f"{config_label(self.config)}: {duration(self.predicted_us)} predicted"
        if self.waves is None:
            return text
        launch = f"{_count(self.grid, 'tile')}, each a loop of {_count(self.loops, 'step')}"
        return f"{text}; {launch}, in {_count(self.waves, 'wave')}, the last {self.last_wave_fill:.0%} full"


@dataclass(frozen=True, slots=True)
class Pick(Choice):
    shape: dict[str, Any]
    """As asked, with what was left out filled in."""
    runner_up: Choice | None
    vendor: Choice | None
    """The vendor library, where it was timed and is not the pick."""
    expected_error: float
    """Median relative error of a prediction."""
    error_is_held_out: bool
    outside: tuple[str, ...]
    """Each way in which the shape lies outside what was measured."""
    assumed: tuple[str, ...]
    """A sentence for each key that was left out, where the timings hold several values of it."""
    why: str
    """Why it wins, and by how much."""

    def explain(self) -> list[str]:
        lines = [f"Shape: {describe(self.shape)}", f"Pick: {self.describe()}"]
        for title, other in (("Runner-up", self.runner_up), ("Vendor library", self.vendor)):
            if other:
                gap = other.predicted_us / self.predicted_us - 1
                tie = ", within the expected error" if _too_close(self, other, self.expected_error) else ""
                lines.append(f"{title} ({gap:+.1%}{tie}): {other.describe()}")
        unseen = "shapes that the fit never saw"
        where = unseen if self.error_is_held_out else "the fitted shapes, so an underestimate"
        lines.append(f"Why: {self.why}")
        lines.append(f"Expected error: {self.expected_error:.1%} (the median on {where})")
        return [*lines, *self.assumed] + [f"Outside what was measured: {reason}" for reason in self.outside]


def pick(model: Model, shape: Shape, vendor: bool = True) -> Pick:
    """Keys that `shape` leaves out take the most timed values. `vendor=False` picks a tile config."""
    check_keys(model, shape)
    batch = model.batch([shape])
    full = model.mapping.complete({**batch.specializations[0], **shape})
    full = {dim: full[dim] for dim in model.mapping.dims} | full
    predicted, cost = (row[0] for row in model.rank(batch, vendor))
    order = [int(i) for i in np.argsort(cost, kind="stable") if np.isfinite(cost[i])]
    library = next((i for i in order[2:] if VENDOR in model.configs[i]), None)
    best, *others = (_choice(model, full, index, predicted[index]) for index in order[:2])
    return Pick(
        **asdict(best),
        shape=full,
        runner_up=others[0] if others else None,
        vendor=None if library is None else _choice(model, full, library, predicted[library]),
        expected_error=model.error,
        error_is_held_out=model.error_is_held_out,
        outside=tuple(_outside(model, full, order[0], best.waves)),
        assumed=tuple(assumptions(model, [shape])),
        why=" ".join(_reasons(model, full, order, predicted)),
    )


def _reasons(model: Model, shape: Shape, order: Sequence[int], predicted: Floats) -> Iterator[str]:
    """Against the best other tile: a runner-up often differs only in warps or stages, which shows nothing."""
    best = _choice(model, shape, order[0], predicted[order[0]])
    macro = model.mapping.macro(best.config)
    tiles = (
        i for i in order if VENDOR not in model.configs[i] and model.mapping.macro(model.configs[i]) != macro
    )
    if (other := next(tiles, order[1] if len(order) > 1 else None)) is None:
        yield "No other config ran correctly at such sizes."
        return
    rival = _choice(model, shape, other, predicted[other])
    name, gap = config_label(rival.config), rival.predicted_us / best.predicted_us - 1
    role = "next best" if model.mapping.macro(rival.config) == macro or not rival.waves else "best other tile"
    role = role if best.waves else "best tile config" if rival.waves else "next best"
    if _too_close(best, rival, model.error):
        yield f"The {role}, {name}, is too close to call: {duration(rival.predicted_us)}."
    elif gap > 0:
        yield f"The {role}, {name}, takes {gap:.0%} longer."
        yield _cause(best, rival, model.sm_count)
    if (library := next((i for i in order[1:] if VENDOR in model.configs[i]), other)) != other:
        behind = predicted[library] / best.predicted_us
        tied = judge_speed_up(behind, model.error) == "within noise"
        yield f"The vendor library {'is about as fast' if tied else f'takes {behind - 1:.0%} longer'}."
    if predicted[fastest := min(order, key=predicted.__getitem__)] < best.predicted_us:
        lead, timed = 1 - predicted[fastest] / best.predicted_us, model.coverage.timings
        yield (
            f"{config_label(model.configs[fastest])} looks {lead:.1%} faster, but was timed on only "
            f"{_count(timed[fastest], 'shape')} against the pick's {timed[order[0]]:,.0f}: too few to trust "
            "so small a lead."
        )


def _cause(best: Choice, rival: Choice, sm_count: int) -> str:
    """Only what the two launches show. The rest is known from timings alone."""
    if not (best.grid and best.waves and rival.grid and rival.waves):
        return "A library's tiles are not known, so this rests on the timings of similar shapes."
    ours, theirs = best.grid / (best.waves * sm_count), rival.grid / (rival.waves * sm_count)
    tiles, waves = _count(best.grid, "tile"), _count(best.waves, "wave")
    if ours > theirs + _BUSIER:
        return (
            f"The pick's {tiles} keep {ours:.0%} of the device busy over {waves}; the other's "
            f"{rival.grid:,} keep {theirs:.0%} busy over {rival.waves:,}."
        )
    if best.waves < rival.waves:
        return f"The pick runs {tiles} in {waves}; the other needs {rival.grid:,} in {rival.waves:,}."
    if best.waves == rival.waves and best.grid > rival.grid:
        return f"Both take {waves}, and the pick cuts the work finer: {tiles} against {rival.grid:,}."
    if best.waves == rival.waves and best.loops and rival.loops and best.loops < rival.loops:
        return (
            f"Both take {waves}, but the pick's tiles take {best.loops:,.0f} steps, not {rival.loops:,.0f}."
        )
    return (
        f"Waves do not explain it ({best.waves:,} against {rival.waves:,}): the timings of similar shapes do."
    )


def _too_close(best: Choice, other: Choice, error: float) -> bool:
    return judge_speed_up(other.predicted_us / best.predicted_us, error) == "within noise"


def _count(number: float | None, noun: str) -> str:
    text = f"{number:,.0f}"
    return f"{text} {noun}{'s' * (text != '1')}"


def pick_by_tables(model: Model, shape: Shape) -> tuple[Choice, str]:
    """The pick of the two tables alone, and a line that says which of their rows gave it."""
    check_keys(model, shape)
    specialization = model.nearest_specialization(model.mapping.specialization(shape))
    full = model.mapping.complete({**model.specializations[specialization], **shape})
    best = two_tables(model, specialization).lookups(full)[0]
    choice = _choice(model, full, model.configs.index(best.config), best.predicted_us)
    return choice, f"Two tables (row from wave {best.wave:,}, L anchor {best.anchor:,}): {choice.describe()}"


def assumptions(model: Model, shapes: Sequence[Shape]) -> list[str]:
    """What the model fills in for keys that shapes leave out, where it had a choice."""
    asked = {key(own): own for own in map(model.mapping.specialization, shapes)}.values()
    filled = [(own, model.specializations[model.nearest_specialization(own)]) for own in asked]
    notes = []
    for name in model.specialization_keys:
        timed = list(dict.fromkeys(str(own[name]) for own in model.specializations if name in own))
        used = dict.fromkeys(str(full[name]) for own, full in filled if name in full and name not in own)
        if used and len(timed) > 1:
            notes.append(f"No {name} was given, so it is {' or '.join(used)}. Timed: {', '.join(timed)}.")
    return notes


def check_keys(model: Model, shape: Shape) -> None:
    mapping = model.mapping
    known = [*mapping.dims, *model.specialization_keys, *mapping.shape_defaults]
    known += [COUNTS] if COUNTS in mapping.grid else []
    if unknown := [name for name in shape if name not in known]:
        raise TuningError(
            f"This kernel's shapes have no {unknown[0]!r}. They have: {', '.join(dict.fromkeys(known))}."
        )


def _choice(model: Model, shape: Shape, index: int, predicted_us: float) -> Choice:
    config = dict(model.configs[index])
    if VENDOR in config:
        return Choice(config, float(predicted_us), None, None, None, None)
    launch = Launch.of(model.mapping, shape, config, model.sm_count)
    return Choice(config, float(predicted_us), launch.grid, launch.loops, launch.waves, launch.last_wave_fill)


def _outside(model: Model, shape: Shape, config: int, waves: int | None) -> Iterator[str]:
    coverage = model.coverage
    asked = model.mapping.specialization(shape)
    row = model.nearest_specialization(asked)
    if asked != model.specializations[row]:
        used = describe(model.specializations[row]) or "the only table"
        yield f"{describe(asked)} was not timed; this is from {used}."
    beyond = False
    for dim, low, high in zip(model.mapping.dims, coverage.smallest[row], coverage.largest[row], strict=True):
        if not low <= np.float32(shape[dim]) <= high:
            beyond = True
            timed = f"{low:,.0f}" if low == high else f"{low:,.0f} to {high:,.0f}"
            yield f"{dim}={shape[dim]:,}, and the timings cover {timed}."
    if waves and waves > (last := coverage.last_wave[row, config]):
        yield f"{waves:,} waves are extrapolated from at most {last:,.0f}."
    point = model.gp_inputs(model.batch([shape]))
    nearest = np.sqrt(squared_octaves(point, model.residuals.inducing_points).min())
    if not beyond and nearest > FAR_OCTAVES:
        yield f"each size is within range, but the timed shapes are about {2**nearest:.0f}x away."
