"""Timings from a known law, for tests of fitting and of what is built on it. Never shown to users."""

import functools
import itertools
import math

import numpy as np
import pandas as pd

from support.runs import run_here
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.model.fitting import fit
from wavescope.tuning.run.requests import import_request
from wavescope.tuning.shapes.geometry import Launch
from wavescope.tuning.shapes.mapping import GEMM
from wavescope.tuning.trials import Trial, trials_table

SMS = 20
CONFIGS = [
    {"block_m": m, "block_n": n, "block_k": 32, "num_warps": 4, "num_stages": stages}
    for (m, n), stages in itertools.product([(16, 32), (32, 64), (64, 64), (128, 128)], (2, 4))
]


def law_us(shape, config, mapping=GEMM, sm_count=SMS):
    """Large tiles are efficient but make few waves; deep pipelines pay off in long loops."""
    launch = Launch.of(mapping, shape, config, sm_count)
    step = (config["block_m"] * config["block_n"]) ** 0.8 / 2000
    deep = config["num_stages"] == 4
    return 3 + launch.waves * step * (launch.loops * (0.8 if deep else 1) + (5 if deep else 1))


def random_shapes(count, seed=0, **fixed):
    sizes = 2 ** np.random.default_rng(seed).uniform(1, 8.5, (count, 3))
    return [dict(zip("mnk", (8 * math.ceil(size) for size in row), strict=True)) | fixed for row in sizes]


def trials_of(shapes, configs=CONFIGS, mapping=GEMM, noise=0.01, keep=lambda shape, config: True):
    random = np.random.default_rng(1)
    return [
        Trial(shape, config, law_us(shape, config, mapping) * math.exp(random.normal(0, noise)))
        for shape in shapes
        for config in configs
        if keep(shape, config)
    ]


def fitted(trials, mapping=GEMM, sampled=False):
    return fit(trials_table(trials).to_pandas(), mapping, SMS, sampled)


@functools.cache
def gemm_model():
    return fitted(trials_of(random_shapes(80)))


def score(choose, shapes, mapping=GEMM):
    """Geometric mean of the law's best latency over its latency for the chosen config."""
    ratios = [min(law_us(s, c, mapping) for c in CONFIGS) / law_us(s, choose(s), mapping) for s in shapes]
    return math.exp(np.mean(np.log(ratios)))


def plain_table(trials):
    return pd.DataFrame([{**t.shape, **t.config, "latency_us": round(t.latency_us, 4)} for t in trials])


def imported(store, folder, table, name="timings", others=(), **options):
    path = folder / "timings.csv"
    table.to_csv(path, index=False)
    return run_here(
        store, import_request([path, *others], ImportOptions(**{"sms": SMS, **options}), name=name)
    )
