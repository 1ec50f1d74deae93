"""The public timings that the tuning benchmarks use, and the peers that they are scored beside."""

import os
import tempfile
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from wavescope.files.archives import unzip
from wavescope.tuning.analysis.accuracy import best_among_timed, split_by_size
from wavescope.tuning.importers.files import read_timings
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.shapes.geometry import wave_counts

SHARED = Path(os.environ.get("WAVESCOPE_SHARED", Path(__file__).parents[2] / "shared")) / "gpu-timings"
H100_ARCHIVE = SHARED / "autoheuristic" / "h100_mm.zip"
SETS = {
    "models": (H100_ARCHIVE, "_train_", 132),
    "mixed": (SHARED / "autoheuristic" / "mixedmm_h100_data.zip", "", 132),
    "random": (H100_ARCHIVE, "h100_mm", 132),
    "attention": (SHARED / "autoheuristic" / "flexattention_h100_data.zip", "", 132),
    "cutlass": (SHARED / "cutlass-profiler", "", 68),
    "aiter": (SHARED / "aiter", "", 256),
}


def load(name):
    """One set without fp32 and the vendor library, and its GPU's SM count."""
    path, member, sm_count = SETS[name]
    with tempfile.TemporaryDirectory() as folder:
        files = [file for file in unzip(path, Path(folder)) if member in file.name] if member else [path]
        timings = read_timings(files)
    trials = timings.trials
    fp32 = trials["shape"].str.contains('"dtype":"(?:float32|tf32)"')
    left_out = fp32 | trials["config"].str.contains('"vendor"')
    observed = Observations.of(trials[~left_out], timings.mapping)
    return observed.take(np.isfinite(observed.usable_us).any(axis=1)), sm_count


def split(observed, protocol, seed):
    """Training and test observations: 70/30 by size, a `tenth` of that 70, or the `largest` 30% held out."""
    ids = observed.size_ids
    training = split_by_size(observed, seed)
    if protocol == "largest":
        volume = np.zeros(ids.max() + 1)
        volume[ids] = observed.shapes.sizes.prod(axis=1)
        training = np.isin(ids, np.argsort(volume, kind="stable")[: int(0.7 * len(volume))])
    test = observed.take(~training)
    if protocol == "tenth":
        sizes = np.random.default_rng(seed).permutation(np.unique(ids[training]))
        training = np.isin(ids, sizes[: len(sizes) // 10])
    return observed.take(training), test


def ratios(cost, test):
    """Best over picked latency for each shape, picking among the configs that ran on it."""
    timed = test.usable_us
    return timed.min(axis=1) / timed[np.arange(len(timed)), best_among_timed(np.minimum(cost, 1e300), timed)]


def nearest_shape(train, test):
    """The ranking timed at the nearest training shape, of the same specialization where there is one."""
    distance = ((np.log2(test.shapes.sizes)[:, None] - np.log2(train.shapes.sizes)) ** 2).sum(axis=2)
    return train.usable_us[
        (distance + 4 * (test.shapes.specialization[:, None] != train.shapes.specialization)).argmin(axis=1)
    ]


class Trees:
    """Boosted trees, given the shape, the config, alignment, and G, L and the wave count.

    They predict log latency per wave and loop step, which scores better than log latency itself.
    """

    def __init__(self, train, sm_count, trees=600, leaves=63):
        self.sm_count = sm_count
        self.by_config, self.by_specialization = (
            _numbered(train.configs),
            _numbered(train.shapes.specializations),
        )
        rows, configs = np.nonzero(~np.isnan(train.latency_us))
        self.model = HistGradientBoostingRegressor(
            max_iter=trees, max_leaf_nodes=leaves, early_stopping=False, random_state=0
        )
        features = self.features(train, rows, configs)
        self.model.fit(features, np.log(train.latency_us[rows, configs] / features[:, -1]))

    def features(self, observed, rows, configs):
        shapes = observed.shapes
        grid, loops = (values[rows, configs] for values in shapes.launches(observed.configs))
        waves = wave_counts(grid, self.sm_count)
        launch = [grid, loops, waves, grid * loops, grid / (waves * self.sm_count), waves * loops]
        shape = [
            shapes.sizes[rows],
            shapes.alignment[rows],
            self.by_specialization[shapes.specialization[rows]],
        ]
        return np.column_stack([*shape, shapes.elements[rows], self.by_config[configs], *launch])

    def predict(self, test):
        rows, configs = np.nonzero(np.isfinite(test.usable_us))
        cost = np.full(test.latency_us.shape, np.inf)
        features = self.features(test, rows, configs)
        cost[rows, configs] = np.exp(self.model.predict(features)) * features[:, -1]
        return cost


def _numbered(rows):
    """Dicts as a matrix: numbers as they are, text by its rank."""
    columns = [np.zeros(len(rows))]
    for name in sorted({name for row in rows for name in row}):
        values = [row.get(name, -1) for row in rows]
        numeric = all(isinstance(value, int) for value in values)
        columns.append(values if numeric else np.unique(list(map(str, values)), return_inverse=True)[1])
    return np.column_stack(columns)
