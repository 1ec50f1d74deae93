"""A whole search: record activations, grow a tree for each class of subgraphs, then race the finalists."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wavescope.kernels.cpu.elements import DTYPES, FP32
from wavescope.kernels.precision import exact_fp32
from wavescope.tuning.model.model import Model
from wavescope.variants.capture.nodes import value
from wavescope.variants.capture.program import SiteClass
from wavescope.variants.capture.samples import Captured, Sample
from wavescope.variants.errors import CaptureError, SearchError
from wavescope.variants.mix import is_rounded
from wavescope.variants.plan import Front, Variant
from wavescope.variants.runtime import checking, predictor
from wavescope.variants.runtime.binding import Binder, Runner
from wavescope.variants.runtime.lowering import lower
from wavescope.variants.runtime.tile_picker import picker
from wavescope.variants.search import tiles, timing
from wavescope.variants.search.bench import Bench, Timings, Verdict
from wavescope.variants.search.mcts import Search, TreeNode
from wavescope.variants.search.pareto import Floats, undominated
from wavescope.variants.search.race import Finalist, Race
from wavescope.variants.search.rules.catalogue import RULES, moves
from wavescope.variants.search.rules.rule import Rule, Target

# Shares of the budget. The race keeps its least share even when the trees have overrun theirs.
_TILES_SHARE, _RACE_SHARE, _MIN_RACE_SHARE = 0.06, 0.3, 0.1
_CHECK_PASSES = 2  # as long as the original takes: it runs once, and the faster module twice
EXACT_SHARE = 0.4  # of the whole search, where rounding follows
_MAX_VARIANTS = 400  # of one class
_MAX_FINALISTS = 4  # each costs passes through the whole model
_MEMORY_LEVELS = (math.inf, 2.1, 1.0)  # as copies of a site's weights: any, one packed copy, and none
_MIN_SPECIALIST_GAIN = 0.04  # below this, a lead in summed kernel times is likely to be noise
_GPU_RERUNS = 2  # of the model, with TF32 as the user has it: one loads its kernels, and one is timed
_RECENT_WEIGHTS_BYTES = 48 << 20  # of packed weights, kept in case the next variant reads them too

_Seen = tuple[list[Any], timing.Lap]  # a site's inputs, and the time that it took


@dataclass
class Study:
    """The search of one class of subgraphs."""

    index: int
    group: SiteClass
    inputs: list[list[Any]] = field(default_factory=list)  # of its first site: each sample, then sizes of 1
    original_us: list[float] = field(default_factory=list)
    nodes: list[TreeNode] = field(default_factory=list)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    raced: dict[int, Finalist] = field(default_factory=dict)

    def id_of(self, node: TreeNode) -> str:
        return f"s{self.index}v{node.number}"

    def verdict(self, node: TreeNode) -> Verdict:
        return self.verdicts[node.graph.root.structure]

    def front(self) -> list[TreeNode]:
        """Over latency at each sample, memory and, once there is a bound on it, error."""
        valid = [node for node in self.nodes if not self.verdict(node).reason]
        points = np.array([node.cost for node in valid])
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
    triton = group.device.type == "cuda" and group.dtype != torch.float64 and bool(find_spec("triton"))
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
        later_rules: Sequence[Rule] = (),
    ) -> None:
        """A class is studied if it offers a move now, or to the `later_rules` of a stage that follows."""
        self._captured = captured
        self.program = captured.program
        self._seed = seed
        self._observer = observer
        self._rules = rules
        self._precisions = [DTYPES[name] for name in ("float32", "int16", "int8")] if later_rules else [FP32]
        self._progress_scale = EXACT_SHARE if later_rules else 1.0
        self.clock = timing.Clock()
        self.binder = Binder()
        self._timings: Timings = {}
        self.tiles: Model | None = None
        self.studies = [
            Study(index, group)
            for index, group in enumerate(self.program.classes)
            if moves(group.graph, target_of(group), [*rules, *later_rules])
        ]
        self.trees: dict[int, tuple[Search, Bench]] = {}
        self.model_us: list[float] = []
        # On a GPU, the first runs of a model are mostly spent in setting its libraries up.
        with self.clock.paused() if timing.on_gpu(captured.device) else nullcontext():
            self.samples = self._record()
        self.budget_s = budget_s or _default_budget_s(len(self.studies), sum(self.model_us) / 1e6)

    def run(self) -> list[Front]:
        self._observer.began(self.samples, self.studies, self.model_us)
        self._tune_tiles()
        # Small classes first: what they leave unused goes to those that matter most.
        waiting = sorted(self.studies, key=self._budget_weight)
        while waiting:
            left_s = (1 - _RACE_SHARE) * self.budget_s - self._spoken_for_s()
            seconds = left_s * self._budget_weight(waiting[0]) / sum(map(self._budget_weight, waiting))
            self._grow(waiting.pop(0), self.clock.elapsed_s() + seconds)
        self.binder.keep_recent(0)
        self._race()
        return [self.front(study) for study in self.studies]

    def _spoken_for_s(self) -> float:
        """The time that has passed, and that the check of the whole module will take after the search."""
        return self.clock.elapsed_s() + _CHECK_PASSES * sum(self.model_us) / 1e6

    def _budget_weight(self, study: Study) -> float:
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
        for small in self._captured.with_ones(samples[0]):
            if self._observe(small, False):
                break
        return samples

    def _observe(self, sample: Sample, is_example: bool) -> bool:
        """Whether the graph agrees with the model here. If so, each study gets its inputs."""
        try:
            with exact_fp32():
                expected = self._captured.eager(sample.tensors)
        except Exception as error:  # the user's code
            if is_example:
                raise SearchError(
                    f"The model itself fails on the example of shape {sample.label}: {error}"
                ) from error
            return False
        seen: dict[int, _Seen] = {}
        device = self._captured.device
        run = partial(self.program.run, sample.tensors, sample.precomputed, self._watchers(seen))
        try:
            with exact_fp32():
                whole, results = timing.lap(device, run)
        except (RuntimeError, IndexError):
            return False
        if not checking.model_error(results, expected, self._captured.slack)[1]:
            return False
        for _ in range(_GPU_RERUNS if timing.on_gpu(device) else 0):
            whole = timing.lap(device, run)[0]
        for study in self.studies:
            inputs, lap = seen[study.group.sites[0]]
            study.inputs.append(inputs)
            study.original_us += [lap()] * is_example
        self.model_us += [whole()] * is_example
        return True

    def _watchers(self, seen: dict[int, _Seen]) -> list[Callable[..., Tensor]]:
        """Each site's original. The first site of a searched class also leaves its inputs in `seen`."""
        firsts = {study.group.sites[0] for study in self.studies}

        def watch(site: int, runner: Runner, has_conv: bool, *inputs: Any) -> Any:
            lap, result = timing.lap(value(self.program.sites[site].root).device, runner, *inputs)
            if site in firsts:
                seen[site] = ([x.clone() if isinstance(x, Tensor) else x for x in inputs], lap)
            # Fast convolutions leave channels innermost, so that is what the next site will meet.
            is_image = has_conv and result.dim() == 4
            return result.contiguous(memory_format=torch.channels_last) if is_image else result

        watchers: list[Callable[..., Tensor]] = []
        for index, site in enumerate(self.program.sites):
            runner = self.binder.bind(lower(site.graph), self.program.weights(index))
            watchers.append(partial(watch, index, runner, bool(site.graph.find("conv"))))
        return watchers

    def _tune_tiles(self) -> None:
        studies = [s for s in self.studies if target_of(s.group).own_cpu and s.group.graph.find("linear")]
        studies.sort(key=lambda study: -len(study.group.sites) * sum(study.original_us))
        if studies:
            self.advanced("Tuning GEMM tiles")
            with self.clock.paused():
                tiles.compile_gemm(self._precisions)
            weights = [node.arg(1).dims for study in studies for node in study.group.graph.find("linear")]
            rows = [
                max(1, math.prod(inputs[0].shape[:-1])) for inputs in studies[0].inputs[: len(self.samples)]
            ]
            flush = timing.cache_flusher(self.program.sources, [])
            seconds = _TILES_SHARE * self.budget_s * len(self._precisions)
            self.tiles = tiles.tune_tiles(rows, weights, flush, seconds, self._precisions)
            self.binder.pick = picker(self.tiles)

    def bench(self, study: Study) -> Bench:
        weights = self.program.weights(study.group.sites[0])
        count = len(self.samples)
        flush = timing.cache_flusher(self.program.sources, weights)
        checks = [study.inputs[0], *study.inputs[count:]]
        self.binder.keep_recent(_RECENT_WEIGHTS_BYTES)
        return Bench(
            study.group.graph,
            weights,
            study.inputs[:count],
            checks,
            self.binder,
            self._timings,
            flush,
            self.clock,
        )

    def _grow(self, study: Study, until_s: float) -> None:
        bench = self.bench(study)
        target = target_of(study.group, bool(self.tiles))
        search = Search(study.group.graph, target, bench, self._seed + study.index, self._rules)
        self.trees[study.index] = search, bench
        study.nodes = search.nodes
        study.verdicts = bench.verdicts
        study.inputs = []
        search.on_found = partial(self._report, study)
        search.on_found()
        # However short the budget, the first rollout is tried.
        while len(search.nodes) < 2 or (
            self.clock.elapsed_s() < until_s and len(search.nodes) < _MAX_VARIANTS
        ):
            if not search.step():
                break
        for node in _finalists(study, np.array(self.model_us)):
            # A variant that adds no memory stays as it is, since folding would add some.
            finalist = search.canonicalize(node) if lower(node.graph).derived() else node
            study.raced[finalist.number] = Finalist(finalist.graph)

    def advanced(self, message: str) -> None:
        self._observer.advanced(
            min(self._progress_scale * self.clock.elapsed_s() / self.budget_s, 1), message
        )

    def _report(self, study: Study) -> None:
        elapsed_s = self.clock.elapsed_s()
        with self.clock.paused():
            self._observer.found(study, elapsed_s)
            self.advanced(f"Searching subgraph {study.index}")

    def _race(self) -> None:
        race = Race(
            self.program, {s.index: list(s.raced.values()) for s in self.studies}, self.binder, self._seed
        )
        shares = np.sqrt(self.model_us)
        for index in reversed(range(len(self.samples))):
            sample = self.samples[index]
            self.advanced(f"Timing finalists in the model at {sample.label}")
            left_s = self.budget_s * np.clip(
                1 - self._spoken_for_s() / self.budget_s, _MIN_RACE_SHARE, _RACE_SHARE
            )
            race.run(sample.tensors, sample.precomputed, left_s * shares[index] / shares[: index + 1].sum())
        for study in self.studies:
            for number, finalist in study.raced.items():
                finalist.latency_us.reverse()
                finalist.noise.reverse()
                error = max(finalist.error, study.verdict(study.nodes[number]).error)
                verdict = Verdict.of(
                    error, checking.judged_as(finalist.graph, study.group.dtype), " inside the model"
                )
                study.verdicts[finalist.graph.root.structure] = verdict

    def front(self, study: Study, *others: TreeNode) -> Front:
        """The exact variants. What rounding costs depends on the site, so a plan's mix holds that."""
        variants = []
        exact = [node for node in (*study.front(), *others) if not is_rounded(node.graph)]
        for number in sorted({*study.raced, *(node.number for node in exact)}):
            node = study.nodes[number]
            finalist = study.raced.get(number)
            if node.objectives is not None and not study.verdict(node).reason:
                latency_us = finalist.latency_us if finalist else node.objectives[:-1].tolist()
                noise = finalist.noise if finalist else None
                error = study.verdict(node).error
                variants.append(
                    Variant(study.id_of(node), node.graph, node.sequence, latency_us, noise, error)
                )
        sizes = [predictor.features(study.group.input_dims, sample.binding) for sample in self.samples]
        return Front(study.index, variants, sizes)


