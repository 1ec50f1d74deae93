"""A model's latency for each row of a timing file."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from wavescope.tuning.analysis.picking import assumptions
from wavescope.tuning.errors import TuningError
from wavescope.tuning.importers import plain
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.importers.timings import Timings, config_name
from wavescope.tuning.model.model import Model
from wavescope.tuning.shapes.geometry import Floats, Ints, Shapes
from wavescope.tuning.shapes.mapping import Config, KernelMapping, Shape

# A file's shapes times its configs may be far more than its rows, so they are predicted in parts.
CHUNK_CELLS = 2_000_000
CHUNK_CONFIGS = 500


class Vocabulary(Protocol):
    """What gives a kernel's names: a fitted model, or a kernel that is about to be tuned."""

    @property
    def mapping(self) -> KernelMapping: ...
    @property
    def configs(self) -> Sequence[Config]: ...
    @property
    def specializations(self) -> Sequence[Shape]: ...


def options_for(model: Vocabulary, options: ImportOptions) -> ImportOptions:
    """Options under which a plain table's columns get the roles that they have in the model."""
    knobs = {config_name(name) for config in model.configs for name in config} - set(plain.LIBRARY)
    specialization = {config_name(name) for each in model.specializations for name in each}
    roles = {name: f"config_{name}" for name in knobs if not plain.is_knob(name)}
    roles |= {name: f"variant_{name}" for name in specialization if not plain.is_specialization(name)}
    own_keys = None if model.mapping.is_built_in else ",".join(model.mapping.required_dims)
    return replace(options, keys=options.keys or own_keys, column={**roles, **options.column})


def as_the_model_spells(model: Vocabulary, texts: Iterable[str]) -> list[dict[str, Any]]:
    """Importers write names in lower case; a user's own kernel has its own spelling."""
    names = [*model.mapping.dims, *(name for row in (*model.specializations, *model.configs) for name in row)]
    own = {config_name(name): name for name in dict.fromkeys(names)} | {name: name for name in names}
    return [{own.get(name, name): value for name, value in json.loads(text).items()} for text in texts]


def predict_rows(model: Model, timings: Timings) -> pd.DataFrame:
    """The file's rows in order: shape, config, `latency_us` as timed, `status` and `predicted_us`."""
    rows = timings.rows
    ours, theirs = model.mapping, timings.mapping
    if rows.empty:
        raise TuningError("The file holds no timings. `wavescope workload --current` scores a vLLM file.")
    needed = {dim.lower() for dim in ours.required_dims}
    if not needed <= set(theirs.dims) or (ours.is_built_in and ours.dims != theirs.dims):
        raise TuningError(f"The run models {ours.name}, and the file times {theirs.name}.")
    (shape, shape_keys), (config, config_keys) = pd.factorize(rows["shape"]), pd.factorize(rows["config"])
    shapes, configs = as_the_model_spells(model, shape_keys), as_the_model_spells(model, config_keys)
    predicted_us = _pairs(model, model.batch(shapes), configs, shape, config)
    return plain.as_plain_table(rows, theirs.dims, ["latency_us", "status"]).assign(predicted_us=predicted_us)


def assumed_of(model: Model, timings: Timings) -> list[str]:
    return assumptions(model, as_the_model_spells(model, timings.rows["shape"].unique()))


def _pairs(model: Model, batch: Shapes, configs: Sequence[Config], shape: Ints, config: Ints) -> Floats:
    result = np.empty(len(shape))
    step = min(max(CHUNK_CELLS // len(batch), 1), CHUNK_CONFIGS)
    for start in range(0, len(configs), step):
        rows = np.flatnonzero((config >= start) & (config < start + step))
        used, position = np.unique(shape[rows], return_inverse=True)
        predicted = model.predict(batch.take(used), configs[start : start + step])
        result[rows] = predicted[position, config[rows] - start]
    return result
