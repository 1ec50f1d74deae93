"""From a plan to a module that has been checked against the original, with no search."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from wavescope.errors import WavescopeError
from wavescope.kernels.cpu.slabs import in_a_hurry
from wavescope.kernels.precision import exact_fp32
from wavescope.variants.capture.restoring import OutdatedError, Restored, restore
from wavescope.variants.capture.samples import Captured, Sample, capture
from wavescope.variants.errors import PlanError
from wavescope.variants.garbage import no_collection
from wavescope.variants.plan import Plan
from wavescope.variants.runtime import dummy_inputs
from wavescope.variants.runtime.binding import Binder
from wavescope.variants.runtime.fallback import Ledger, warn
from wavescope.variants.runtime.module import Optimized
from wavescope.variants.settings import as_pins


def load_plan(
    path: str | os.PathLike[str],
    model: nn.Module,
    examples: Sequence[Any] | None = None,
    *,
    max_weight_mb: float | None = None,
    pin: str | Sequence[str] | None = None,
    strict: bool = False,
    free_weights: bool = False,
) -> Optimized:
    """The module of a saved plan. It is checked against the model, but nothing is searched.

    Without `examples`, made-up tensors of the saved shapes stand in. `pin` may also name variants by their
    ids in `Optimized.front()`. It and `max_weight_mb` default to the saved ones; `free_weights` does not.
    """
    plan = replace(Plan.load(Path(path)), free_weights=free_weights)
    if pin is not None:
        plan = replace(plan, pin=as_pins(pin))
    if max_weight_mb is not None:
        plan = replace(plan, max_weight_mb=max_weight_mb)
    calls = dummy_inputs.rebuild(plan, model) if examples is None else examples
    with in_a_hurry(), no_collection():
        module = Loading(plan, model, calls, partial(capture, model, calls)).finish(plan)
    module._ledger = Ledger(strict)
    if free_weights:
        module._free_weights()
    return module


class Loading:
    """A model's capture: from the plan's own copy of the graph if that still stands, or else traced again."""

    def __init__(
        self, plan: Plan, model: nn.Module, examples: Sequence[Any], trace: Callable[[int], Captured]
    ) -> None:
        self._trace = partial(trace, plan.patterns)
        self._restored: Restored | None = None
        self._outdated = None
        try:
            self._restored = restore(plan.program, model, examples, plan.patterns) if plan.program else None
        except OutdatedError as why:
            self._outdated = str(why)
        self.captured = self._restored.captured if self._restored else self._trace()

    def finish(self, plan: Plan, binder: Binder | None = None) -> Optimized:
        plan.check_pins()
        if self._restored:
            try:
                return _checked(self.captured, plan, binder, partial(_check_once, restored=self._restored))
            except PlanError:
                self._outdated = "the saved graph does not give its results"
                self.captured = self._trace()
        module = apply(self.captured, plan, binder)
        if self._outdated:
            warn(
                f"{self.captured.name} was traced again, which makes loading slow: {self._outdated}. "
                "Save the plan again to mend that."
            )
        return module


def apply(captured: Captured, plan: Plan, binder: Binder | None = None) -> Optimized:
    samples = sorted(filter(None, map(captured.sample, captured.examples)), key=lambda sample: sample.size)
    return _checked(captured, plan, binder, partial(check_module, captured=captured, samples=samples))


def _checked(
    captured: Captured, plan: Plan, binder: Binder | None, check: Callable[[Optimized], tuple[float, bool]]
) -> Optimized:
    originals = {index: group.graph.root for index, group in enumerate(captured.program.classes)}
    for front in plan.fronts:
        if originals.get(front.subgraph) != front.variants[0].graph.root:
            raise PlanError(
                f"The plan was made for another model, or another version of it: "
                f"subgraph {front.subgraph} differs. Search this model to make its own."
            )
    try:
        module = Optimized(captured, plan, binder)
        with torch.no_grad():
            error, agrees = check(module)
    except WavescopeError:
        raise
    except Exception as failure:  # a damaged graph can fail inside any kernel
        raise PlanError(
            f"The plan cannot run on this model and machine ({failure}). Search again."
        ) from failure
    if not agrees:
        raise PlanError(f"The plan's results differ from the model's by {error:.1e}. Search again.")
    return module


@exact_fp32()
def check_module(module: Optimized, captured: Captured, samples: Sequence[Sample]) -> tuple[float, bool]:
    """The largest error against the original model, and whether it is within the tolerance."""
    worst = 0.0
    for sample in samples:
        runners = module._dispatcher.choose(sample.binding)[0]
        run = partial(captured.program.run, sample.tensors, sample.precomputed)
        for _ in range(2):  # the first call records the kernels' tapes, and the second replays them
            results = run(runners)
        error, agrees = module._dispatcher.compare(results, captured.eager(sample.tensors), run)
        worst = max(worst, error)
        if not agrees:
            return worst, False
        captured.settle(captured.doubt(sample.tensors, sample.proven, sample.binding))
    captured.watch.settle()
    return worst, True


@exact_fp32()
def _check_once(module: Optimized, restored: Restored) -> tuple[float, bool]:
    """As `check_module`, at one small example alone. Every kept variant runs there, whatever its sizes."""
    captured, dispatcher = restored.captured, module._dispatcher
    sample = captured.sample(restored.tensors)
    assert sample is not None
    for turn in range(max(map(len, dispatcher.runners), default=1)):
        runners = [kept[turn % len(kept)] for kept in dispatcher.runners]
        run = partial(captured.program.run, sample.tensors, sample.precomputed)
        error, agrees = dispatcher.compare(run(runners), restored.expected, run)
        if not agrees:
            return error, False
    captured.settle(captured.doubt(sample.tensors, sample.proven, sample.binding))
    return error, True
