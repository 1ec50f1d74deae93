"""A served call outside `torch.no_grad()`. Few are ever differentiated; for those, the original runs then."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from wavescope.variants.runtime.dispatcher import Dispatcher, Route
from wavescope.variants.runtime.fallback import warn


def tracked(dispatcher: Dispatcher, route: Route, leaves: list[Any]) -> list[Any]:
    """The call's results, which require gradients as the original's would."""
    inputs = [leaves[position] for position in route.positions]
    weights = [x for x in dispatcher.captured.program.sources if x.requires_grad]
    operands = (*inputs, *weights)
    if not any(x.requires_grad for x in operands) or any(x.is_inference() for x in operands):
        return dispatcher.run(route, leaves)
    return list(_Recomputed.apply(dispatcher, route, leaves, *operands))


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dispatcher: Dispatcher, route: Route, leaves: list[Any], *operands: Tensor) -> Any:
        ctx.captured, ctx.inputs = dispatcher.captured, len(route.positions)
        ctx.save_for_backward(*operands)
        # A view that leaves this function could not be written to.
        return tuple(x.detach() if isinstance(x, Tensor) else x for x in dispatcher.run(route, leaves))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        if not getattr(ctx.captured.model, "differentiated", False):
            ctx.captured.model.differentiated = True
            warn("Wavescope runs the original model again to compute gradients. To train, call undo() first.")
        inputs = [x.detach().requires_grad_(x.requires_grad) for x in ctx.saved_tensors[: ctx.inputs]]
        operands = [*inputs, *ctx.saved_tensors[ctx.inputs :]]
        with torch.enable_grad():
            results = ctx.captured.eager(inputs)
        pairs = [
            (x, g) for x, g in zip(results, gradients, strict=True) if getattr(x, "requires_grad", False)
        ]
        wanted = [x for x in operands if x.requires_grad]
        found = iter(
            torch.autograd.grad([x for x, _ in pairs], wanted, [g for _, g in pairs], allow_unused=True)
        )
        return None, None, None, *[next(found) if x.requires_grad else None for x in operands]
