"""Time each class's best variants against each other inside the running model."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor

from wavescope.kernels.timing import rounds
from wavescope.variants.capture.program import Program
from wavescope.variants.graph import Graph
from wavescope.variants.runtime import checking
from wavescope.variants.runtime.binding import Binder, Runner
from wavescope.variants.runtime.lowering import lower
from wavescope.variants.search.timing import summarise, timed

_MOST_PASSES = 60  # at one sample; more would sharpen a median by less than the machine drifts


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
        self._program, self._fields, self._rng = program, fields, random.Random(seed)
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
        sites = range(len(self._program.sites))
        self._program.run(tensors, held, [partial(self._check, site) for site in sites])
        times: dict[Entrant, list[float]] = defaultdict(list)

        def run_pass(turn: int) -> None:
            self._program.run(tensors, held, [partial(self._time, site, turn, times) for site in sites])

        turns = range(max(map(len, self._residents.values()), default=1))
        for _ in rounds(turns, run_pass, 1, _MOST_PASSES // len(turns), seconds):
            # What ran at the site before decides the layout that a variant meets, so that changes too.
            for residents in self._residents.values():
                self._rng.shuffle(residents)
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

    def _time(self, site: int, turn: int, times: dict[Entrant, list[float]], *inputs: Any) -> Any:
        entrant, runner = self._residents[site][turn % len(self._residents[site])]
        latency_us, result = timed(runner, *inputs)
        times[entrant].append(latency_us)
        correct = entrant.error <= checking.tolerance(result.dtype)
        return result if correct else self._originals[site](*inputs)
