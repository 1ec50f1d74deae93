"""Calls that take tensors and values, give the same, and change nothing."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from wavescope.variants.capture.calls import Call, Convention, FullCall
from wavescope.variants.capture.samples import Captured
from wavescope.variants.capture.sizes import Fit
from wavescope.variants.capture.structure import copied, flatten, identity, unflatten
from wavescope.variants.errors import SearchError
from wavescope.variants.runtime.dispatcher import Dispatcher
from wavescope.variants.runtime.fallback import Unserved
from wavescope.variants.serving import gradients, resizing
from wavescope.variants.serving.family import Family, Kind, Server, spread
from wavescope.variants.serving.original import Original


class PlainKind(Kind):
    def __init__(self, original: Original, calls: list[Call]) -> None:
        self.model = original
        self._calls = calls
        if calls:
            examples, others = spread(calls, _elements)
            self.examples = [FullCall(*call) for call in examples]
            self.held_out = [FullCall(*call) for call in others]

    def for_search(self, captured: Captured, seconds: float) -> Captured:
        return resizing.for_search(captured, seconds)

    def left_over(self, captured: Captured) -> list[Call]:
        calls, self._calls = self._calls, []
        tensors = map(captured.convention.tensors, calls)
        fits = [found and captured.program.sizes.bind(found)[0] is not Fit.NONE for found in tensors]
        return [call for call, fit in zip(calls, fits, strict=True) if not fit]

    def server(self, dispatcher: Dispatcher) -> Server:
        def serve(call: Call) -> Any:
            route, leaves = dispatcher.route(call)
            if torch.is_grad_enabled():
                results = gradients.tracked(dispatcher, route, leaves)
            else:
                results = dispatcher.run(route, leaves)
            return unflatten(results, dispatcher.captured.program.results)

        return serve


class PlainFamily(Family):
    name = "plain"

    def claims(self, original: Original, call: Call) -> bool:
        return True

    def keep(self, call: Call) -> Call:
        return copied(call)  # type: ignore[no-any-return]

    def key(self, original: Original, call: Call) -> Hashable:
        try:
            convention = Convention.of(original.forward, call)
        except SearchError as error:
            raise Unserved("the arguments do not fit forward") from error
        tensors = convention.tensors(call) or []
        values = map(identity, convention.leaves)
        return convention.spec, *values, *[(x.dtype, x.device, x.dim()) for x in tensors]

    def kind(self, original: Original, calls: list[Call]) -> Kind:
        return PlainKind(original, calls)

    def restore(self, original: Original, saved: dict[str, Any]) -> Kind:
        return PlainKind(original, [])


def _elements(call: Call) -> int:
    return sum(leaf.numel() for leaf in flatten(call)[0] if isinstance(leaf, Tensor))
