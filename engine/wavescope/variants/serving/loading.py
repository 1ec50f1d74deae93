"""From a saved plan to a handle, with no search."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from wavescope.variants import plan
from wavescope.variants.capture.samples import Captured, read_examples
from wavescope.variants.errors import PlanError, SearchError
from wavescope.variants.plan import Plan
from wavescope.variants.runtime import dummy_inputs, selection
from wavescope.variants.runtime.dispatcher import binder_for
from wavescope.variants.runtime.plan_loading import Loading
from wavescope.variants.serving.families import FAMILIES
from wavescope.variants.serving.family import Family, Kind
from wavescope.variants.serving.handle import Handle, Served, undo_earlier
from wavescope.variants.serving.original import Original
from wavescope.variants.serving.recording import Recorded, modules_of, record
from wavescope.variants.settings import Settings


@dataclass(frozen=True)
class _Saved:
    path: str
    family: Family
    kind: dict[str, Any]
    plan: Plan


def load_calls(
    target: Any,
    path: Path,
    workload: Callable[[], Any] | None,
    settings: Settings,
    strict: bool,
) -> Handle:
    """With a workload, its calls stand in for made-up ones in the check."""
    calls = plan.read(path, _parse)
    modules = modules_of(target)
    undo_earlier(modules.values())
    recorded = _record(modules, calls, workload) if workload else []
    restored = [_restore(_module(modules, saved.path), saved, recorded) for saved in calls]
    caps = shared_cap([loading.captured for _, _, loading in restored], settings)
    kinds: list[Served] = []
    for saved, (original, kind, loading), cap in zip(calls, restored, caps, strict=True):
        own = replace(
            saved.plan,
            pin=settings.pin or saved.plan.pin,
            max_weight_mb=cap or saved.plan.max_weight_mb,
            free_weights=settings.free_weights,
        )
        binder = binder_for(own, kinds[0].dispatcher.binder if kinds else None)
        dispatcher = loading.finish(own, binder)._dispatcher
        path_here = next(found for found, module in modules.items() if module is original.module)
        kinds.append(Served(path_here, original, saved.family, kind, dispatcher))
    return Handle(kinds, strict)


def shared_cap(captures: Sequence[Captured], settings: Settings) -> list[float | None]:
    """A cap for each capture, such that all together keep within the user's."""
    max_weight_mb = settings.max_weight_mb
    if max_weight_mb is None or len(captures) == 1:
        return [max_weight_mb] * len(captures)
    weights = {x.data_ptr(): x.nbytes for captured in captures for x in captured.program.sources}
    gone = [selection.replaceable(each.program) if settings.free_weights else {} for each in captures]
    weights = {start: size for start, size in weights.items() if not any(start in own for own in gone)}
    room = max_weight_mb * 2**20 - sum(weights.values())
    if not room >= 0:
        raise SearchError(
            f"The cap of {max_weight_mb:g} MB is below the model's own weights, "
            f'{sum(weights.values()) / 2**20:.2f} MB. Raise it, or pin "smallest".'
        )
    sizes = [selection.own_bytes(captured.program) for captured in captures]
    kept = [size - sum(own.values()) for size, own in zip(sizes, gone, strict=True)]
    return [(own + room * size / sum(sizes)) / 2**20 for own, size in zip(kept, sizes, strict=True)]


def _parse(saved: dict[str, Any]) -> list[_Saved]:
    families = {family.name: family for family in FAMILIES}
    if "calls" not in saved or saved["format"] > plan.FORMAT:  # as `optimize` saves it
        return [_Saved("", FAMILIES[-1], {}, Plan.from_json(saved))]
    if not saved["calls"]:
        raise ValueError("no calls")
    return [
        _Saved(
            str(call["module"]), families[call["family"]], dict(call["kind"]), Plan.from_json(call["plan"])
        )
        for call in saved["calls"]
    ]


def _module(modules: Mapping[str, nn.Module], path: str) -> nn.Module:
    """A pipeline and its `model` can use each other's plans."""
    if "" not in modules:
        options = [path, f"model.{path}".rstrip(".")]
    else:
        options = [path, path.removeprefix("model").lstrip(".")]
    if found := [modules[option] for option in options if option in modules]:
        return found[0]
    raise PlanError(f"The plan was made for another object: this one has no module at {path or 'its top'!r}.")


def _record(
    modules: Mapping[str, nn.Module], calls: list[_Saved], workload: Callable[[], Any]
) -> list[Recorded]:
    return record({saved.path: _module(modules, saved.path) for saved in calls}, workload)


def _restore(module: nn.Module, saved: _Saved, recorded: list[Recorded]) -> tuple[Original, Kind, Loading]:
    original = Original(module)
    kinds = [
        group.family.kind(original, group.calls)
        for group in recorded
        if group.original.module is module and group.family is saved.family and not group.refusal
    ]
    try:
        kind = next(filter(lambda kind: _arguments(kind) == saved.plan.arguments, kinds), None)
        kind = kind or saved.family.restore(original, saved.kind)
    except plan.DAMAGE as error:
        raise PlanError("The plan is damaged, or was made for another model. Search again.") from error
    kind.examples = kind.examples or dummy_inputs.rebuild(saved.plan, kind.model)
    return original, kind, Loading(saved.plan, kind.model, kind.examples, kind.capture)


def _arguments(kind: Kind) -> dict[str, Any]:
    convention, examples = read_examples(kind.model, kind.examples or [])
    return dummy_inputs.describe(convention, examples[0])
