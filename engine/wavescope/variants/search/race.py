"""Time each class's best variants against each other inside the running model."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from wavescope.kernels.precision import exact_fp32
from wavescope.kernels.timing import rounds
from wavescope.variants.capture.program import Program
from wavescope.variants.graph import Graph
from wavescope.variants.runtime import checking
from wavescope.variants.runtime.binding import Binder, Runner
from wavescope.variants.runtime.lowering import lower
from wavescope.variants.search import timing

_MAX_PASSES = 60  # at one sample; more would sharpen a median by less than the machine drifts


@dataclass(eq=False)
class Finalist:
    graph: Graph
    error: float = 0.0
    latency_us: list[float] = field(default_factory=list)
    noise: list[float] = field(default_factory=list)

    def agrees(self, dtype: torch.dtype) -> bool:
        return self.error <= checking.tolerance(checking.judged_as(self.graph, dtype))


class Race:
    """Each pass through the model runs one variant at each site, in shuffled order.

    Finalists are dealt over the sites of their class, so that the race holds about one copy of the weights.
    """

    def __init__(
        self, program: Program, finalists: Mapping[int, list[Finalist]], binder: Binder, seed: int
    ) -> None:
        """`finalists` gives each class's finalists, with the original first."""
        self._program = program
        self._finalists = finalists
        self._rng = random.Random(seed)
        self._devices = {site: group.device for group in program.classes for site in group.sites}
        self._originals: dict[int, Runner] = {}
        self._by_site: dict[int, list[tuple[Finalist, Runner]]] = {}
        for index, group in enumerate(program.classes):
            rivals = finalists.get(index) or [Finalist(group.graph)]
            for place, site in enumerate(group.sites):
                weights = program.weights(site)
                self._originals[site] = binder.bind(lower(group.graph), weights)
                assigned = rivals[place % len(rivals) :: len(group.sites)]
                self._by_site[site] = [
                    (finalist, binder.bind(lower(finalist.graph), weights)) for finalist in assigned
                ]

    def run(self, tensors: Sequence[Tensor], precomputed: Sequence[Any], seconds: float) -> None:
        """Append each finalist's latency and noise at this sample."""
        sites = range(len(self._program.sites))
        turns = range(max(map(len, self._by_site.values()), default=1))
        times: dict[Finalist, list[float]] = defaultdict(list)

        def run_pass(turn: int) -> None:
            laps: list[tuple[Finalist, timing.Lap]] = []
            self._program.run(tensors, precomputed, [partial(self._time, site, turn, laps) for site in sites])
            for finalist, lap in laps:
                times[finalist].append(lap())

        with exact_fp32():
            self._program.run(tensors, precomputed, [partial(self._check, site) for site in sites])
        if any(map(timing.on_gpu, self._devices.values())):
            list(map(run_pass, turns))  # with TF32 as the user has it, the libraries take other kernels
            times.clear()
        for _ in rounds(turns, run_pass, 1, _MAX_PASSES // len(turns), seconds):
            # What ran at the site before decides the layout that a variant meets, so that changes too.
            for at_site in self._by_site.values():
                self._rng.shuffle(at_site)
        for finalists in self._finalists.values():
            summary = timing.summarise([times[finalist] for finalist in finalists])
            for finalist, (latency_us, noise) in zip(finalists, summary, strict=True):
                finalist.latency_us.append(latency_us)
                finalist.noise.append(noise)

    def _check(self, site: int, *inputs: Any) -> Tensor:
        """The pass that warms every kernel up also compares every finalist with the original."""
        expected = self._originals[site](*inputs)
        result = expected
        for finalist, runner in self._by_site[site]:
            if runner.schedule.steps != self._originals[site].schedule.steps:
                found = runner(*inputs)
                finalist.error = max(finalist.error, checking.error(found, expected))
                result = found if finalist.agrees(expected.dtype) else result
        return result

    def _time(self, site: int, turn: int, laps: list[tuple[Finalist, timing.Lap]], *inputs: Any) -> Any:
        finalist, runner = self._by_site[site][turn % len(self._by_site[site])]
        lap, result = timing.lap(self._devices[site], runner, *inputs)
        laps.append((finalist, lap))
        return result if finalist.agrees(result.dtype) else self._originals[site](*inputs)
