"""`tune --shapes`: the user's own calls are the shapes that get timed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wavescope.errors import LimitError
from wavescope.executor import Executor
from wavescope.tuning.analysis.reading import read_calls, read_config
from wavescope.tuning.analysis.workload import Call, list_notes, matching
from wavescope.tuning.errors import TuningError
from wavescope.tuning.live.effort import Effort
from wavescope.tuning.live.orders import KeyQuery, LoadedKernel
from wavescope.tuning.live.sampling import POOL, SamplingPlan, fit_in_memory, plan_over, work_of
from wavescope.tuning.model.fitting import MIN_SIZES
from wavescope.tuning.shapes.labels import describe
from wavescope.tuning.shapes.mapping import COUNTS, VENDOR, Config, Shape, key
from wavescope.tuning.shapes.random_shapes import why_invalid, with_routing
from wavescope.tuning.shapes.space import MAX_SPECIALIZATIONS, bounds, is_fixed

FEW_SHAPES = 12  # so few that every tile can be timed on each
INTERPRETER_WORK = 2000  # G times L; beyond this one launch takes the interpreter many seconds


@dataclass(frozen=True, slots=True)
class Recorded:
    calls: Sequence[Call]
    """Distinct, in the order of the file, and each small enough to time."""
    importance: Sequence[float]
    """Weight times work: about the share of the time that each takes."""
    notes: Sequence[str]
    autotune_keys: Mapping[str, str] = field(default_factory=dict)
    """By the `key` of each shape."""


def read_recorded(text: str, source: str, kernel: LoadedKernel, current: str | None, seed: int) -> Recorded:
    """Sizes that the file leaves out come from settings of one value, and other keys from any setting."""
    fixed = {dim: bounds(size)[0] for dim, size in kernel.space.sizes.items() if is_fixed(size)}
    return recorded_calls(read_calls(text, source, kernel, fixed=fixed), source, kernel, current, seed)


def recorded_calls(
    listed: Sequence[Call], source: str, kernel: LoadedKernel, current: str | None, seed: int
) -> Recorded:
    given = (
        read_config(current, replace(kernel, configs=[*kernel.configs, *kernel.vendors])) if current else None
    )
    merged: dict[tuple[str, str], Call] = {}
    for call in listed:
        config = _as_timed(given or call.current, kernel)
        for shape in _completed(kernel.mapping.complete(call.shape), kernel, source) if call.weight else ():
            earlier = merged.get(
                case := (key(shape), key(config or {})), replace(call, shape=shape, weight=0, current=config)
            )
            merged[case] = replace(earlier, weight=earlier.weight + call.weight)
    rng = np.random.default_rng(seed)
    calls = [
        call if call.shape.get(COUNTS) else replace(call, shape=with_routing(kernel.mapping, call.shape, rng))
        for call in merged.values()
    ]
    shapes = [call.shape for call in calls]
    work, kept = work_of(kernel, shapes), fit_in_memory(kernel, shapes)
    where = f"to check in {kernel.device.memory_gib} GiB"
    if kernel.device.backend == "interpreter":
        kept, where = kept & (work <= INTERPRETER_WORK), "for Triton's interpreter"
    if not kept.any():
        raise LimitError(f"Every shape in {source} is too large {where}.")
    notes = (
        [] if kept.all() else [f"{(~kept).sum():,} of {len(calls):,} shapes are too large {where}: left out."]
    )
    if outside := [shape for shape in shapes if not kernel.space.holds(shape)]:
        notes.append(f"{source} goes outside the sizes set, as at {describe(outside[0])}. Its own are timed.")
    notes += list_notes(calls)
    if given and any(call.current for call in listed):
        notes.append(f"The configs in {source} are not used, since --current gives one for all shapes.")
    calls = [call for call, keep in zip(calls, kept, strict=True) if keep]
    return Recorded(calls, (work[kept] * [call.weight for call in calls]).tolist(), notes)


def launching(
    recorded: Recorded | None, kernel: LoadedKernel, executor: Executor[Any, Any]
) -> Recorded | None:
    """With each call's autotune key, and without the calls for which the wrapper takes another kernel."""
    if recorded is None or not kernel.autotuned:
        return recorded
    answers = executor.map(KeyQuery(call.shape) for call in recorded.calls)
    keys = {key(query.shape): answer for query, answer in answers if isinstance(answer, str)}
    if not keys:  # a timing will give the reason
        return recorded
    notes = list(recorded.notes)
    if missed := [describe(call.shape) for call in recorded.calls if key(call.shape) not in keys]:
        notes.append(
            f"`run` does not reach the kernel on {len(missed)} of the shapes, as {missed[0]}: left out."
        )
    kept = [index for index, call in enumerate(recorded.calls) if key(call.shape) in keys]
    return Recorded([recorded.calls[i] for i in kept], [recorded.importance[i] for i in kept], notes, keys)


