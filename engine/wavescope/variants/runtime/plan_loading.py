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
from wavescope.kernels.precision import exact_fp32
from wavescope.variants.capture.samples import Captured, Sample, capture
from wavescope.variants.errors import PlanError
from wavescope.variants.plan import Plan
from wavescope.variants.runtime import checking, dummy_inputs
from wavescope.variants.runtime.binding import Binder
from wavescope.variants.runtime.dispatcher import Dispatcher
from wavescope.variants.runtime.fallback import Ledger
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
) -> Optimized:
    """The module of a saved plan. The model is captured and checked again, but not searched.

    Without `examples`, made-up tensors of the saved shapes stand in. `pin` may also name variants by their
    ids in `Optimized.front()`. It and `max_weight_mb` default to the saved ones.
    """
    plan = Plan.load(Path(path))
    if pin is not None:
        plan = replace(plan, pin=as_pins(pin))
    if max_weight_mb is not None:
        plan = replace(plan, max_weight_mb=max_weight_mb)
    calls = dummy_inputs.rebuild(plan, model) if examples is None else examples
    module = apply(restore(plan, model, calls, partial(capture, model, calls)), plan)
    module._ledger = Ledger(strict)
    return module


def restore(
    plan: Plan, model: nn.Module, examples: Sequence[Any], trace: Callable[[int], Captured]
) -> Captured:
    return trace(plan.patterns)


def as_saved(dispatcher: Dispatcher) -> Plan:
    return dispatcher.plan


def apply(captured: Captured, plan: Plan, binder: Binder | None = None) -> Optimized:
    originals = {index: group.graph.root for index, group in enumerate(captured.program.classes)}
    for front in plan.fronts:
        if originals.get(front.subgraph) != front.variants[0].graph.root:
            raise PlanError(
                f"The plan was made for another model, or another version of it: "
                f"subgraph {front.subgraph} differs. Search this model to make its own."
            )
    samples = sorted(filter(None, map(captured.sample, captured.examples)), key=lambda sample: sample.size)
    try:
        module = Optimized(captured, plan, binder)
        with torch.no_grad():
            error, agrees = check_module(module, captured, samples)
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
        for _ in range(2):  # the first call records the kernels' tapes, and the second replays them
            results = captured.program.run(sample.tensors, sample.precomputed, runners)
        error, agrees = checking.model_error(
            results, captured.eager(sample.tensors), module._dispatcher.slack
        )
        worst = max(worst, error)
        if not agrees:
            return worst, False
    return worst, True
