"""A capture from a plan's own copy of the graph, for a model that is still what it was when traced."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from wavescope.variants.capture import saving
from wavescope.variants.capture.calls import Convention
from wavescope.variants.capture.program import Program
from wavescope.variants.capture.samples import Captured, read_examples, smallest_served, watch_call
from wavescope.variants.capture.structure import VALUES, flatten
from wavescope.variants.plan import DAMAGE


class OutdatedError(Exception):
    """The saved graph may not stand for this model. The message says why."""


@dataclass(frozen=True)
class Restored:
    captured: Captured
    tensors: list[torch.Tensor]
    expected: list[Any]
    """The model's own results for `tensors`."""


def as_data(captured: Captured) -> dict[str, Any]:
    """Raises `saving.UnsavableError`."""
    watch = captured.watch
    body = {
        "graph": saving.graph_to_json(captured.program.traced, watch.paths),
        "facts": watch.fingerprint(),
        "own_state": watch.own_state,
        "arguments": _arguments(captured.convention),
        "repeats": captured.convention.repeats,
    }
    return {**body, "checksum": _checksum(body)}


def restore(saved: dict[str, Any], model: nn.Module, examples: Sequence[Any], patterns: int) -> Restored:
    if saved.get("checksum") != _checksum({key: part for key, part in saved.items() if key != "checksum"}):
        raise OutdatedError("the plan's copy of the graph is damaged")
    convention, flat = read_examples(model, examples)
    if saved.get("arguments") != _arguments(convention):
        raise OutdatedError("the examples have other arguments than the plan's")
    try:
        convention = replace(convention, repeats=tuple(saved["repeats"]))
        flat = [[tensors[first] for first in convention.repeats] or tensors for tensors in flat]
        tensors = smallest_served(saving.sizes_from_json(saved["graph"]), flat)
    except (*DAMAGE, RuntimeError) as error:
        raise OutdatedError("the saved graph serves none of the examples") from error
    try:
        result, watch = watch_call(model, convention, tensors)
    except Exception as error:  # the user's code
        raise OutdatedError(f"the model fails on the plan's example ({error})") from error
    expected, spec = flatten(result)
    try:
        with torch.no_grad():
            program = Program(saving.graph_from_json(saved["graph"], watch.facts.tensors, spec, patterns))
        watch.begin(saving.weight_paths(saved["graph"]), program.sources, program.read_weights)
        now, then = watch.fingerprint(), saved["facts"]
        changed = [path for path, digest in now.items() if then.get(path, digest) != digest]
        if saved["own_state"]:
            watch.ignore(list(map(str, saved["own_state"])))
    except (*DAMAGE, RuntimeError) as error:
        raise OutdatedError(f"the saved graph does not fit it ({type(error).__name__}: {error})") from error
    if changed:
        raise OutdatedError(f"{changed[0] or 'its class'} is not what it was when the plan was saved")
    return Restored(Captured(model, convention, program, flat, watch), tensors, expected)


def _arguments(convention: Convention) -> int:
    values = [repr(x) if isinstance(x, VALUES) else type(x).__name__ for x in convention.leaves]
    return zlib.crc32(json.dumps([convention.names, values, list(convention.objects)]).encode())


def _checksum(body: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(body, sort_keys=True).encode())