def _default_budget_s(classes: int, model_s: float) -> float:
    """Half a second a class and sixty runs of the examples, up to what the classes can use, or a minute."""
    return min(2 + 0.5 * classes + 60 * model_s, 10 + 2 * classes, 60.0)


def _finalists(study: Study, model_us: Floats) -> list[TreeNode]:
    """The original, the best all-rounder at each level of memory, and specialists that beat them."""
    front = study.front()
    points = np.array([node.objectives for node in front])
    latencies, memory = points[:, :-1], points[:, -1] / points[:, -1].min()
    overall = latencies @ (1 / model_us)
    chosen = [int(np.where(memory <= copies, overall, np.inf).argmin()) for copies in _MEMORY_LEVELS]
    while len(set(chosen)) < _MAX_FINALISTS:
        best = latencies[chosen].min(axis=0)
        gains = (np.maximum(best * (1 - _MIN_SPECIALIST_GAIN) - latencies, 0) / model_us).sum(axis=1)
        if not gains.any():
            break
        chosen.append(int(gains.argmax()))
    # The first rollout follows the rules' priors alone, so no noisy timing can have misled it.
    unmeasured = [node for node in study.nodes[1:2] if node.objectives is not None]
    return list(dict.fromkeys([study.nodes[0], *unmeasured, *(front[index] for index in chosen)]))
