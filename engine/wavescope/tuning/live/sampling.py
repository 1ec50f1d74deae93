"""Wave-structured sparse sampling: which shapes to time each macro on.

A macro's latency jumps between waves and is nearly bilinear inside one. So each macro needs a few
*cells*: both ends of each wave bucket, at geometric anchors of L. One shape lands in a different cell
for each macro, so a greedy cover fills all cells with few shapes. Shared shapes also make timings
comparable, and need their inputs and reference only once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wavescope.errors import LimitError
from wavescope.tuning.live.devices import Device
from wavescope.tuning.live.effort import Effort
from wavescope.tuning.live.memory import bytes_to_check
from wavescope.tuning.live.orders import LoadedKernel
from wavescope.tuning.model.fitting import MIN_SIZES
from wavescope.tuning.shapes.geometry import Flags, Floats, Ints, Shapes, wave_counts
from wavescope.tuning.shapes.mapping import COUNTS, Config, Shape, key
from wavescope.tuning.shapes.random_shapes import (
    draw_shapes,
    step_of,
    why_invalid,
    with_routing,
)

POOL = 3000  # random shapes to choose among; more fill no further cells
STAIRS = 6  # wave edges that the staircase shows
_POSITIONS = 5  # in a wave: its start, its end, its middle, and two more in the first
_INTERPRETER_WORK = 12  # G times L; each step takes it milliseconds
_END = 0.12  # of a wave
# (rank of G, rank of L): many waves; a decode step, where the loop is all; short loops, where start-up is.
_SCREENING_RANKS = ((0.8, 0.65), (0.25, 0.85), (0.7, 0.2))


@dataclass(frozen=True, slots=True)
class SamplingPlan:
    """The shapes for one specialization. Only which configs meet them depends on timings."""

    macros: Sequence[Config]
    screening: Sequence[Shape]
    sweep: Sequence[tuple[Shape, Sequence[int]]]
    """Each shape, with the macros that need it."""
    refinement: Sequence[Shape] = ()
    staircase: bool = False
    """Whether further shapes are timed on both sides of wave edges."""


def effort_on(device: Device, effort: Effort) -> Effort:
    if device.backend == "interpreter":
        return replace(effort, screening_shapes=2, wave_edges=(1, 2, 3, 5), refinement_shapes=3, top_k=2)
    return effort


def sampling_plans(kernel: LoadedKernel, effort: Effort, seed: int) -> tuple[Effort, list[SamplingPlan]]:
    """One plan for each specialization, and the effort as it applies to the device."""
    effort, rng = effort_on(kernel.device, effort), np.random.default_rng(seed)
    return effort, [make_plan(kernel, each, effort, rng) for each in kernel.space.each_specialization()]


def make_plan(
    kernel: LoadedKernel, specialization: Shape, effort: Effort, rng: np.random.Generator
) -> SamplingPlan:
    pool = _affordable(kernel, draw_shapes(kernel.mapping, kernel.space, specialization, POOL, rng))
    plan = plan_over(kernel, pool, effort)
    used = {id(shape) for shape in (*plan.screening, *(shape for shape, _ in plan.sweep))}
    unused = [shape for shape in pool if id(shape) not in used]
    choices = unused if len(unused) >= effort.refinement_shapes else pool
    refinement = [choices[i] for i in rng.permutation(len(choices))[: effort.refinement_shapes]]
    return replace(plan, refinement=refinement, staircase=kernel.device.backend != "interpreter")


def plan_over(kernel: LoadedKernel, pool: Sequence[Shape], effort: Effort) -> SamplingPlan:
    """The screening and the sweep, on shapes of the pool."""
    macros = list({key(macro): macro for macro in map(kernel.mapping.macro, kernel.configs)}.values())
    grid, loops = Shapes.of(kernel.mapping, pool).launches(macros)
    screening = [pool[i] for i in _screening(grid, loops, effort.screening_shapes)]
    sweep = cover(cells(grid, loops, kernel.device.sm_count, effort))
    return SamplingPlan(macros, screening, [(pool[i], needing) for i, needing in sweep.items()])


def work_of(kernel: LoadedKernel, shapes: Sequence[Shape]) -> Floats:
    """A shape's G times L, averaged over configs: roughly proportional to the time that it takes."""
    grid, loops = Shapes.of(kernel.mapping, shapes).launches(kernel.configs)
    return np.asarray(np.exp(np.log(grid * loops).mean(axis=1)))


