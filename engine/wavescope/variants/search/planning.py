"""From a search to a plan, and a module that has been checked against the original."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from wavescope.variants.capture.samples import Captured, Sample, shape_label
from wavescope.variants.plan import Plan
from wavescope.variants.runtime import dummy_inputs, selection
from wavescope.variants.runtime.module import Optimized
from wavescope.variants.runtime.plan_loading import check_module
from wavescope.variants.search.searcher import Observer, Searcher, Study
from wavescope.variants.settings import Settings

_MAX_FAULTS = 3  # one broken kernel fails in many variants, each time with other numbers


@dataclass(frozen=True)
class Result:
    module: Optimized
    plan: Plan
    samples: list[Sample]
    studies: list[Study]
    choices: list[dict[int, str]]  # each class's variant at each sample
    error: float  # of the whole module, over the samples
    unserved: list[str]  # the shapes of examples at which the original model runs

    def faults(self) -> list[str]:
        """One message for each way in which a kernel broke, since the module may be slower for it."""
        broken = {v.reason for study in self.studies for v in study.verdicts.values() if v.broken}
        return [
            f"A variant was rejected unexpectedly, so the module is right but may be slower: {reason}"
            for reason in sorted(filter(None, broken))[:_MAX_FAULTS]
        ]

    def warnings(self, labels: Mapping[str, str]) -> list[str]:
        """`labels` gives the user's names for shapes."""
        shapes = "; ".join(labels.get(shape, shape) for shape in self.unserved)
        unserved = (
            f"The captured graph cannot serve {shapes}, so the original model runs there. The model "
            "branches on a size, or fixes one: len(x) and int(size) do, and x.shape[0] does not."
        )
        return [unserved] * bool(shapes) + self.faults()


def find(captured: Captured, settings: Settings, observer: Observer) -> Result:
    settings.require_named_pins()
    selection.room_bytes(captured.program, settings.max_weight_mb)  # refuses an impossible cap at once
    with torch.no_grad():
        searcher = Searcher(captured, settings.budget_s, settings.seed, observer)
        fronts = searcher.run()
        plan = Plan(
            [sample.label for sample in searcher.samples],
            searcher.model_us,
            fronts,
            dummy_inputs.describe(captured),
            [[list(tensor.shape) for tensor in tensors] for tensors in captured.examples],
            searcher.tiles.to_json() if searcher.tiles else None,
            settings.max_weight_mb,
            settings.pin,
        )
        # Errors that each pass alone can add up. Then the least exact classes go back to their originals.
        for front in [*sorted(fronts, key=lambda front: -max(v.error for v in front.variants)), None]:
            module = Optimized(captured, plan)
            error, agrees = check_module(module, captured, searcher.samples)
            if agrees or front is None:
                break
            plain = replace(front, variants=front.variants[:1])
            plan = replace(plan, fronts=[plain if other is front else other for other in plan.fronts])
    choices = [module._dispatcher.choose(sample.binding)[1] for sample in searcher.samples]
    unserved = [label for label in map(shape_label, captured.examples) if label not in plan.samples]
    return Result(module, plan, searcher.samples, searcher.studies, choices, error, unserved)
