"""Shapes like the ones that were timed, on which a model is reduced to tables or compared with another."""

import numpy as np

from wavescope.tuning.model.model import Model
from wavescope.tuning.model.residuals import LABELS
from wavescope.tuning.shapes.geometry import Floats, Shapes
from wavescope.tuning.shapes.mapping import MAX_SIZE

NEAR_OCTAVES = 0.6  # most samples stay near a timed shape
FAR_OCTAVES = 2.5  # the rest show where the model extrapolates
FAR_SHARE = 0.25
MOVED_SHARE = 0.7  # of a shape's sizes
UNALIGNED_EMPHASIS = 3  # unaligned shapes are few, yet their winners vary the most
UNALIGNED_SHARE = 0.1  # any size can be odd, like a vocabulary of 50,257, whether or not one was timed


def representative_shapes(model: Model, specialization: int, count: int, seed: int = 0) -> Shapes:
    """Timed sizes of the specialization's family, scaled at random. Each stays as round as it was."""
    random = np.random.default_rng(seed)
    octaves, labels = np.hsplit(model.residuals.inducing_points, [-LABELS])
    family = labels[:, 0] == model.coverage.family[specialization]
    own = labels[:, 1] == specialization
    chance = 1e-3 + family / max(family.sum(), 1) + 2 * own / max(own.sum(), 1)
    chance *= np.where((labels[:, 2:4] < 3).any(axis=1), UNALIGNED_EMPHASIS, 1)
    origin = np.round(
        2.0 ** octaves[random.choice(len(labels), count, p=chance / chance.sum())].astype(float)
    )
    reach = np.where(random.random((count, 1)) < FAR_SHARE, FAR_OCTAVES, NEAR_OCTAVES)
    varies = np.ptp(octaves, axis=0) > 0
    required = np.isin(model.mapping.dims, model.mapping.required_dims)
    moved = (random.random(origin.shape) < MOVED_SHARE) & (varies | (reach == FAR_OCTAVES) & required)
    scaled = _as_round(origin * 2 ** (random.normal(size=origin.shape) * reach), origin)
    sizes = np.where(moved, scaled, origin)
    unaligned = (random.random(sizes.shape) < UNALIGNED_SHARE) & (sizes > 32) & varies
    sizes -= unaligned * random.choice([1, 4], sizes.shape)
    columns = dict(zip(model.mapping.dims, np.clip(sizes, 1, MAX_SIZE).T, strict=True))
    for dim, leader in model.mapping.shape_defaults.items():
        if dim in columns and leader in columns:
            tied = origin[:, model.mapping.dims.index(dim)] == origin[:, model.mapping.dims.index(leader)]
            columns[dim] = np.where(tied, columns[leader], columns[dim])
    return Shapes.sweep(model.mapping, model.specializations[specialization], columns)


def _as_round(sizes: Floats, origin: Floats) -> Floats:
    whole = origin.astype(np.int64)
    unit = np.minimum(np.minimum(whole & -whole, 256), 2 ** np.floor(np.log2(np.maximum(sizes, 1))))
    rounded: Floats = np.maximum(np.round(sizes / unit), 1) * unit
    return rounded