def cells(grid: Floats, loops: Floats, sm_count: int, effort: Effort) -> Ints:
    """[shape, macro]: the cell of that macro that the shape would fill, or -1."""
    bucket = np.searchsorted(effort.wave_edges, wave_counts(grid, sm_count), side="right") - 1
    along = (grid - 1) % sm_count / max(sm_count - 1, 1)
    # The first wave holds every decode shape and is the least linear, so it gets all five positions.
    first_wave = np.select([along < 0.03, along >= 1 - _END, along > 0.35, along > 0.12], [0, 1, 2, 3], 4)
    middle = effort.wide & (np.abs(along - 0.5) <= _END)
    position = np.where(
        grid <= sm_count, first_wave, np.select([along <= _END, along >= 1 - _END, middle], [0, 1, 2], -1)
    )
    point = bucket * _POSITIONS + position
    anchors = 4 if effort.wide else 3
    log_loops = np.log(loops / loops.min(axis=0))
    anchor = (log_loops / (log_loops.max(axis=0) + 1e-9) * anchors).astype(np.intp)
    wanted = position >= 0
    if not effort.wide:
        for macro in range(grid.shape[1]):
            for turn, each in enumerate(np.unique(point[wanted[:, macro], macro])):
                here = wanted[:, macro] & (point[:, macro] == each)
                reachable = np.unique(anchor[here, macro])
                wanted[here, macro] = anchor[here, macro] == reachable[turn % len(reachable)]
    return np.where(wanted, point * anchors + anchor, -1).astype(np.intp)


def cover(cell: Ints) -> dict[int, list[int]]:
    """Few shapes that fill every cell of every macro: shape to the macros whose cells it fills."""
    needed = cell >= 0
    chosen = {}
    while needed.any():
        shape = int(needed.sum(axis=1).argmax())
        chosen[shape] = np.flatnonzero(needed[shape]).tolist()
        needed &= cell != cell[shape]
    return chosen


def staircase(
    kernel: LoadedKernel, bases: Sequence[Shape], config: Config, rng: np.random.Generator
) -> list[Shape]:
    """Shapes on both sides of a config's wave edges along the first dimension, with the others fixed."""
    mapping, sm_count = kernel.mapping, kernel.device.sm_count
    dim, size = next(iter(kernel.space.sizes.items()))
    if not isinstance(size, tuple) or not bases:
        return []
    step = step_of(size)
    sizes = np.arange(size[0], min(size[1], size[0] + 8192 * step) + 1, step, dtype=float)
    lines = []
    for shape in bases[:12]:
        base = {name: value for name, value in shape.items() if name != COUNTS}
        waves = wave_counts(Shapes.sweep(mapping, base, {dim: sizes}).launches([config])[0][:, 0], sm_count)
        edges = [
            i for i in np.flatnonzero(np.diff(waves)) if not why_invalid(mapping, base | {dim: sizes[i + 1]})
        ]
        lines.append((base, edges))
    base, edges = min(lines, key=lambda line: abs(len(line[1]) - STAIRS))
    sides = sorted({int(sizes[edge + side]) for edge in edges[:STAIRS] for side in (0, 1)})
    return [with_routing(mapping, base | {dim: side}, rng) for side in sides]


def fit_in_memory(kernel: LoadedKernel, shapes: Sequence[Shape]) -> Flags:
    return bytes_to_check(kernel.mapping, shapes) <= kernel.device.memory_gib * 2**30


def _affordable(kernel: LoadedKernel, pool: Sequence[Shape]) -> list[Shape]:
    """Without what memory cannot hold, and the costliest corner, which the fit reaches by extrapolation."""
    fits = fit_in_memory(kernel, pool)
    if not fits.any():
        least = bytes_to_check(kernel.mapping, pool).min() / 2**30
        raise LimitError(
            f"The smallest of these shapes needs {least:,.0f} GiB, too much to check in "
            f"{kernel.device.memory_gib} GiB. Tune smaller sizes: the fit extrapolates."
        )
    work = work_of(kernel, pool)
    limit = float(np.quantile(work[fits], 0.98 if fits.sum() > 200 else 1))
    if kernel.device.backend == "interpreter":
        limit = max(_INTERPRETER_WORK, np.sort(work[fits])[:MIN_SIZES].max())
    kept = fits & (work <= limit)
    return [shape for shape, keep in zip(pool, kept, strict=True) if keep]


def _screening(grid: Floats, loops: Floats, count: int) -> list[int]:
    grid_rank, loops_rank = (np.log(x).mean(axis=1).argsort().argsort() / len(x) for x in (grid, loops))
    nearest = [int(np.hypot(grid_rank - g, loops_rank - l_).argmin()) for g, l_ in _SCREENING_RANKS[:count]]
    return list(dict.fromkeys(nearest))
