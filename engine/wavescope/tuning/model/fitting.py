"""From trials to a model."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from wavescope.tuning.errors import TooThinError, TuningError
from wavescope.tuning.model.availability import find_boxes, sides_crossed
from wavescope.tuning.model.model import Coverage, Model, family_of, gp_inputs
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.model.residual_fit import fit_length_scales, fit_residuals
from wavescope.tuning.model.residuals import MAX_INDUCING_POINTS
from wavescope.tuning.model.wave_fit import Samples, find_drift, fit_macros, fit_waves
from wavescope.tuning.model.waves import ALIGNMENT_CLASSES, WaveModel, regime_of
from wavescope.tuning.shapes.geometry import Flags, Floats, Ints, macro_values, wave_counts
from wavescope.tuning.shapes.mapping import VENDOR, KernelMapping, Shape, key

MIN_SIZES = 3
MAX_CONFIGS = 2500  # the local factor decomposes a matrix of configs by configs
MAX_ROWS = 50_000  # configs times families, each with its own coefficients
WINNERS_ONLY = 1.03
"""Some tuners log just the configs within this factor of the best."""
MARGIN = 0.1
"""How much faster a config timed once must look to be picked; it falls with each further timing."""
STEADY_SPREAD = 0.04
"""A machine on which the median timing's repeats differ by more than this is unsteady."""
SAMPLED_PRIOR_SCALE = 7.0
"""In a sparse plan a config with few timings is a likely loser, and one lucky timing must not make it win."""


def fit(trials: pd.DataFrame, mapping: KernelMapping, sm_count: int, sampled: bool = False) -> Model:
    """Fit trials with the columns `shape`, `config`, `latency_us` and `status`. No database is needed.

    `sampled` says that losing configs were dropped early, so that some have very few timings.
    """
    return fit_observations(Observations.of(trials, mapping, sampled), sm_count)


def fit_observations(observed: Observations, sm_count: int, max_points: int = MAX_INDUCING_POINTS) -> Model:
    observed = observed.take(~np.isnan(observed.latency_us).all(axis=1))
    if not len(observed.shapes):
        raise TooThinError("A fit needs timings, and no config ran.")
    specializations, specialization = _specializations(observed)
    family = _numbered(map(family_of, specializations))
    _check(observed, sm_count, len(set(family)))
    shapes, configs = observed.shapes, observed.configs
    grid, loops = shapes.launches(configs)
    regime = regime_of(shapes, family[specialization])
    macros = macro_values(shapes.mapping, configs)
    scale = SAMPLED_PRIOR_SCALE if observed.sampled else 1.0
    timed = observed.latency_us
    samples = Samples(
        grid,
        loops,
        shapes.elements,
        timed,
        np.nanmin(timed, axis=1),
        regime,
        macros,
        observed.vendor,
        sm_count,
        scale,
    )
    regimes = ALIGNMENT_CLASSES * (family.max() + 1)
    if observed.sampled and observed.spread > STEADY_SPREAD:
        wave_model, drift = _fit_unsteady(observed, samples, regimes)
    else:
        wave_model, drift = fit_waves(samples, regimes), np.zeros(len(shapes))
    log_error = samples.log_error(wave_model)
    points = gp_inputs(shapes, family[specialization], specialization)
    scales = fit_length_scales(points, log_error, timed)
    residuals, local = fit_residuals(points, configs, log_error, scales, drift, max_points)
    coverage = _coverage(observed, specialization, family, wave_counts(grid, sm_count))
    error = float(np.nanmedian(np.abs(np.expm1(log_error - local))))
    return Model(shapes.mapping, sm_count, configs, specializations, wave_model, residuals, coverage, error)


def _fit_unsteady(observed: Observations, samples: Samples, regimes: int) -> tuple[WaveModel, Floats]:
    """The wave model and each shape's drift. On a steady device this pooling would blur real differences."""
    mapping = observed.shapes.mapping
    drift = find_drift(samples, regimes)
    macro = _numbered(map(mapping.macro, observed.configs))
    micro = _numbered(config if VENDOR in config else mapping.micro(config) for config in observed.configs)
    return fit_macros(samples.without(drift), regimes, macro, micro), drift


