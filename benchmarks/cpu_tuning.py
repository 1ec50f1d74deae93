"""One sparse calibration against exhaustive search, on CPU shapes that the calibration never saw.

    python benchmarks/cpu_tuning.py [gemm|grouped_gemm|attention] [--effort quick|full] [--seed N]

Exhaustive search times every config on every test shape and keeps the fastest. The fastest of a hundred
noisy timings flatters itself, so each method's choice is timed again, side by side with that winner.
The score is the geometric mean of winner's latency / chosen latency. The raw score skips the second timing.
"""

import argparse
import time
from functools import partial

import numpy as np
from tuning_data import Trees

from wavescope.environment import describe_machine
from wavescope.jobs.executors.choose import open_executor
from wavescope.tuning.live.calibration import calibrate
from wavescope.tuning.live.dispatcher import Dispatcher
from wavescope.tuning.live.effort import EFFORTS
from wavescope.tuning.live.orders import LoadedKernel, Target
from wavescope.tuning.live.sampling import sampling_plans
from wavescope.tuning.live.timing import time_on_cpu, undisturbed_us
from wavescope.tuning.live.worker import KernelWorker
from wavescope.tuning.model.fitting import fit
from wavescope.tuning.model.observations import Observations
from wavescope.tuning.model.scoring import geometric_mean
from wavescope.tuning.shapes.mapping import key
from wavescope.tuning.shapes.random_shapes import draw_shapes
from wavescope.tuning.trials import Trial, trials_table
from wavescope.tuning.tunables.catalog import KERNELS
from wavescope.tuning.tunables.cpu_kernels import cpu_kernel

SHAPES_PER_VARIANT = 100


def calibrated(name, effort, seed):
    target = Target(name, "cpu", EFFORTS[effort])
    with open_executor(partial(KernelWorker, target), timeout_s=120) as executor:
        start = time.perf_counter()
        kernel = LoadedKernel.of(executor.facts)
        effort, plans = sampling_plans(kernel, target.effort, seed)
        measure, rng = Dispatcher(executor, interleave=True).measure, np.random.default_rng(seed)
        trials = [trial for plan in plans for trial in calibrate(kernel, plan, effort, measure, rng)]
    model = fit(trials_table(trials).to_pandas(), kernel.mapping, kernel.device.sm_count, sampled=True)
    return model, trials, time.perf_counter() - start


def unseen_shapes(kernel, trials, seed):
    def sizes(shape):
        return tuple(shape[dim] for dim in kernel.mapping.dims)

    seen, rng = {sizes(trial.shape) for trial in trials}, np.random.default_rng([seed, 1000])
    shapes = []
    for variant in kernel.space.each_specialization():
        drawn = draw_shapes(kernel.mapping, kernel.space, variant, 10 * SHAPES_PER_VARIANT, rng)
        shapes += [shape for shape in drawn if sizes(shape) not in seen][:SHAPES_PER_VARIANT]
    return shapes


def latencies(kernel, shape, configs, budget_ms):
    inputs = kernel.inputs("cpu", **shape)
    samples = time_on_cpu([kernel.bind(config, inputs) for config in configs], budget_ms)
    return np.array([undisturbed_us(times) for times in samples])


def nearest_shape_pick(mapping, trials, shape):
    """The winner at the nearest shape on which the same calibration compared several configs."""
    by_shape = {}
    for trial in trials:
        if "vendor" not in trial.config and mapping.specialization(trial.shape) == mapping.specialization(
            shape
        ):
            by_shape.setdefault(tuple(trial.shape[dim] for dim in mapping.dims), []).append(trial)
    own = np.log([shape[dim] for dim in mapping.dims])
    contested = [sizes for sizes, candidates in by_shape.items() if len(candidates) >= 4]
    nearest = min(contested, key=lambda sizes: np.linalg.norm(np.log(sizes) - own))
    return min(by_shape[nearest], key=lambda trial: trial.latency_us).config


def trees_picks(model, trials, shapes, configs):
    """Boosted trees with wave features, fitted to the same calibration's timings."""
    tiled = [trial for trial in trials if "vendor" not in trial.config]
    offered = [Trial(shape, config, 1.0) for shape in shapes for config in configs]
    both = Observations.of(trials_table(tiled + offered).to_pandas(), model.mapping)
    row = {text: index for index, text in enumerate(both.shape_keys)}
    rows = [row[key(shape)] for shape in shapes]
    train = both.take(~np.isin(np.arange(len(row)), rows))
    cost = Trees(train, model.sm_count).predict(both)[rows]
    return [configs.index(both.configs[index]) for index in cost.argmin(axis=1)]


def report(name, effort, seed):
    model, trials, calibration_s = calibrated(name, effort, seed)
    kernel = cpu_kernel(name)
    shapes, configs = unseen_shapes(kernel, trials, seed), list(kernel.configs)
    start = time.perf_counter()
    table = np.array([latencies(kernel, shape, configs, EFFORTS["quick"].timing_ms) for shape in shapes])
    exhaustive_s = time.perf_counter() - start
    winners, predicted = model.winners(model.batch(shapes), vendor=False)
    picks = {
        "wavescope": [configs.index(config) for config in model.configs_at(winners)],
        "nearest shape": [configs.index(nearest_shape_pick(kernel.mapping, trials, s)) for s in shapes],
        "boosted trees": trees_picks(model, trials, shapes, configs),
        "best single config, in hindsight": [np.log(table).mean(axis=0).argmin()] * len(shapes),
    }
    again, rows = np.empty((len(shapes), len(picks) + 1)), range(len(shapes))
    for row, shape in enumerate(shapes):
        chosen, which = np.unique(
            [table[row].argmin(), *(p[row] for p in picks.values())], return_inverse=True
        )
        again[row] = latencies(kernel, shape, [configs[i] for i in chosen], 15)[which]
    error = np.median(np.abs(predicted / table[rows, picks["wavescope"]] - 1))
    print(
        f"{name}: {len(trials):,} timings in {calibration_s:.0f} s, {len(trials) / table.size:.3f} of "
        f"exhaustive search's {table.size:,} ({len(configs)} configs, {len(shapes)} shapes, "
        f"{exhaustive_s:.0f} s); median error {error:.1%}"
    )
    for column, (method, chosen) in enumerate(picks.items(), start=1):
        ratios, raw = again[:, 0] / again[:, column], table.min(axis=1) / table[rows, chosen]
        score, low = geometric_mean(ratios), np.quantile(ratios, 0.05)
        print(f"  {method:34} score {score:.3f}  5th percentile {low:.2f}  raw {geometric_mean(raw):.3f}")
    return shapes, table, trials


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kernel", nargs="?", choices=KERNELS)
    parser.add_argument("--effort", choices=EFFORTS, default="quick")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(describe_machine()["machine"])
    for name in [arguments.kernel] if arguments.kernel else KERNELS:
        report(name, arguments.effort, arguments.seed)
