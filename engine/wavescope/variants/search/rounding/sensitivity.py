"""What rounding each layer costs the model's output.

Small independent errors add in squares. So an option's cost is the squared error that it leaves at its own
site, times that site's gain: how much of an error there reaches the output. Both are measured on real calls.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wavescope.variants import accuracy
from wavescope.variants.capture.samples import Captured, Sample
from wavescope.variants.runtime.binding import Binder, Runner
from wavescope.variants.runtime.lowering import lower
from wavescope.variants.search.rounding.menus import Menu
from wavescope.variants.search.rounding.trials import Trials

_NUDGE = 0.01  # the size of the error whose way to the output is followed: far above fp32's, and still linear
_PASS_SHARE = 0.6  # of a whole call, since the sites before the first nudged one are not run again

Variances = dict[tuple[int, int, str], float]
"""The squared relative error at the model's output, by site, layer and precision."""


def measure(
    captured: Captured,
    trials: Trials,
    menus: Mapping[int, Menu],
    exact: Callable[[Sample], list[Runner]],
    binder: Binder,
    seconds: float,
) -> Variances:
    """Where time is too short for a pass for each site, neighbouring sites of a class share a pass."""
    classes = captured.program.classes
    options = {site: menu for index, menu in menus.items() for site in classes[index].sites}
    passes = _PASS_SHARE * len(options) + max(len(menu.rounded) for menu in menus.values())
    places = _probes(trials.call_seconds, seconds / passes)
    affordable = seconds / (_PASS_SHARE * sum(trials.call_seconds[place] for place in places))
    size = math.ceil(len(options) / max(affordable, 1))
    groups = [classes[i].sites[at : at + size] for i in menus for at in range(0, len(classes[i].sites), size)]
    schedules = {option.graph: lower(option.graph) for menu in menus.values() for option in menu.rounded}
    total: Variances = defaultdict(float)
    for place in places:
        sample = captured.sample(trials.calls[place])
        assert sample is not None
        probe = _Probe(captured, sample, exact(sample))
        probe.watch(
            lambda site: {
                (option.layer, option.precision): binder.bind(
                    schedules[option.graph], captured.program.weights(site)
                )
                for option in (options[site].rounded if site in options else ())
            }
        )
        for group in groups:
            errors = accuracy.errors(trials.outputs(probe.nudged(group)), trials.expected[place])
            gain = float(np.mean(np.square(errors))) / (len(group) * _NUDGE**2)
            for site in group:
                for key, local in probe.local[site].items():
                    total[site, *key] += gain * local / len(places) if local else 0.0
    return total


def _probes(call_seconds: Sequence[float], seconds: float) -> list[int]:
    """The longest calls that fit in the time; at least one."""
    places = []
    for place in np.argsort(call_seconds)[::-1].tolist():
        if call_seconds[place] <= seconds:
            places.append(place)
            seconds -= call_seconds[place]
    return places or [int(np.argmin(call_seconds))]


class _Probe:
    """One call, with the exact result of each site."""

    def __init__(self, captured: Captured, sample: Sample, exact: list[Runner]) -> None:
        self._run = partial(captured.program.run, sample.tensors, sample.precomputed)
        self._exact = exact
        self._results: dict[int, Tensor] = {}
        self._nudges: dict[int, Tensor] = {}
        self.local: dict[int, dict[tuple[int, str], float]] = {}

    def watch(self, options: Callable[[int], Mapping[tuple[int, str], Runner]]) -> None:
        """Run each option of each site on the exact inputs. Only one site's are bound at a time."""

        def at(site: int, *inputs: Any) -> Tensor:
            local, coarsest = self.local.setdefault(site, {}), {}
            differences = {key: runner(*inputs) for key, runner in options(site).items()}
            # The exact variant runs last, so that what it writes to a cache stays there.
            result = self._results[site] = self._exact[site](*inputs)
            for key, found in differences.items():
                local[key] = _row_variance(found.sub_(result), result)
                if local[key] >= max(value for other, value in local.items() if other[0] == key[0]):
                    coarsest[key[0]] = found
            if coarsest:
                nudge = sum(coarsest.values(), result.new_zeros(()))
                self._nudges[site] = nudge * (_NUDGE / math.sqrt(_row_variance(nudge, result) or 1))
            return result

        self._run([partial(at, site) for site in range(len(self._exact))])

    def nudged(self, sites: Sequence[int]) -> list[Any]:
        """The model's results, with an error of the same kind as rounding's added at these sites."""

        def at(site: int, *inputs: Any) -> Tensor:
            result = self._results[site] if site <= sites[0] else self._exact[site](*inputs)
            return result + self._nudges[site] if site in sites and site in self._nudges else result

        return self._run([partial(at, site) for site in range(len(self._exact))])


def _row_variance(difference: Tensor, result: Tensor) -> float:
    """Row by row, since norms follow, and a few tokens' huge activations would hide all the others'."""
    dims = (1, 2, 3) if result.dim() == 4 else (-1,)
    ratios = torch.linalg.vector_norm(difference, dim=dims) / torch.linalg.vector_norm(result, dim=dims).add_(
        1e-30
    )
    return float(ratios.double().square().mean().nan_to_num(nan=math.inf, posinf=math.inf))
