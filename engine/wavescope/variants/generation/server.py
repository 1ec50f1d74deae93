"""Serves the calls of a generation: a prompt through the searched subgraphs, and a step as one replay."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wavescope.kernels.precision import exact_fp32
from wavescope.variants.capture.calls import Call
from wavescope.variants.capture.sizes import Binding, Fit
from wavescope.variants.capture.structure import flatten, unflatten
from wavescope.variants.generation import arguments, caches
from wavescope.variants.generation.arguments import CACHE, Arguments, Template
from wavescope.variants.generation.caches import Layout, Reservation
from wavescope.variants.generation.instructions import Listing
from wavescope.variants.generation.replay import DivergedError, Replay, record
from wavescope.variants.runtime import checking
from wavescope.variants.runtime.dispatcher import Dispatcher
from wavescope.variants.runtime.fallback import OtherKind, Unserved

_MAX_REPLAYS = 32  # about one for each batch size; the oldest makes way


class Reader:
    """Reads the calls of one `forward`."""

    def __init__(self, forward: Any) -> None:
        self._parameters = dict.fromkeys(inspect.signature(forward).parameters)

    def keywords(self, call: Call) -> dict[str, Any]:
        return dict(zip(self._parameters, call[0], strict=False)) | call[1] if call[0] else call[1]

    def __call__(self, call: Call) -> Arguments:
        return arguments.read(self.keywords(call), self._parameters)


class _Bound(NamedTuple):
    """What is dropped when the weights change."""

    epoch: int
    listings: dict[bool, Listing]
    replays: dict[Any, tuple[Any, Replay]]


class CacheServer:
    """`checked` holds each case in which the graph was seen to agree with the model, and grows."""

    def __init__(
        self, dispatcher: Dispatcher, model: Any, template: Template, layout: Layout, checked: set[str]
    ) -> None:
        self._dispatcher, self._model = dispatcher, model
        self._template, self._layout, self._checked = template, layout, checked
        self._read = Reader(model.forward)
        self._program = dispatcher.captured.program
        self._refuted: set[str] = set()
        self._bound = _Bound(-1, {}, {})
        count, inputs = len(template.tensors), self._program.sizes.inputs
        batches = [sizes[index >= count] for index, sizes in enumerate(inputs) if len(sizes) > 1]
        self._batch_symbols = {symbol for size in batches for symbol in getattr(size, "free_symbols", ())}

    def __call__(self, call: Call) -> Any:
        given = self._read(call)
        if given.template != self._template:
            name = self._template.difference(given.template)
            raise OtherKind(f"the argument {name} differs from the captured call's")
        if torch.is_grad_enabled() and any(
            x.requires_grad for x in (*self._program.sources, *given.tensors.values())
        ):
            raise Unserved("a call with a cache needs torch.no_grad()")
        if (epoch := self._dispatcher.check()) != self._bound.epoch:
            self._bound = _Bound(epoch, {}, {})
        tensors = [given.tensors[name] for name in self._template.tensors]
        reserved = Reservation(self._layout, given, tensors[0].device)
        binding = self._bind(tensors, reserved)
        with torch.no_grad():
            try:
                results = self._run(given, binding, [*tensors, *reserved.rooms], reserved.filled)
            except (RuntimeError, IndexError) as error:
                raise Unserved("the captured graph fails on these inputs", str(error)) from error
            self._check(call, given, binding, reserved.filled, results)
        reserved.commit()
        leaves = [given.cache if type(leaf) is str and leaf == CACHE else leaf for leaf in results]
        return unflatten(leaves, self._program.results)

    def _bind(self, tensors: Sequence[Tensor], reserved: Reservation) -> Binding:
        sizes = self._program.sizes
        for name, tensor, kind in zip(self._template.tensors, tensors, sizes.kinds, strict=False):
            if (tensor.dtype, tensor.device) != kind:
                raise OtherKind(f"the argument {name} has another dtype or device than the captured call's")
        shapes: list[Sequence[int]] = [tensor.shape for tensor in tensors]
        shapes += [(len(x), *x[0].shape) if isinstance(x, list) else x.shape for x in reserved.rooms]
        fit, binding = sizes.bind_shapes(shapes)
        if fit is Fit.NONE:
            raise OtherKind("the captured graph does not serve these sizes", str(list(map(list, shapes))))
        return binding

    def _run(self, given: Arguments, binding: Binding, inputs: list[Any], filled: bool) -> list[Any]:
        _, listings, replays = self._bound
        if filled not in listings:
            listings[filled] = Listing(self._program, len(self._template.tensors), filled)
        is_step = given.tokens == 1 and given.past and filled == self._layout.paired
        if not (is_step and inputs[0].is_cpu and self._layout.held_as(inputs[0].device) is torch.float32):
            return listings[filled].run([binding, self._dispatcher.choose(binding)[0], *inputs])
        fixed = {
            symbol: size for symbol, size in binding.items() if size == 1 or symbol in self._batch_symbols
        }
        key = (torch.get_num_threads(), *map(fixed.get, binding))
        if key in replays:
            runners, replay = replays[key]
            try:
                return replay([binding, runners, *inputs])
            except DivergedError:
                pass
        runners = self._dispatcher.choose(binding)[0]
        results, replay = record(self._program, listings[filled], [binding, runners, *inputs], fixed)
        newest = [*replays.items(), (key, (runners, replay))][-_MAX_REPLAYS:]
        if self._bound.replays is replays:
            self._bound = self._bound._replace(replays=dict(newest))
        return results

    def _check(
        self, call: Call, given: Arguments, binding: Binding, filled: bool, results: list[Any]
    ) -> None:
        """Tracing saw neither an empty cache nor a size of 1, so each such case's first call is checked."""
        case = "".join(
            "01"[bool(flag)] for flag in (filled, not given.past, *(size == 1 for size in binding.values()))
        )
        if case in self._checked:
            return
        if case not in self._refuted:
            cache = caches.snapshot(given.cache)
            caches.release(cache, self._layout.dtype)
            with exact_fp32():
                leaves = flatten(self._model(**{**self._read.keywords(call), self._template.cache: cache}))[0]
            expected = [CACHE if leaf is cache else leaf for leaf in leaves]
            agrees = checking.model_error(results, expected, self._dispatcher.slack)[1]
            (self._checked if agrees else self._refuted).add(case)
        if case in self._refuted:
            sizes = f"{given.batch}x{given.tokens} tokens after {given.past}"
            raise OtherKind("the captured graph does not give the model's result", sizes)
