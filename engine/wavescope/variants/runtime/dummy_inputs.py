"""A plan describes its examples without their values. This writes that description, and reads it back."""

import inspect
import math
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from wavescope.errors import LimitError
from wavescope.variants.capture.calls import Convention, FullCall
from wavescope.variants.capture.structure import fields_of, is_record, make_record, unflatten
from wavescope.variants.errors import PlanError
from wavescope.variants.plan import Plan

_MAX_ELEMENTS = 1 << 28
# A damaged description raises one of the first; a device that this machine lacks, one of the last two.
_UNBUILDABLE = (KeyError, TypeError, ValueError, AttributeError, StopIteration, RuntimeError, AssertionError)
_PASS_EXAMPLES = "Pass examples to load_plan, or a workload to accelerate."


def describe(convention: Convention, tensors: list[Tensor]) -> dict[str, Any]:
    supply = iter(tensors)
    leaves = [next(supply) if leaf is Tensor else leaf for leaf in convention.leaves]
    return {name: _describe(value) for name, value in unflatten(leaves, convention.spec).items()}


def _describe(value: Any) -> dict[str, Any]:
    kind = type(value)
    if isinstance(value, Tensor):
        return {"tensor": str(value.dtype).removeprefix("torch."), "device": str(value.device)}
    if kind is torch.dtype:
        return {"dtype": str(value).removeprefix("torch.")}
    if kind in (tuple, list):
        return {kind.__name__: list(map(_describe, value))}
    fields = dict(value) if isinstance(value, dict) else fields_of(value) if is_record(kind) else None
    if fields is not None and all(isinstance(key, str) for key in fields):
        described = {"dict": {key: _describe(item) for key, item in fields.items()}}
        if kind is dict:
            return described
        if is_record(kind):
            return {**described, "record": [kind.__module__, kind.__qualname__]}
    plain = kind in (int, float, bool, str, type(None))
    return {"value": value} if plain else {"other": kind.__name__}


def rebuild(plan: Plan, model: nn.Module) -> list[FullCall]:
    """Calls of the saved shapes: random floats, and ones for tokens and masks."""
    if sum(abs(math.prod(shape)) for shapes in plan.shapes for shape in shapes) > _MAX_ELEMENTS:
        raise LimitError(f"The plan's examples hold more than {_MAX_ELEMENTS:,} elements. {_PASS_EXAMPLES}")
    signature = inspect.signature(model.forward)
    generator = torch.Generator().manual_seed(0)
    calls = []
    devices = {weight.device for weight in model.parameters()}
    if unknown := plan.arguments.keys() - signature.parameters.keys():
        raise PlanError(f"The plan was made for another model: this one takes no argument {min(unknown)!r}.")
    try:
        for shapes in map(iter, plan.shapes):
            named = {
                name: _rebuild(saved, shapes, generator, devices) for name, saved in plan.arguments.items()
            }
            bound = inspect.BoundArguments(signature, named)
            calls.append(FullCall(bound.args, bound.kwargs))
    except _UNBUILDABLE as error:
        raise PlanError(f"The plan's examples cannot be rebuilt here ({error}). {_PASS_EXAMPLES}") from error
    return calls


def _rebuild(
    saved: dict[str, Any], shapes: Iterator[list[int]], generator: torch.Generator, devices: set[torch.device]
) -> Any:
    if "tensor" in saved:
        dtype = getattr(torch, saved["tensor"])
        shape = next(shapes)
        made = torch.randn(shape, generator=generator) if dtype.is_floating_point else torch.ones(shape)
        return made.to(_device(saved["device"], devices), dtype)
    if "dtype" in saved:
        return {str(x): x for x in vars(torch).values() if type(x) is torch.dtype}[f"torch.{saved['dtype']}"]
    if "dict" in saved:
        fields = {key: _rebuild(item, shapes, generator, devices) for key, item in saved["dict"].items()}
        return make_record(_record_class(*saved["record"]), fields) if "record" in saved else fields
    if "other" in saved:
        raise PlanError(
            f"An argument of the plan's examples is a {saved['other']}, which is not saved. {_PASS_EXAMPLES}"
        )
    for kind in (tuple, list):
        if kind.__name__ in saved:
            return kind([_rebuild(item, shapes, generator, devices) for item in saved[kind.__name__]])
    return saved["value"]


def _record_class(module: str, name: str) -> type:
    """A plan imports nothing, and can name only a class that is no more than its fields."""
    kind: Any = sys.modules.get(module)
    for part in name.split("."):
        kind = getattr(kind, "__dict__", {}).get(part)
    if not isinstance(kind, type) or not is_record(kind):
        raise PlanError(
            f"The plan's examples hold a {name}, which {module} does not define. {_PASS_EXAMPLES}"
        )
    return kind


def _device(saved: str, devices: set[torch.device]) -> torch.device:
    """A plan from one GPU serves the model on another: `devices` are those of its weights."""
    alike = [device for device in devices if device.type == torch.device(saved).type]
    return alike[0] if len(alike) == 1 else torch.device(saved)
