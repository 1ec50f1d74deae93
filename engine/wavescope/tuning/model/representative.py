"""Shapes like the ones that were timed, on which a model is reduced to tables or compared with another."""

import numpy as np

from wavescope.tuning.model.model import Model
from wavescope.tuning.model.residuals import LABELS
from wavescope.tuning.shapes.geometry import Floats, Shapes
from wavescope.tuning.shapes.mapping import MAX_SIZE

NEAR_OCTAVES = 0.6
FAR_OCTAVES = 2.5
FAR_SHARE = 0.25
RAGGED_EMPHASIS = 3
RAGGED_SHARE = 0.1


def representative_shapes(model: Model, specialization: int, count: int, seed: int = 0) -> Shapes:
    """Timed sizes of the specialization's family, scaled at random. Each stays as round as it was."""
    random = np.random.default_rng(seed)
    centres = model.residuals.inducing_points
    family, own = (
        centres[:, -LABELS] == model.coverage.family[specialization],
        centres[:, 1 - LABELS] == specialization,
    )
    chance = 1e-3 + family / max(family.sum(), 1) + 2 * own / max(own.sum(), 1)
    # Ragged shapes are few, yet their winners vary the most.
    chance *= np.where((centres[:, -3:-1] < 3).any(axis=1), RAGGED_EMPHASIS, 1)
    origin = np.round(
        2.0 ** centres[random.choice(len(centres), count, p=chance / chance.sum()), :-LABELS].astype(float)
    )
    reach = np.where(random.random((count, 1)) < FAR_SHARE, FAR_OCTAVES, NEAR_OCTAVES)
    varies = np.ptp(centres[:, :-LABELS], axis=0) > 0
    moved = (random.random(origin.shape) < 0.7) & (varies | (reach == FAR_OCTAVES) & _required(model))
    sizes = np.where(
        moved, _as_round(origin * 2 ** (random.normal(size=origin.shape) * reach), origin), origin
    )
    # Any size can come ragged, such as a vocabulary of 50,257, whether or not one like it was timed.
    sizes -= (
        (random.random(sizes.shape) < RAGGED_SHARE)
        * (sizes > 32)
        * varies
        * random.choice([1, 4], sizes.shape)
    )
    columns = dict(zip(model.mapping.dims, np.clip(sizes, 1, MAX_SIZE).T, strict=True))
    for dim, leader in model.mapping.shape_defaults.items():
        if dim in columns and leader in columns:
            tied = origin[:, model.mapping.dims.index(dim)] == origin[:, model.mapping.dims.index(leader)]
            columns[dim] = np.where(tied, columns[leader], columns[dim])
    return Shapes.sweep(model.mapping, model.specializations[specialization], columns)


def _required(model: Model) -> Floats:
    return np.array([dim not in model.mapping.shape_defaults for dim in model.mapping.dims])


def _as_round(sizes: Floats, origin: Floats) -> Floats:
    whole = origin.astype(np.int64)
    unit = np.minimum(np.minimum(whole & -whole, 256), 2 ** np.floor(np.log2(np.maximum(sizes, 1))))
    rounded: Floats = np.maximum(np.round(sizes / unit), 1) * unit
    return rounded
