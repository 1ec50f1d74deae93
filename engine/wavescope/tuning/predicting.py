"""A model's latency for each row of a timing file."""

import json

import numpy as np
import pandas as pd

from wavescope.tuning.errors import TuningError
from wavescope.tuning.geometry import Floats, Ints
from wavescope.tuning.importers.timings import Timings
from wavescope.tuning.labels import columns_of
from wavescope.tuning.mapping import COUNTS
from wavescope.tuning.model import Model

CHUNK_CELLS = 2_000_000


def predict_rows(model: Model, timings: Timings) -> pd.DataFrame:
    """The file's rows in order: shape, config, `latency_us` as timed, `status` and `predicted_us`."""
    if timings.mapping.dims != model.mapping.dims:
        raise TuningError(f"The run models {model.mapping.name}, and the file times {timings.mapping.name}.")
    rows = timings.rows
    if rows.empty:
        raise TuningError(
            "The file holds configs and no shapes. `wavescope workload --current` scores such a file."
        )
    (shape, shape_keys), (config, config_keys) = pd.factorize(rows["shape"]), pd.factorize(rows["config"])
    shapes, configs = ([json.loads(text) for text in keys] for keys in (shape_keys, config_keys))
    by_shape, by_config = columns_of(shapes), columns_of(configs)
    first = [name for name in (*model.mapping.dims, COUNTS) if name in by_shape]
    by_shape = by_shape[first + [name for name in by_shape if name not in first]]
    results = {"latency_us": rows["latency_us"].to_numpy(), "status": rows["status"].to_numpy()}
    by_shape = by_shape.rename(columns={name: f"variant_{name}" for name in (*results, "predicted_us")})
    by_config = by_config.rename(
        columns={name: f"config_{name}" for name in (*by_shape, *results, "predicted_us")}
    )
    columns = [by_shape.take(shape).reset_index(drop=True), by_config.take(config).reset_index(drop=True)]
    return pd.concat(columns, axis=1).assign(
        **results, predicted_us=_pairs(model, shapes, configs, shape, config)
    )


def _pairs(
    model: Model, shapes: list[dict[str, object]], configs: list[dict[str, object]], shape: Ints, config: Ints
) -> Floats:
    batch, result = model.batch(shapes), np.empty(len(shape))
    step = min(max(CHUNK_CELLS // len(shapes), 1), 500)
    for start in range(0, len(configs), step):
        rows = np.flatnonzero((config >= start) & (config < start + step))
        used, position = np.unique(shape[rows], return_inverse=True)
        result[rows] = model.predict(batch.take(used), configs[start : start + step])[
            position, config[rows] - start
        ]
    return result
