"""A whole search: record activations, grow a tree for each class of subgraphs, then race the finalists."""

import importlib.util
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wavescope.tuning.model.model import Model
from wavescope.variants.capture.program import SiteClass
from wavescope.variants.capture.samples import Captured, Sample
from wavescope.variants.errors import CaptureError, SearchError
from wavescope.variants.plan import Front, Variant
from wavescope.variants.runtime import checking, predictor
from wavescope.variants.runtime.binding import Binder, Runner
from wavescope.variants.runtime.lowering import lower
from wavescope.variants.runtime.tile_picker import picker
from wavescope.variants.search import tiles
from wavescope.variants.search.bench import Bench, Timings, Verdict
from wavescope.variants.search.mcts import Search, TreeNode
from wavescope.variants.search.pareto import Floats, undominated
from wavescope.variants.search.race import Entrant, Race
from wavescope.variants.search.rules.catalogue import RULES, moves
from wavescope.variants.search.rules.rule import Rule, Target
from wavescope.variants.search.timing import cache_sweeper, timed

# Shares of the budget.
_TILES, _RACE = 0.06, 0.3
_MOST_VARIANTS = 400  # of one class
_MOST_FINALISTS = 4
_RECENT_WEIGHTS_BYTES = 48 << 20

_Seen = tuple[list[Any], float]  # a site's inputs, and the microseconds that it took


@dataclass
class Study:
    """The search of one class of subgraphs."""

    index: int
    group: SiteClass
    inputs: list[list[Any]] = field(
        default_factory=list
    )  # of its first site, at each sample and then each probe
    original_us: list[float] = field(default_factory=list)
    nodes: list[TreeNode] = field(default_factory=list)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    raced: dict[int, Entrant] = field(default_factory=dict)

    def id_of(self, node: TreeNode) -> str:
        return f"s{self.index}v{node.number}"

    def verdict(self, node: TreeNode) -> Verdict:
        return self.verdicts[node.graph.root.form]

    def front(self) -> list[TreeNode]:
        valid = [node for node in self.nodes if not self.verdict(node).reason]
        points = np.array([node.objectives for node in valid])
        return [node for node, keep in zip(valid, undominated(points), strict=True) if keep]


class Observer:
    """Told of a search as it goes. Time spent here does not count against the budget."""

    def began(
        self, samples: Sequence[Sample], studies: Sequence[Study], model_us: Sequence[float]
    ) -> None: ...

    def advanced(self, share: float, message: str) -> None: ...

    def found(self, study: Study, elapsed_s: float) -> None:
        """`study.nodes` has one more node."""


def target_of(group: SiteClass, tuned: bool = False) -> Target:
    own_cpu = group.device.type == "cpu" and group.dtype == torch.float32
    triton = (
        group.device.type == "cuda"
        and group.dtype != torch.float64
        and bool(importlib.util.find_spec("triton"))
    )
    onednn = own_cpu and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return Target(own_cpu, onednn, triton, own_cpu and tuned)


