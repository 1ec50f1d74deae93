"""The exported picker beside the full model and boosted trees: score on unseen shapes, and time a pick.

python benchmarks/tuning_picker.py score [--seeds 5] [SET ...]
python benchmarks/tuning_picker.py speed [SET ...]
"""

import argparse
import json
import time
import types

import numpy as np
from tuning_data import Trees, load, ratios, split

from wavescope.tuning.exporters.picker.source import picker_source
from wavescope.tuning.model.fitting import fit_observations
from wavescope.tuning.model.residuals import config_covariance
from wavescope.tuning.model.scoring import geometric_mean
from wavescope.tuning.model.two_tables import two_tables
from wavescope.tuning.shapes.mapping import key


def exported(model):
    module = types.ModuleType("picker")
    exec(picker_source(model, {"device": "", "versions": {}, "kernel_hash": ""}), module.__dict__)
    return module


def ranked_cost(test, rankings):
    """Each ranking's configs in order, then, in case none ran on the shape, those most like the first."""
    index = {text: i for i, text in enumerate(test.config_keys)}
    cost = 1000 - config_covariance([ranking[0] for ranking in rankings], test.configs)
    for row, ranking in enumerate(rankings):
        cost[row, [index[key(config)] for config in ranking]] = range(len(ranking))
    return cost


def score(observed, sm_count, seed):
    train, test = split(observed, "", seed)
    model = fit_observations(train, sm_count)
    shapes, picker = [json.loads(text) for text in test.shape_keys], exported(model)
    fast = ranked_cost(test, [picker.ranked(**shape) for shape in shapes])
    rows = model.specialization_rows(test.shapes)
    tables = {row: two_tables(model, row) for row in set(rows)}
    plain = ranked_cost(test, [tables[row].ranked(shape) for row, shape in zip(rows, shapes, strict=True)])
    untimed = np.isinf(test.usable_us[np.arange(len(shapes)), fast.argmin(axis=1)]).mean()
    return [
        *(geometric_mean(ratios(cost, test)) for cost in (model.predict(test.shapes), fast, plain)),
        untimed,
    ]


def microseconds(call, arguments, rounds):
    """Mean time of a call, in the median round."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        for keywords in arguments:
            call(**keywords)
        times.append((time.perf_counter() - start) / len(arguments) * 1e6)
    return np.median(times)


def speed(observed, sm_count):
    train, test = split(observed, "", 0)
    # scikit-learn's default size: the trees that are scored for accuracy are six times as many.
    picker, trees = exported(fit_observations(train, sm_count)), Trees(train, sm_count, trees=100, leaves=31)
    shapes = [json.loads(text) for text in test.shape_keys]
    # The trees are given their feature rows ready-made, which flatters them.
    offers = [np.flatnonzero(np.isfinite(row)) for row in test.usable_us[:60]]
    rows = [{"X": trees.features(test, np.full(len(own), i), own)} for i, own in enumerate(offers)]
    peer = microseconds(trees.model.predict, rows, 5)
    new, cached = (microseconds(call, shapes, 25) for call in (picker.pick, picker.cached_pick))
    return f"{peer:,.0f} | {new:.2f} | {peer / new:,.0f}x | {cached:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("score", "speed"))
    parser.add_argument("sets", nargs="*", default=["models", "mixed"])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_intermixed_args()
    titles = {
        "score": "full model | exported picker | two tables alone | first choice not timed there",
        "speed": "trees (µs) | picker, new shape (µs) | ratio | picker, cached (µs)",
    }
    print(f"| Timings | {titles[arguments.what]} |\n{'|---' * 5}|")
    for name in arguments.sets:
        observed, sm_count = load(name)
        if arguments.what == "speed":
            print(f"| {name} | {speed(observed, sm_count)} |", flush=True)
            continue
        full, fast, plain, untimed = np.mean(
            [score(observed, sm_count, s) for s in range(arguments.seeds)], axis=0
        )
        print(f"| {name} | {full:.4f} | {fast:.4f} | {plain:.4f} | {untimed:.1%} |", flush=True)


if __name__ == "__main__":
    main()
