"""The prediction-enhanced graph: each subgraph's variant is picked once for each shape."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from wavescope.kernels.precision import exact_fp32
from wavescope.tuning.model.model import Model
from wavescope.variants.adapters.aten import is_transformed
from wavescope.variants.capture.calls import Call
from wavescope.variants.capture.restoring import as_data
from wavescope.variants.capture.samples import Captured, shape_label
from wavescope.variants.capture.saving import UnsavableError
from wavescope.variants.capture.sizes import Binding, Fit
from wavescope.variants.capture.structure import ATOMS, flatten, identity, repeats, unflatten
from wavescope.variants.locks import Lock
from wavescope.variants.plan import Plan
from wavescope.variants.runtime import checking, rounded, selection
from wavescope.variants.runtime.binding import Binder, Runner
from wavescope.variants.runtime.fallback import OtherKind, Unserved, warn
from wavescope.variants.runtime.lowering import lower
from wavescope.variants.runtime.tile_picker import picker

_MAX_ROUTES = 256  # shapes remembered; past either limit, the oldest are forgotten
_MAX_PRECOMPUTED_BYTES = 32 << 20  # of masks and positions, over all shapes
_PLAIN = (Tensor, torch.nn.Parameter)
_DISAGREES = (
    "the model acts otherwise than it was traced, on a size of 1, a tensor passed twice or one that is "
    "not contiguous"
)


@dataclass(frozen=True, slots=True)
class Route:
    """Everything that calls of one shape need."""

    positions: list[int]
    precomputed: list[Any]
    size_bytes: int
    runners: list[Runner]
    choices: dict[int, str]


def binder_for(plan: Plan, shared: Binder | None = None) -> Binder:
    return Binder(picker(Model.from_json(plan.tiles) if plan.tiles else None), shared)


class Dispatcher:
    """Runs a call through the captured graph, or raises `Unserved`. Threads can share one."""

    def __init__(self, captured: Captured, plan: Plan, binder: Binder | None = None) -> None:
        self.captured = captured
        self.plan = plan
        self.binder = binder or binder_for(plan)
        self.selection = selection.Selection(captured.program, plan)
        self._device_types = {x.device.type for x in (*captured.examples[0], *captured.program.sources)}
        self._positions: dict[Any, list[int]] = {}  # by the way in which the captured call was spelled
        self._lock = Lock()
        self.frozen: Plan | None = None
        """Once the model's own weights have been freed: the plan to save."""
        self._bind(captured.watch.epoch)

    @torch.inference_mode(False)
    def _bind(self, epoch: int) -> None:
        self.accuracy = rounded.accuracy_here(self.captured, self.selection.mix)
        self.runners = self.selection.bind(self.binder)
        self._routes: dict[Any, Route | Unserved] = {}
        self._precomputed_bytes = 0
        self._epoch = epoch

    def check(self) -> int:
        """Raises if the graph no longer stands for the model. A new number means new weights and runners."""
        if any(map(torch.is_autocast_enabled, self._device_types)):
            raise Unserved("autocast is on")
        if is_transformed():
            raise Unserved("the call is being traced or transformed, as by torch.jit.trace or vmap")
        watch = self.captured.watch
        watch.poll()
        if change := watch.change:
            raise Unserved(*change)
        if (epoch := watch.epoch) != self._epoch:
            if self.frozen:
                raise Unserved("a weight has changed")
            with self._lock:
                if epoch != self._epoch:
                    self.binder.stamp = watch.stamp
                    self._bind(epoch)
        return epoch

    def serve(self, call: Call) -> Any:
        route, leaves = self.route(call)
        return unflatten(self.run(route, leaves), self.captured.program.results)

    def run(self, route: Route, leaves: list[Any]) -> list[Any]:
        tensors = [leaves[position] for position in route.positions]
        with torch.no_grad():
            return self.captured.program.run(tensors, route.precomputed, route.runners)

    def route(self, call: Call) -> tuple[Route, list[Any]]:
        """The route and the call's leaves. This is all that choosing costs once a shape has been seen."""
        self.check()
        args, kwargs = call
        leaves = [*args, *kwargs.values()]
        structure: Any = tuple(kwargs)
        if not all(isinstance(leaf, ATOMS) for leaf in leaves):
            leaves, structure = flatten(call)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if any(type(x) not in _PLAIN or x.is_nested or x.layout != torch.strided for x in tensors):
            raise Unserved("an argument is a sparse or nested tensor, or a subclass of Tensor")
        spelling = (structure, repeats(tensors), *[isinstance(x, Tensor) or identity(x) for x in leaves])
        key = (spelling, *[(x.shape, x.dtype, x.device, x.is_contiguous()) for x in tensors])
        route = self._routes.get(key) or self._remember(key, call, leaves)
        if isinstance(route, Unserved):
            raise type(route)(route.reason, route.detail)
        return route, leaves

    def _remember(self, key: Any, call: Call, leaves: list[Any]) -> Route | Unserved:
        with self._lock:
            if known := self._routes.get(key):
                return known
            route: Route | Unserved
            try:
                route = self._resolve(key[0], call, leaves)
                self._precomputed_bytes += route.size_bytes
            except Unserved as why:
                route = type(why)(why.reason, why.detail)  # without the traceback, which holds the call
            while self._routes and (
                len(self._routes) >= _MAX_ROUTES or self._precomputed_bytes > _MAX_PRECOMPUTED_BYTES
            ):
                oldest = self._routes.pop(next(iter(self._routes)))
                self._precomputed_bytes -= oldest.size_bytes if isinstance(oldest, Route) else 0
            self._routes[key] = route
            return route

    def _resolve(self, spelling: Any, call: Call, leaves: list[Any]) -> Route:
        convention, program = self.captured.convention, self.captured.program
        positions = self._positions.get(spelling) or convention.positions(call)
        if positions is None:
            raise OtherKind(*convention.difference(call))
        self._positions[spelling] = positions
        tensors = [leaves[position] for position in positions]
        fit, binding = program.sizes.bind(tensors)
        if fit is Fit.NONE:
            raise OtherKind(*self.captured.misfit(tensors))
        if self.plan.prefers_eager(sum(tensor.numel() for tensor in tensors)):
            raise Unserved("the original was timed faster at such sizes", shape_label(tensors))
        try:
            route = Route(positions, *program.precompute(binding), *self.choose(binding))
        except (RuntimeError, IndexError) as error:
            raise Unserved("the captured graph fails at these sizes", str(error)) from error
        doubt = self.captured.doubt(tensors, fit is Fit.PROVEN, binding)
        if self.frozen:
            if not self.captured.vouched_for(doubt):
                raise OtherKind(
                    "such a call must first be checked against the original", shape_label(tensors)
                )
        elif doubt is not None and doubt not in self.captured.agreed:
            if not self._agrees(route, tensors):
                raise OtherKind(_DISAGREES, shape_label(tensors))
            self.captured.settle(doubt)
        return route

    def choose(self, binding: Binding) -> tuple[list[Runner], dict[int, str]]:
        """A runner for each site, and the id of each searched class's variant."""
        picks, choices = self.selection.pick(binding)
        return [runners[pick] for runners, pick in zip(self.runners, picks, strict=True)], choices

    def freeze(self) -> None:
        """Keep these runners for good, and nothing that they were derived from."""
        self.frozen = self.saved()
        self.binder.forget()

    def saved(self) -> Plan:
        """The plan, with the captured graph in it if that is all data."""
        try:
            return self.frozen or replace(self.plan, program=as_data(self.captured))
        except UnsavableError as what:
            warn(f"Loading this plan will trace {self.captured.name} again, as its graph holds {what}.")
            return replace(self.plan, program=None)

    def compare(
        self, results: list[Any], expected: list[Any], rerun: Callable[[list[Runner]], list[Any]]
    ) -> tuple[float, bool]:
        """The error of a call's results, and whether the graph agrees with the model.

        On an input that may be made up, rounding can cost anything. So under a mix the graph is judged by a
        `rerun` with nothing rounded, and the results themselves must only bear a likeness to the model's.
        """
        program = self.captured.program
        if self.selection.mix is None:
            return checking.model_error(results, expected, self.captured.slack)
        if not (found := checking.likeness(results, expected))[1]:
            return found
        schedules = {
            site: lowered
            for group in program.classes
            for lowered in [lower(group.graph)]
            for site in group.sites
        }
        plain = [self.binder.bind(schedules[site], program.weights(site)) for site in sorted(schedules)]
        return checking.model_error(rerun(plain), expected, self.captured.slack)

    def _agrees(self, route: Route, tensors: list[Tensor]) -> bool:
        with torch.no_grad(), exact_fp32():
            expected = self.captured.eager(tensors)  # bad input raises here, as it would in the original
            try:
                run = partial(self.captured.program.run, tensors, route.precomputed)
                return self.compare(run(route.runners), expected, run)[1]
            except Exception:  # whatever the graph raises, the original serves this shape
                return False