class Searcher:
    def __init__(
        self,
        captured: Captured,
        budget_s: float | None,
        seed: int,
        observer: Observer,
        rules: Sequence[Rule] = RULES,
    ) -> None:
        self._captured, self._program = captured, captured.program
        self._seed, self._observer, self._rules = seed, observer, rules
        self._started = time.perf_counter()
        self._binder = Binder()
        self._timings: Timings = {}
        self.tiles: Model | None = None
        self.studies = [
            Study(index, group)
            for index, group in enumerate(self._program.classes)
            if moves(group.graph, target_of(group), rules)
        ]
        self.model_us: list[float] = []
        self.samples = self._record()
        self.budget_s = budget_s or min(
            60.0, 2 + 0.5 * len(self.studies) + 60e-6 * sum(self.model_us), 10 + 2 * len(self.studies)
        )

    def elapsed_s(self) -> float:
        return time.perf_counter() - self._started

    def run(self) -> list[Front]:
        self._observer.began(self.samples, self.studies, self.model_us)
        self._tune_tiles()
        # Small classes first: what they leave unused goes to those that matter most.
        waiting = sorted(self.studies, key=self._claim)
        while waiting:
            left_s = (1 - _RACE) * self.budget_s - self.elapsed_s()
            seconds = left_s * self._claim(waiting[0]) / sum(map(self._claim, waiting))
            self._grow(waiting.pop(0), self.elapsed_s() + seconds)
        self._binder.keep_recent(0)
        self._race()
        return [self._front(study) for study in self.studies]

    def _claim(self, study: Study) -> float:
        """Grows with what the class can save, and with what one of its variants costs to try."""
        shares = np.array(study.original_us) / self.model_us
        return math.sqrt(len(study.group.sites) * shares.mean() * sum(study.original_us))

    def _record(self) -> list[Sample]:
        """Run the captured graph on each example, check it, and keep each class's inputs."""
        examples = {tuple(x.shape for x in tensors): tensors for tensors in self._captured.examples}
        served = [sample for sample in map(self._captured.sample, examples.values()) if sample]
        samples = [sample for sample in sorted(served, key=lambda s: s.size) if self._observe(sample, True)]
        # At run time only unproven shapes are checked again, so a proven one must never disagree.
        wrong = [s for s in served if s.proven and not any(s is kept for kept in samples)]
        if wrong or not samples:
            where = wrong[0].label if wrong else "any example"
            raise CaptureError(
                f"The captured graph does not give the model's results at {where}. "
                "Does the model draw random numbers, keep state, or act differently while it is traced?"
            )
        for probe in self._captured.with_ones(samples[0]):
            if self._observe(probe, False):
                break
        return samples

    def _observe(self, sample: Sample, is_example: bool) -> bool:
        """Whether the graph agrees with the model here. If so, each study gets its inputs."""
        try:
            expected = self._captured.eager(sample.tensors)
        except Exception as error:  # the user's code
            if is_example:
                raise SearchError(
                    f"The model itself fails on the example of shape {sample.label}: {error}"
                ) from error
            return False
        seen: dict[int, _Seen] = {}
        try:
            model_us, results = timed(self._program.run, sample.tensors, sample.held, self._watchers(seen))
        except (RuntimeError, IndexError):
            return False
        if not checking.model_error(results, expected)[1]:
            return False
        for study in self.studies:
            inputs, latency_us = seen[study.group.sites[0]]
            study.inputs.append(inputs)
            study.original_us += [latency_us] * is_example
        self.model_us += [model_us] * is_example
        return True

    def _watchers(self, seen: dict[int, _Seen]) -> list[Callable[..., Tensor]]:
        """Each site's original. The first site of a searched class also leaves its inputs in `seen`."""
        firsts = {study.group.sites[0] for study in self.studies}

        def watch(site: int, runner: Runner, has_conv: bool, *inputs: Any) -> Any:
            latency_us, result = timed(runner, *inputs)
            if site in firsts:
                seen[site] = ([x.clone() if isinstance(x, Tensor) else x for x in inputs], latency_us)
            # Fast convolutions leave channels innermost, so that is what the next site will meet.
            is_image = has_conv and result.dim() == 4
            return result.contiguous(memory_format=torch.channels_last) if is_image else result

        watchers: list[Callable[..., Tensor]] = []
        for index, site in enumerate(self._program.sites):
            runner = self._binder.bind(lower(site.graph), self._program.weights(index))
            watchers.append(partial(watch, index, runner, bool(site.graph.find("conv"))))
        return watchers

    def _tune_tiles(self) -> None:
        studies = [
            study
            for study in self.studies
            if target_of(study.group).own_cpu and study.group.graph.find("linear")
        ]
        studies.sort(key=lambda study: -len(study.group.sites) * sum(study.original_us))
        if studies:
            self._observer.advanced(0, "Tuning GEMM tiles")
            weights = [node.arg(1).dims for study in studies for node in study.group.graph.find("linear")]
            rows = [
                max(1, math.prod(inputs[0].shape[:-1])) for inputs in studies[0].inputs[: len(self.samples)]
            ]
            self.tiles = tiles.tune_tiles(
                rows, weights, cache_sweeper(self._program.sources, []), _TILES * self.budget_s
            )
            self._binder.pick = picker(self.tiles)

    def bench(self, study: Study) -> Bench:
        weights, count = self._program.weights(study.group.sites[0]), len(self.samples)
        sweep = cache_sweeper(self._program.sources, weights)
        checks = [study.inputs[0], *study.inputs[count:]]
        self._binder.keep_recent(_RECENT_WEIGHTS_BYTES)
        return Bench(
            study.group.graph, weights, study.inputs[:count], checks, self._binder, self._timings, sweep
        )

    def _grow(self, study: Study, until_s: float) -> None:
        bench = self.bench(study)
        search = Search(
            study.group.graph,
            target_of(study.group, bool(self.tiles)),
            bench,
            self._seed + study.index,
            self._rules,
        )
        study.nodes, study.verdicts, study.inputs = search.nodes, bench.verdicts, []
        self._report(study)
        # However short the budget, the first rollout is tried.
        while len(search.nodes) < 2 or (self.elapsed_s() < until_s and len(search.nodes) < _MOST_VARIANTS):
            if not search.step():
                break
            self._report(study)
        for node in _finalists(study, np.array(self.model_us)):
            count = len(search.nodes)
            # A variant that adds no memory stays as it is, since folding would add some.
            finalist = search.settle(node) if lower(node.graph).derived() else node
            study.raced[finalist.number] = Entrant(finalist.graph)
            if len(search.nodes) > count:
                self._report(study)

    def _report(self, study: Study) -> None:
        before = time.perf_counter()
        self._observer.found(study, self.elapsed_s())
        self._observer.advanced(self.elapsed_s() / self.budget_s, f"Searching subgraph {study.index}")
        self._started += time.perf_counter() - before

    def _race(self) -> None:
        race = Race(
            self._program, {s.index: list(s.raced.values()) for s in self.studies}, self._binder, self._seed
        )
        claims = np.sqrt(self.model_us)
        for index in reversed(range(len(self.samples))):
            sample = self.samples[index]
            self._observer.advanced(
                self.elapsed_s() / self.budget_s, f"Timing finalists in the model at {sample.label}"
            )
            left_s = min(max(self.budget_s - self.elapsed_s(), 0.1 * self.budget_s), _RACE * self.budget_s)
            race.run(sample.tensors, sample.held, left_s * claims[index] / claims[: index + 1].sum())
        for study in self.studies:
            for number, entrant in study.raced.items():
                entrant.latency_us.reverse()
                entrant.noise.reverse()
                error = max(entrant.error, study.verdict(study.nodes[number]).error)
                wrong = error > checking.tolerance(study.group.dtype)
                reason = f"differs from the original by {error:.1e} inside the model" if wrong else None
                study.verdicts[entrant.graph.root.form] = Verdict(error, reason)

    def _front(self, study: Study) -> Front:
        variants = []
        for number in sorted({*study.raced, *(node.number for node in study.front())}):
            node, entrant = study.nodes[number], study.raced.get(number)
            if node.objectives is not None and not study.verdict(node).reason:
                latency_us = entrant.latency_us if entrant else node.objectives[:-1].tolist()
                noise = entrant.noise if entrant else None
                variants.append(
                    Variant(
                        study.id_of(node),
                        node.graph,
                        node.sequence,
                        latency_us,
                        noise,
                        study.verdict(node).error,
                    )
                )
        sizes = [predictor.features(study.group.input_dims, sample.binding) for sample in self.samples]
        return Front(study.index, variants, sizes)


def _finalists(study: Study, model_us: Floats) -> list[TreeNode]:
    """The original, the best all-rounder at each level of memory, and specialists that beat them."""
    front = study.front()
    points = np.array([node.objectives for node in front])
    latencies, memory = points[:, :-1], points[:, -1] / points[:, -1].min()
    overall = latencies @ (1 / model_us)
    chosen = [int(np.where(memory <= copies, overall, np.inf).argmin()) for copies in (math.inf, 2.1, 1.0)]
    while len(set(chosen)) < _MOST_FINALISTS:
        best = latencies[chosen].min(axis=0)
        gains = (np.maximum(best * 0.96 - latencies, 0) / model_us).sum(axis=1)
        if not gains.any():
            break
        chosen.append(int(gains.argmax()))
    # The first rollout follows the rules' promises alone, so no noisy timing can have misled it.
    unmeasured = [node for node in study.nodes[1:2] if node.objectives is not None]
    return list(dict.fromkeys([study.nodes[0], *unmeasured, *(front[index] for index in chosen)]))
