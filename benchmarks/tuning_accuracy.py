"""Best over picked latency on unseen shapes: geometric mean (5th percentile), averaged over seeds.

python benchmarks/tuning_accuracy.py [--seeds 5] [--first-seed 0] [SET[:tenth|:largest] ...]
"""

import argparse

import numpy as np
from tuning_data import Trees, load, nearest_shape, ratios, split

from wavescope.tuning.analysis.accuracy import single_config_cost
from wavescope.tuning.model.fitting import fit_observations
from wavescope.tuning.model.scoring import geometric_mean

CASES = ["models", "models:tenth", "models:largest", "mixed", "mixed:largest"]
CASES += ["random", "attention", "cutlass", "aiter"]
METHODS = ("best single config", "nearest shape", "boosted trees", "Wavescope")


def score(observed, sm_count, protocol, seed):
    train, test = split(observed, protocol, seed)
    predicted = fit_observations(train, sm_count).predict(test.shapes)
    single = np.broadcast_to(single_config_cost(train), predicted.shape)
    costs = (single, nearest_shape(train, test), Trees(train, sm_count).predict(test), predicted)
    picks = [ratios(cost, test) for cost in costs]
    error = np.nanmedian(np.abs(predicted / test.latency_us - 1))
    return [value for ratio in picks for value in (geometric_mean(ratio), np.quantile(ratio, 0.05))] + [error]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    print(f"| Timings | {' | '.join(METHODS)} | its median error |\n{'|---' * 6}|")
    for case in arguments.cases:
        name, _, protocol = case.partition(":")
        observed, sm_count = load(name)
        seeds = range(
            arguments.first_seed, arguments.first_seed + (1 if protocol == "largest" else arguments.seeds)
        )
        *scores, error = np.mean([score(observed, sm_count, protocol, seed) for seed in seeds], axis=0)
        cells = [f"{mean:.4f} ({fifth:.3f})" for mean, fifth in zip(scores[::2], scores[1::2], strict=True)]
        print(f"| {case} | {' | '.join(cells)} | {error:.1%} |", flush=True)


if __name__ == "__main__":
    main()