def recorded_plans(kernel: LoadedKernel, recorded: Recorded, effort: Effort) -> list[SamplingPlan]:
    """One for each specialization. The picks are refined on the shapes that take the most time."""
    pools: dict[str, dict[str, Shape]] = defaultdict(dict)
    for index in np.argsort(np.negative(recorded.importance), kind="stable"):
        shape = recorded.calls[index].shape
        pools[key(kernel.mapping.specialization(shape))][key(shape)] = shape
    if len(pools) > MAX_SPECIALIZATIONS:
        raise LimitError(
            f"A run tunes up to {MAX_SPECIALIZATIONS} specializations; these shapes have {len(pools)}."
        )
    plans = []
    for own in pools.values():
        pool = list(own.values())[:POOL]
        refinement = pool[: effort.refinement_shapes]
        pool += _neighbours(kernel, pool)
        plan = replace(plan_over(kernel, pool, effort), refinement=refinement)
        every = [(shape, range(len(plan.macros))) for shape in pool]
        plans.append(replace(plan, sweep=every) if len(pool) <= FEW_SHAPES else plan)
    return plans


def _neighbours(kernel: LoadedKernel, pool: Sequence[Shape]) -> list[Shape]:
    """Enough shapes for a fit, where the file has too few. They differ from its first in one size."""
    dims, rng = kernel.mapping.dims, np.random.default_rng(0)
    known = {tuple(shape[dim] for dim in dims) for shape in pool}
    base = {name: value for name, value in pool[0].items() if name != COUNTS}
    varying = sorted(dims, key=lambda dim: is_fixed(kernel.space.sizes[dim]))
    others = [base | {dim: int(base[dim] * factor)} for dim in varying for factor in (0.5, 2, 3)]
    new = [s for s in others if all(s[dim] for dim in dims) and tuple(s[dim] for dim in dims) not in known]
    valid = [shape for shape in new if not why_invalid(kernel.mapping, shape)]
    return [with_routing(kernel.mapping, shape, rng) for shape in valid[: max(MIN_SIZES - len(known), 0)]]


def _completed(shape: Shape, kernel: LoadedKernel, source: str) -> Iterator[Shape]:
    stated = {name: str(value) for name, value in kernel.mapping.specialization(shape).items()}
    sizes = {name: value for name, value in shape.items() if name not in stated}
    try:
        specializations = kernel.space.with_settings(stated).each_specialization()
    except TuningError as error:
        raise TuningError(f"{source}, at {describe(shape)}: {error}") from error
    for specialization in specializations:
        if reason := why_invalid(kernel.mapping, sizes | specialization):
            raise TuningError(f"{source}, at {describe(shape)}: {reason}.")
        yield sizes | specialization


def _as_timed(config: Config | None, kernel: LoadedKernel) -> Config | None:
    """The kernel's own config with these values. Only an autotuned kernel cannot run any other."""
    if not config:
        return None
    matches = matching(config, kernel.vendors if VENDOR in config else kernel.configs)
    if len(matches) > 1:
        raise TuningError(
            f"{describe(config)} fits {len(matches)} configs. Name one, as in: {describe(matches[0])}"
        )
    if not matches and (kernel.autotuned or VENDOR in config):
        raise TuningError(f"This kernel has no config {describe(config)}.")
    return matches[0] if matches else config
