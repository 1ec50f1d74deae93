"""From a bound on the error to a plan: allocate, measure on the whole model, and correct."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from wavescope.variants import mix
from wavescope.variants.capture.program import Program
from wavescope.variants.capture.samples import Captured, Sample
from wavescope.variants.graph import Graph, Node
from wavescope.variants.mix import Precisions
from wavescope.variants.plan import Plan
from wavescope.variants.runtime import selection
from wavescope.variants.runtime.binding import Binder, Runner, identity
from wavescope.variants.runtime.lowering import lower
from wavescope.variants.search.rounding.allocation import Item, allocate
from wavescope.variants.search.rounding.menus import Menu
from wavescope.variants.search.rounding.sensitivity import Variances

_CLOSE = 0.88  # of the aim: an error this near has spent the budget
_CORRECTIONS = 2
_BACKOFF = 0.92  # of the error, for each further correction
# What a second copy of the model's own weights must save, as a share of the time.
_MEMORY_PRICE, _FREED_MEMORY_PRICE = 0.05, 4.0


class Served:
    """A plan, bound and ready to run any call."""

    def __init__(self, captured: Captured, plan: Plan, binder: Binder) -> None:
        self._captured = captured
        self.selection = selection.Selection(captured.program, plan)
        self._runners = self.selection.bind(binder)

    def runners(self, sample: Sample) -> list[Runner]:
        picks = self.selection.pick(sample.binding)[0]
        return [runners[pick] for runners, pick in zip(self._runners, picks, strict=True)]

    def __call__(self, tensors: list[Tensor]) -> list[Any]:
        sample = self._captured.sample(tensors)
        if sample is None:
            raise IndexError("The captured graph does not serve these sizes.")
        return self._captured.program.run(tensors, sample.precomputed, self.runners(sample))


class Mixer:
    def __init__(
        self,
        captured: Captured,
        menus: Mapping[int, Menu],
        variances: Variances,
        error_of: Callable[[Precisions], float],
        room_bytes: float,
        freed: bool,
    ) -> None:
        """`error_of` measures the model with the first sample's precisions at every shape."""
        program = captured.program
        self._error_of = error_of
        self._room_bytes = room_bytes
        self._price = (_FREED_MEMORY_PRICE if freed else _MEMORY_PRICE) / selection.own_bytes(program)
        self._errors: dict[Hashable, float] = {}
        self._items, self._names = zip(*_items(program, menus, variances, freed), strict=True)
        self._variances = np.array([item.variance for item in self._items])
        self.gain = np.ones(len(self._items[0].time))
        """The measured squared error over the predicted, at each sample, as last seen."""

    def predicted(self, error: float) -> Precisions | None:
        """The precisions that should just reach this error."""
        taken = allocate(self._items, error**2 / self.gain, self._room_bytes, self._price)
        return None if taken is None else self._precisions(taken)

    def corrected(self, aim: float, single: bool = False) -> Precisions | None:
        """The fastest precisions found whose measured error is within `aim`. None if memory is too short.

        Like mixes differ in error by a tenth, so a sample keeps the first that comes out well.
        """
        best, settled = None, np.zeros((len(self.gain), len(self._items)), bool)
        for attempt in range(100):
            error = aim * (1 + _CLOSE) / 2 * _BACKOFF ** max(0, attempt - _CORRECTIONS + 1)
            solve = partial(
                allocate, self._items, error**2 / self.gain, self._room_bytes, self._price, single
            )
            taken = solve(settled)
            if taken is None and (not settled.any() or (taken := solve()) is None):
                break
            precisions, spent = self._precisions(taken), np.where(taken, self._variances, 0).sum(axis=1)
            errors = np.array([self._error(precisions, sample) for sample in range(len(spent))])
            seen = (spent > 0) & (errors > 0) & np.isfinite(errors)
            before, self.gain = self.gain, np.where(seen, errors**2 / np.where(seen, spent, 1), self.gain)
            spent_well = (errors >= _CLOSE * aim) | np.isclose(before, self.gain, rtol=0.1)
            good = (errors <= aim) & (spent_well | (attempt >= _CORRECTIONS))
            best, settled = precisions if (errors <= aim).all() else best, taken & good[:, None]
            if good.all():
                break
        return best

    def _precisions(self, taken: NDArray[np.bool_]) -> Precisions:
        rows: dict[int, list[list[str]]] = {}
        for sample, index in zip(*np.nonzero(taken), strict=True):
            site = self._items[index].layer[0]
            rows.setdefault(site, [[] for _ in taken])[sample].append(self._names[index])
        return {site: list(map(tuple, names)) for site, names in rows.items()}

    def _error(self, precisions: Precisions, sample: int) -> float:
        """Error follows from the precisions, not from the shape, so each sample's are tried on every call."""
        key = tuple(rows[sample] for rows in precisions.values())
        if key not in self._errors:
            self._errors[key] = self._error_of(mix.at_all_shapes(precisions, sample))
        return self._errors[key]


def _items(
    program: Program, menus: Mapping[int, Menu], variances: Variances, freed: bool
) -> Iterator[tuple[Item, str]]:
    sites = {index: program.classes[index].sites for index in menus}
    fastest_us = sum(len(sites[index]) * menu.fastest_us for index, menu in menus.items())
    for index, menu in menus.items():
        for layer, options in enumerate(menu.layers):
            least_us = np.min([option.latency_us for option in options], axis=0)
            for option in options:
                time = (option.latency_us - least_us) / np.abs(fastest_us)
                kept = _weights(mix.layers(option.graph)[layer], freed)
                for site in sites[index]:
                    weight = tuple(identity(node, program.weights(site)) for node in kept)
                    variance = variances.get((site, layer, option.precision), 0.0)
                    yield Item((site, layer), time, variance, weight, sum(kept.values())), option.precision


def _weights(layer: Node, freed: bool) -> dict[Node, int]:
    """What the layer keeps in memory. Where the model's own weights are to be freed, those count too."""
    alone = layer.copy_with(
        Node("input", index=0), *(arg if arg and arg.constant else None for arg in layer.args[1:])
    )
    schedule = lower(Graph(alone))
    own = {node: 4 * math.prod(node.dims) for node in schedule.constants} if freed else {}
    return own | schedule.derived()
