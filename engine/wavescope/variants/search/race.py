"""Time each class's best variants against each other inside the running model."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from wavescope.variants.capture.program import Program
from wavescope.variants.graph import Graph
from wavescope.variants.runtime import checking
from wavescope.variants.runtime.binding import Binder, Runner
from wavescope.variants.runtime.lowering import lower
from wavescope.variants.search.timing import summarise, timed

_MOST_PASSES = 60


@dataclass(eq=False)
class Entrant:
    graph: Graph
    error: float = 0.0
    latency_us: list[float] = field(default_factory=list)
    noise: list[float] = field(default_factory=list)


class Race:
    """Each pass through the model runs one variant at each site, in shuffled order.

    Entrants are dealt over the sites of their class, so that the race holds about one copy of the weights.
    """

    def __init__(
        self, program: Program, fields: Mapping[int, list[Entrant]], binder: Binder, seed: int
    ) -> None:
        """`fields` gives each class's entrants, with the original first."""
        self._program, self._fields, self._rng = program, fields, np.random.default_rng(seed)
        self._originals: dict[int, Runner] = {}
        self._residents: dict[int, list[tuple[Entrant, Runner]]] = {}
        for index, group in enumerate(program.classes):
            entrants = fields.get(index) or [Entrant(group.graph)]
            for place, site in enumerate(group.sites):
                weights = program.weights(site)
                self._originals[site] = binder.bind(lower(group.graph), weights)
                dealt = entrants[place % len(entrants) :: len(group.sites)]
                self._residents[site] = [
                    (entrant, binder.bind(lower(entrant.graph), weights)) for entrant in dealt
                ]

    def run(self, tensors: Sequence[Tensor], held: Sequence[Any], seconds: float) -> None:
        """Append each entrant's latency and noise at this sample."""
        deadline = time.perf_counter() + seconds
        sites = range(len(self._program.sites))
        self._program.run(tensors, held, [partial(self._check, site) for site in sites])
        times: dict[Entrant, list[float]] = {
            e: [] for residents in self._residents.values() for e, _ in residents
        }
        turns = [self._turns(site, times) for site in sites]
        fewest = max(map(len, self._residents.values()), default=0)
        for done in range(_MOST_PASSES if fewest else 0):
            if done >= fewest and time.perf_counter() > deadline:
                break
            self._program.run(tensors, held, [next(turn) for turn in turns])
        for entrants in self._fields.values():
            summary = summarise([times[entrant] for entrant in entrants])
            for entrant, (latency_us, noise) in zip(entrants, summary, strict=True):
                entrant.latency_us.append(latency_us)
                entrant.noise.append(noise)

    def _check(self, site: int, *inputs: Any) -> Tensor:
        """The pass that warms every kernel up also compares every entrant with the original."""
        expected = self._originals[site](*inputs)
        result = expected
        for entrant, runner in self._residents[site]:
            if runner.schedule.steps != self._originals[site].schedule.steps:
                found = runner(*inputs)
                entrant.error = max(entrant.error, checking.error(found, expected))
                result = found if entrant.error <= checking.tolerance(expected.dtype) else result
        return result

    def _turns(self, site: int, times: dict[Entrant, list[float]]) -> Iterator[Callable[..., Tensor]]:
        def run(entrant: Entrant, runner: Runner, *inputs: Any) -> Tensor:
            latency_us, result = timed(runner, *inputs)
            times[entrant].append(latency_us)
            correct = entrant.error <= checking.tolerance(result.dtype)
            return result if correct else self._originals[site](*inputs)

        while True:
            for index in self._rng.permutation(len(self._residents[site])):
                yield partial(run, *self._residents[site][index])
