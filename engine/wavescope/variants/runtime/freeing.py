"""Free the model's own weights, once packed copies serve in their place."""

import contextlib
import ctypes
import gc
import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from wavescope.variants.capture.samples import smallest_served
from wavescope.variants.errors import UnservedError
from wavescope.variants.patch import Patch
from wavescope.variants.runtime import selection
from wavescope.variants.runtime.dispatcher import Dispatcher
from wavescope.variants.runtime.fallback import Ledger, Unserved

_MAX_DIMS = 3  # each doubles the checks
FREED = "The original weights were freed, by free_weights=True"


def rehearse(dispatcher: Dispatcher) -> None:
    """Make the checks that the first calls of a size of 1 would, while there is a model to check against."""
    captured = dispatcher.captured
    sizes = captured.program.sizes
    example = smallest_served(sizes, captured.examples)
    dims = sorted({dim for index in range(len(example)) for dim in sizes.free_dims(index)})[:_MAX_DIMS]
    calls = list(captured.examples)
    for ones in itertools.product((False, True), repeat=len(dims)):
        calls.append(tensors := list(example))
        for (dim, one), index in itertools.product(zip(dims, ones, strict=True), range(len(example))):
            if dim in sizes.free_dims(index):
                size = example[index].shape[dim]
                places = torch.arange(1 if one else max(size, 2), device=example[index].device) % size
                tensors[index] = tensors[index].index_select(dim, places)
    for tensors in calls:
        with contextlib.suppress(
            Unserved, RuntimeError, IndexError, ValueError
        ):  # the model may refuse these
            dispatcher.route(captured.convention.call(tensors))


def free(dispatchers: Sequence[Dispatcher], ledger: Ledger) -> None:
    """Each weight that no graph reads any longer keeps its shape and dtype, over a single NaN."""
    replaced = [each.selection.replaced() for each in dispatchers]
    needed = [
        selection.read(each.captured.program) - own.keys()
        for each, own in zip(dispatchers, replaced, strict=True)
    ]
    packed = set[int]().union(*replaced).difference(*needed)
    ledger.refusal = FREED
    for each in dispatchers:
        each.freeze()
    modules = dict.fromkeys(module for each in dispatchers for module in each.captured.model.modules())
    owned = {module: [x for x in _own_tensors(module) if x.data_ptr() in packed] for module in modules}
    for module, weights in owned.items():
        for weight in weights:
            with torch.inference_mode(weight.is_inference()):
                weight.data = weight.new_full((), math.nan).expand(weight.shape)
        if weights:
            _guard(module)
    for each in dispatchers:
        each.captured.watch.accept()
        for calls in (each.captured.held_out, each.captured.probes, each.captured.episodes):
            calls.clear()
    gc.collect()
    # glibc keeps the holes in its heap, and weights of a few megabytes lie there.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _own_tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(recurse=False), *module.buffers(recurse=False)]


def _guard(module: nn.Module) -> None:
    if not isinstance(vars(module).get("forward"), Patch):
        module.register_forward_pre_hook(_refuse)
    module.register_state_dict_pre_hook(_refuse)  # type: ignore[no-untyped-call]
    module.register_load_state_dict_pre_hook(_refuse)  # type: ignore[no-untyped-call]


def _refuse(module: nn.Module, *_: Any) -> NoReturn:
    raise UnservedError(
        f"{FREED}, so this {type(module).__name__} cannot be run by itself, saved or loaded into. "
        "Load the model again for that."
    )
