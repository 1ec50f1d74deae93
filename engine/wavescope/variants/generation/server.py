"""Serves the calls of a generation: a prompt through the searched subgraphs, and a step as one replay."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wavescope.kernels.precision import exact_fp32
from wavescope.variants.capture.calls import Call
from wavescope.variants.capture.sizes import Binding, Fit, SizeSpace
from wavescope.variants.capture.structure import flatten, unflatten
from wavescope.variants.generation import caches
from wavescope.variants.generation.arguments import CACHE, Arguments, Reader, Template
from wavescope.variants.generation.caches import Layout, Reservation
from wavescope.variants.generation.instructions import FIRST_INPUT, Listing
from wavescope.variants.generation.replay import DivergedError, Replay, record
from wavescope.variants.runtime.dispatcher import Dispatcher
from wavescope.variants.runtime.fallback import OtherKind, Unserved

_MAX_ROUTES = 4096
_MAX_REPLAYS = 32  # about one for each batch size; the oldest makes way


class _Route(NamedTuple):
    """What follows from a call's shapes."""

    binding: Binding
    case: str  # which of its sizes are 1, and which parts of its cache are empty
    fixed: tuple[int | None, ...] | None  # for a step: each size in the binding that a replay is made for


def _resolve(
    sizes: SizeSpace,
    layout: Layout,
    batch_symbols: set[Any],
    shapes: tuple[Sequence[int], ...],
    single: bool,
    first: bool,
    filled: bool,
) -> _Route:
    fit, binding = sizes.bind_shapes(shapes)
    if fit is Fit.NONE:
        raise OtherKind("the captured graph does not serve these sizes", str(list(map(list, shapes))))
    case = "".join(str(int(x)) for x in (filled, first, *(size == 1 for size in binding.values())))
    device = sizes.kinds[0][1]
    ours = device.type == "cpu" and layout.held_as(device) is torch.float32
    if not (ours and single and not first and filled == layout.paired):
        return _Route(binding, case, None)
    fixed = (size if size == 1 or x in batch_symbols else None for x, size in binding.items())
    return _Route(binding, case, tuple(fixed))


class _Bound(NamedTuple):
    """What is dropped when the weights change."""

    epoch: int
    listings: dict[bool, Listing]
    replays: dict[Any, Replay]


class CacheServer:
    """`checked` holds each case in which the graph was seen to agree with the model, and grows."""

    def __init__(
        self, dispatcher: Dispatcher, model: Any, template: Template, layout: Layout, checked: set[str]
    ) -> None:
        self._dispatcher, self._model = dispatcher, model
        self._template, self._layout, self._checked = template, layout, checked
        self._read = Reader(model.module)
        self._program = dispatcher.captured.program
        self._refuted: set[str] = set()
        self._bound = _Bound(-1, {}, {})
        count, inputs = len(template.tensors), self._program.sizes.inputs
        batches = [sizes[index >= count] for index, sizes in enumerate(inputs) if len(sizes) > 1]
        symbols = {symbol for size in batches for symbol in getattr(size, "free_symbols", ())}
        resolve = functools.partial(_resolve, self._program.sizes, layout, symbols)
        self._routes = functools.lru_cache(_MAX_ROUTES)(resolve)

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
        route = self._route(given, tensors, reserved)
        with torch.no_grad():
            try:
                inputs = [*tensors, *reserved.rooms]
                results = self._run(route, inputs, reserved.filled)
            except (RuntimeError, IndexError) as error:
                raise Unserved("the captured graph fails on these inputs", str(error)) from error
            if route.case not in self._checked:
                listing = self._bound.listings[reserved.filled]
                self._check(
                    call, given, route.case, results, lambda own: listing.run([route.binding, own, *inputs])
                )
                if self._dispatcher.selection.mix:  # the check has left unrounded rows in the cache
                    results = self._run(route, inputs, reserved.filled)
        reserved.commit()
        leaves = [given.cache if type(leaf) is str and leaf == CACHE else leaf for leaf in results]
        return unflatten(leaves, self._program.results)

    def _route(self, given: Arguments, tensors: Sequence[Tensor], reserved: Reservation) -> _Route:
        shapes: list[Sequence[int]] = [tensor.shape for tensor in tensors]
        shapes += [(len(x), *x[0].shape) if isinstance(x, list) else x.shape for x in reserved.rooms]
        kinds = [(tensor.dtype, tensor.device) for tensor in tensors]
        for name, kind, captured in zip(
            self._template.tensors, kinds, self._program.sizes.kinds, strict=False
        ):
            if kind != captured:
                raise OtherKind(f"the argument {name} has another dtype or device than the captured call's")
        return self._routes(tuple(shapes), given.tokens == 1, not given.past, reserved.filled)

    def _run(self, route: _Route, inputs: list[Any], filled: bool) -> list[Any]:
        _, listings, replays = self._bound
        key = (torch.get_num_threads(), route.fixed)
        if found := replays.get(key):
            try:
                return found([route.binding, None, *inputs])
            except DivergedError:
                pass
        if filled not in listings:
            listings[filled] = Listing(self._program, len(self._template.tensors), filled)
        given = [route.binding, self._dispatcher.choose(route.binding)[0], *inputs]
        if route.fixed is None:
            return listings[filled].run(given)
        fixed = [symbol for symbol, size in zip(route.binding, route.fixed, strict=True) if size]
        recurring = [
            FIRST_INPUT + index
            for index, name in enumerate(self._template.tensors)
            if not (name.endswith("input_ids") or inputs[index].is_floating_point())
        ]
        results, replays[key] = record(self._program, listings[filled], given, fixed, recurring)
        for oldest in list(replays)[:-_MAX_REPLAYS]:
            replays.pop(oldest, None)
        return results

    def _check(
        self, call: Call, given: Arguments, case: str, results: list[Any], rerun: Callable[..., list[Any]]
    ) -> None:
        """Tracing saw neither an empty cache nor a size of 1, so each such case's first call is checked."""
        if self._dispatcher.frozen and case not in self._refuted:
            # No model is left to ask. A case will do that had all of this one's peculiarities, and agreed.
            if not any(case[0] == other[0] and all(map(operator.le, case, other)) for other in self._checked):
                raise OtherKind("such a call must first be checked against the original")
            self._checked.add(case)
        elif case not in self._refuted:
            cache = caches.snapshot(given.cache)
            caches.release(cache, self._layout.dtype)
            with exact_fp32():
                leaves = flatten(self._model(**{**self._read.keywords(call), self._template.cache: cache}))[0]
            expected = [CACHE if leaf is cache else leaf for leaf in leaves]
            agrees = self._dispatcher.compare(results, expected, rerun)[1]
            (self._checked if agrees else self._refuted).add(case)
        if case in self._refuted:
            sizes = f"{given.batch}x{given.tokens} tokens after {given.past}"
            raise OtherKind("the captured graph does not give the model's result", sizes)