def _numbered(rows: Iterable[Mapping[str, Any]]) -> Ints:
    return pd.factorize(np.array([key(row) for row in rows], dtype=object))[0]


def _check(observed: Observations, sm_count: int, families: int) -> None:
    sizes = len(set(observed.size_ids[observed.ran.any(axis=1)]))
    if sizes < MIN_SIZES:
        raise TooThinError(f"A fit needs timings at {MIN_SIZES} sizes or more; these cover {sizes}.")
    timed = observed.usable_us[observed.ran.sum(axis=1) > 2]
    slowest = np.where(np.isfinite(timed), timed, 0).max(axis=1, initial=0)
    if (
        len(timed) > 20
        and np.isfinite(timed).mean() < 0.5
        and (slowest < WINNERS_ONLY * timed.min(axis=1)).all()
    ):
        raise TooThinError("Each shape lists only configs within 3% of its best. A fit needs the losers too.")
    if sm_count < 1:
        raise TuningError(f"A fit needs the device's SM count, which cannot be {sm_count}.")
    if len(observed.configs) > MAX_CONFIGS or len(observed.configs) * families > MAX_ROWS:
        raise TooThinError(
            f"A fit takes {MAX_CONFIGS:,} configs, and {MAX_ROWS:,} for configs times specializations. These "
            f"timings have {len(observed.configs):,} and {families:,}: import the part that you need."
        )


def _specializations(observed: Observations) -> tuple[list[Shape], Ints]:
    """The specializations that were timed, most timed first, and each shape's index among them."""
    shapes = observed.shapes
    counts = np.bincount(shapes.specialization, minlength=len(shapes.specializations))
    order = np.argsort(-counts, kind="stable")
    return [shapes.specializations[i] for i in order if counts[i]], np.argsort(order)[shapes.specialization]


def _coverage(observed: Observations, specialization: Ints, family: Ints, waves: Floats) -> Coverage:
    sizes, ran = observed.shapes.sizes, observed.ran
    members = [specialization == index for index in range(len(family))]
    eligible, boxes = _eligibility(observed, specialization, family)
    return Coverage(
        family=family.astype(float),
        shapes=np.bincount(specialization).astype(float),
        smallest=np.array([sizes[own].min(axis=0) for own in members]),
        largest=np.array([sizes[own].max(axis=0) for own in members]),
        typical=np.array([np.quantile(sizes[own], 0.5, axis=0, method="lower") for own in members]),
        eligible=eligible.astype(float),
        last_wave=np.array(
            [(waves * ran)[family[specialization] == f].max(axis=0) for f in range(family.max() + 1)]
        )[family],
        timings=ran.sum(axis=0).astype(float),
        margin=MARGIN * (SAMPLED_PRIOR_SCALE if observed.sampled else 1) / np.maximum(ran.sum(axis=0), 1),
        boxes=boxes,
    )


def _eligibility(observed: Observations, specialization: Ints, family: Ints) -> tuple[Flags, Floats]:
    """Which configs each specialization may pick, and at which sizes."""

    def count(flags: Flags) -> Floats:
        return np.array([flags[specialization == index].sum(axis=0) for index in range(len(family))])

    sizes, ran = observed.shapes.sizes, observed.ran
    successes = count(ran)
    safe = count(observed.unsafe) == 0
    eligible = safe & (successes > count(observed.failed))
    eligible |= ~eligible.any(axis=1, keepdims=True) & safe & (successes > 0)
    passed_over = observed.failed if observed.sampled else ~ran
    boxes = find_boxes(sizes, ran & eligible[specialization], passed_over & eligible[specialization])
    # A sibling's config is borrowed where it would have been offered at no shape of this specialization.
    never_met = count((sides_crossed(boxes, sizes) == 0) | observed.failed) == 0
    return eligible | (never_met & ((family[:, None] == family) @ eligible)), boxes
