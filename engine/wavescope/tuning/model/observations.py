"""A trials table as arrays: which shape, which config, how long."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from wavescope.errors import LimitError
from wavescope.tuning.shapes.geometry import Flags, Floats, Ints, Shapes
from wavescope.tuning.shapes.mapping import VENDOR, Config, KernelMapping

MAX_SHAPES = 100_000
MAX_CELLS = 20_000_000  # a fit holds a dozen dense matrices of this size


@dataclass(frozen=True, slots=True)
class Observations:
    """Matrices are [shape, config]."""

    shapes: Shapes
    shape_keys: Sequence[str]
    configs: Sequence[Config]
    config_keys: Sequence[str]
    latency_us: Floats
    """NaN where nothing was timed. A config with wrong output still tells how long its tile takes."""
    failed: Flags
    unsafe: Flags
    """Failures that rule a config out for its whole specialization: wrong output, a crash or a hang."""
    sampled: bool = False
    """Whether our own sparse plan chose the trials. Then a gap says nothing of what was on offer."""
    spread: float = 0.0
    """The median trial's spread, where trials give one."""

    @classmethod
    def of(cls, trials: pd.DataFrame, mapping: KernelMapping, sampled: bool = False) -> "Observations":
        shape, shape_keys = pd.factorize(trials["shape"], sort=True)
        config, config_keys = pd.factorize(trials["config"], sort=True)
        size = (len(shape_keys), len(config_keys))
        if size[0] > MAX_SHAPES or size[0] * size[1] > MAX_CELLS:
            raise LimitError(
                f"The timings hold {size[0]:,} shapes and {size[1]:,} configs. The limits are "
                f"{MAX_SHAPES:,} shapes and {MAX_CELLS:,} for shapes times configs: split the file."
            )
        cell = shape * size[1] + config
        timed = trials["latency_us"].astype(float)
        medians = timed.where((timed > 0) & np.isfinite(timed)).groupby(cell).median()
        latency_us = np.full(size, np.nan)
        latency_us.flat[medians.index.to_numpy()] = medians.to_numpy()
        ok = (trials["status"] == "ok").to_numpy(dtype=bool)
        failed = np.zeros(size, dtype=bool)
        failed.flat[cell[~ok]] = True
        failed.flat[cell[ok]] = False
        unsafe = np.zeros(size, dtype=bool)
        crashed = trials["crashed"].isin([True]) if "crashed" in trials else False
        unsafe.flat[cell[((trials["status"] == "wrong") | crashed).to_numpy(dtype=bool)]] = True
        spreads = trials.get("spread", pd.Series(dtype=float)).dropna()
        return cls(
            Shapes.of(mapping, [json.loads(text) for text in shape_keys]),
            list(shape_keys),
            [json.loads(text) for text in config_keys],
            list(config_keys),
            latency_us,
            failed,
            unsafe,
            sampled,
            float(spreads.median()) if len(spreads) else 0.0,
        )

    @property
    def usable_us(self) -> Floats:
        """Latency where the config ran and was right; infinite elsewhere."""
        return np.where(self.ran, self.latency_us, np.inf)

    @property
    def ran(self) -> Flags:
        return ~self.failed & ~np.isnan(self.latency_us)

    @property
    def vendor(self) -> Flags:
        return np.array([VENDOR in config for config in self.configs], dtype=bool)

    @property
    def size_ids(self) -> Ints:
        """Equal for shapes that differ in their specialization alone."""
        return np.unique(self.shapes.sizes, axis=0, return_inverse=True)[1]

    def take(self, rows: Flags | np.bool_) -> "Observations":
        keys = [self.shape_keys[row] for row in np.flatnonzero(rows).tolist()]
        matrices = {name: getattr(self, name)[rows] for name in ("latency_us", "failed", "unsafe")}
        return replace(self, shapes=self.shapes.take(rows), shape_keys=keys, **matrices)
