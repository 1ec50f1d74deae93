"""From a search to a plan, and a module that has been checked against the original."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from wavescope.variants.capture.samples import Captured, Sample
from wavescope.variants.plan import MIN_GAIN, Front, Plan
from wavescope.variants.runtime import dummy_inputs, selection
from wavescope.variants.runtime.module import Optimized
from wavescope.variants.runtime.plan_loading import check_module
from wavescope.variants.search import timing
from wavescope.variants.search.points import ModelPoint
from wavescope.variants.search.rounding.front import Rounding
from wavescope.variants.search.rules.precision import rounding_rules
from wavescope.variants.search.searcher import EXACT_SHARE, Observer, Searcher, Study
from wavescope.variants.settings import Settings

_COMPARISON_SHARE = 0.1  # of the budget, on top of it
_MAX_FAULTS = 3  # one broken kernel fails in many variants, each time with other numbers


@dataclass(frozen=True)
class Result:
    module: Optimized
    plan: Plan
    samples: list[Sample]
    studies: list[Study]
    choices: list[dict[int, str]]  # each class's variant at each sample
    error: float  # of the whole module, over the samples
    unserved: list[str]  # the shapes of examples that the captured graph cannot serve
    reverted: list[int]  # classes that went back to their originals
    points: list[ModelPoint] = field(default_factory=list)  # with an error bound, the whole model's front
    bounded: bool = False  # whether there was an error bound to spend

    def warnings(self, labels: Mapping[str, str]) -> list[str]:
        """Why the module may be slower or less exact than hoped. `labels` are the user's names for shapes."""
        found = []
        if shapes := "; ".join(labels.get(shape, shape) for shape in self.unserved):
            found.append(
                f"The captured graph cannot serve {shapes}, so the original model runs there. The model "
                "branches on a size, or fixes one: len(x) and int(size) do, and x.shape[0] does not."
            )
        timed = zip(self.plan.samples, self.plan.over_eager, strict=False)
        if shapes := "; ".join(labels.get(shape, shape) for shape, (_, speedup) in timed if speedup < 1):
            outcome = (
                "Its pin keeps it in use" if self.plan.pin else "The original runs at and near those sizes"
            )
            found.append(f"The rewritten model is slower than the original at {shapes}. {outcome}.")
        if subgraphs := ", ".join(f"s{index}" for index in self.reverted):
            found.append(
                f"Rounding errors added up past the model's limit, so these run unchanged: {subgraphs}."
            )
        if self.plan.mix and self.plan.mix.accuracy and self.plan.mix.accuracy.caveat:
            found.append(self.plan.mix.accuracy.caveat)
        if self.bounded and not self.plan.mix:
            found.append(
                "max_error has no effect here, and the results stay exact. Only projections and convolutions "
                "of fp32 or bf16 models on the CPU are rounded, and only if they then fit max_weight_mb."
            )
        groups = self.module._dispatcher.captured.program.classes
        if others := {str(g.dtype) for g in groups if g.device.type == "cpu" and g.dtype != torch.float32}:
            found.append(
                f"Wavescope's CPU kernels take fp32 and bf16 models, so the work in {min(others)} stays with "
                "PyTorch's, and gains little. Convert the model with .float() or .bfloat16()."
            )
        if state := ", ".join(self.module._dispatcher.captured.watch.own_state[:_MAX_FAULTS]):
            found.append(
                f"The model changes {state} as it runs. Served calls do not, and no change to it is followed."
            )
        broken = {v.reason for study in self.studies for v in study.verdicts.values() if v.broken}
        return found + [
            f"A variant was rejected unexpectedly, so the module is right but may be slower: {reason}"
            for reason in sorted(filter(None, broken))[:_MAX_FAULTS]
        ]


def find(captured: Captured, settings: Settings, observer: Observer) -> Result:
    settings.require_named_pins()
    # This refuses an impossible cap at once.
    selection.room_bytes(captured.program, settings.max_weight_mb, settings.free_weights)
    rounds = bool(settings.max_error) and not {"original", "smallest"} & set(settings.pin)
    with torch.no_grad():
        budget_s = settings.budget_s and settings.budget_s * (EXACT_SHARE if rounds else 1)
        later_rules = rounding_rules(settings.free_weights) if rounds else []
        searcher = Searcher(captured, budget_s, settings.seed, observer, later_rules=later_rules)
        fronts = searcher.run()
        module, error, reverted = _checked(captured, _plan(captured, searcher, fronts, settings), searcher)
        plan, points = module._dispatcher.plan, []
        if rounds:
            seconds = searcher.budget_s * (1 / EXACT_SHARE - 1)
            points = Rounding(captured, searcher, settings, seconds).points(plan)
        for point in (point for point in points if point.chosen):
            plan, error = point.plan, point.accuracy.error
            module = Optimized(captured, plan, searcher.binder)
        # On a GPU small kernels wait for the host, so the module's own Python can cost more than it saves.
        if timing.on_gpu(captured.device):
            observer.advanced(1, "Timing the whole module against the original")
            seconds = _COMPARISON_SHARE * searcher.budget_s / len(searcher.samples)
            speedups = [(s.size, _speedup(module, captured, s, seconds)) for s in searcher.samples]
            plan = replace(plan, over_eager=tuple(speedups))
            module = Optimized(captured, plan, module._dispatcher.binder)
    choices = [module._dispatcher.choose(sample.binding)[1] for sample in searcher.samples]
    unserved = [label for label in map(captured.label, captured.examples) if label not in plan.samples]
    studies = searcher.studies
    return Result(module, plan, searcher.samples, studies, choices, error, unserved, reverted, points, rounds)


def _plan(captured: Captured, searcher: Searcher, fronts: list[Front], settings: Settings) -> Plan:
    return Plan(
        [sample.label for sample in searcher.samples],
        searcher.model_us,
        fronts,
        dummy_inputs.describe(captured.convention, captured.examples[0]),
        [[list(tensor.shape) for tensor in tensors] for tensors in captured.examples],
        searcher.tiles.to_json() if searcher.tiles else None,
        settings.max_weight_mb,
        settings.pin,
        free_weights=settings.free_weights,
    )


def _checked(captured: Captured, plan: Plan, searcher: Searcher) -> tuple[Optimized, float, list[int]]:
    """Errors that each pass alone can add up. Then the least exact classes go back to their originals."""
    reverted: list[int] = []
    for front in [*sorted(plan.fronts, key=lambda front: -max(v.error for v in front.variants)), None]:
        module = Optimized(captured, plan, searcher.binder)
        error, agrees = check_module(module, captured, searcher.samples)
        if agrees or front is None:
            break
        plain = replace(front, variants=front.variants[:1])
        plan = replace(plan, fronts=[plain if other is front else other for other in plan.fronts])
        reverted.append(front.subgraph)
    return module, error, reverted


def _speedup(module: Optimized, captured: Captured, sample: Sample, seconds: float) -> float:
    """Over the original model; 1 if the difference is within the noise."""
    args, kwargs = captured.convention.call(sample.tensors)
    calls = [partial(model, *args, **kwargs) for model in (captured.model, module)]
    (eager_us, eager_noise), (ours_us, noise) = timing.compare_calls(calls, captured.device, seconds, 0)
    margin = math.log1p(max(MIN_GAIN, 2 * math.hypot(eager_noise, noise)))
    return eager_us / ours_us if abs(math.log(eager_us / ours_us)) > margin else 1.0
