"""The prediction-enhanced graph: a module that picks each subgraph's variant once for each shape."""

import copy
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

import torch
from torch import Tensor

from wavescope.kernels.precision import exact_fp32
from wavescope.tuning.model.model import Model
from wavescope.variants.adapters.aten import ModuleWatchingMoves, pytree, version
from wavescope.variants.capture.calls import Call, FullCall
from wavescope.variants.capture.samples import Captured, capture
from wavescope.variants.capture.sizes import Binding, Fit
from wavescope.variants.errors import SearchError
from wavescope.variants.plan import Plan
from wavescope.variants.runtime import checking, selection
from wavescope.variants.runtime.binding import Binder, Runner
from wavescope.variants.runtime.tile_picker import picker

_MAX_ROUTES = 4096  # shapes remembered; past either limit, all are forgotten and found again
_MAX_PRECOMPUTED_BYTES = 64 << 20  # of masks and positions, over all shapes
_INFERENCE_ONLY = "The optimised module is for inference only: it computes no gradients."


@dataclass(frozen=True, slots=True)
class Route:
    """Everything that calls of one shape need."""

    positions: list[int]
    precomputed: list[Any]
    runners: list[Runner]
    choices: dict[int, str]


class Dispatcher:
    """Turns a call into a route, or into None where the original model must run."""

    def __init__(self, captured: Captured, plan: Plan, binder: Binder) -> None:
        self.captured = captured
        self.plan = plan
        self.binder = binder
        self.selection = selection.Selection(captured.program, plan)
        self._watched = [weight for weight in captured.program.sources if not weight.is_inference()]
        self._lock = threading.RLock()
        self._bind()

    def _bind(self) -> None:
        versions = sum(map(version, self._watched))
        self._runners = self.selection.bind(self.binder)
        self._routes: dict[Any, Route | None] = {}
        self._precomputed_bytes = 0
        self._versions = versions

    def route(self, call: Call) -> tuple[Route | None, list[Any]]:
        """The route and the call's leaves. This is all that choosing costs once a shape has been seen."""
        args, kwargs = call
        leaves = [*args, *kwargs.values()]
        structure: Any = tuple(kwargs)
        if not all(isinstance(leaf, _ATOMS) for leaf in leaves):
            leaves, structure = pytree.tree_flatten(call)
        if sum(map(version, self._watched)) != self._versions:
            self._follow_weights()
        key = (
            structure,
            *[(x.shape, x.dtype, x.device) if isinstance(x, Tensor) else _constant(x) for x in leaves],
        )
        try:
            return self._routes[key], leaves
        except KeyError:
            with self._lock:
                if key not in self._routes:
                    route = self._resolve(call)
                    self._routes[key] = route
                return self._routes[key], leaves

    def _follow_weights(self) -> None:
        """Weights were overwritten, as `load_state_dict` does, so what was derived from them is stale."""
        with self._lock, torch.inference_mode(False):
            if sum(map(version, self._watched)) != self._versions:
                self.captured.program.read_weights()
                self._bind()

    def _resolve(self, call: Call) -> Route | None:
        if len(self._routes) >= _MAX_ROUTES or self._precomputed_bytes > _MAX_PRECOMPUTED_BYTES:
            self._routes = {}
            self._precomputed_bytes = 0
        positions = self.captured.convention.positions(call)
        tensors = self.captured.convention.tensors(call)
        if positions is None or tensors is None:
            return None
        program = self.captured.program
        fit, binding = program.sizes.bind(tensors)
        if fit is Fit.NONE or self.plan.prefers_eager(sum(tensor.numel() for tensor in tensors)):
            return None
        try:
            precomputed, size_bytes = program.precompute(binding)
        except (RuntimeError, IndexError):
            return None
        route = Route(positions, precomputed, *self.choose(binding))
        if fit is Fit.UNPROVEN and not self._agrees(route, tensors):
            return None
        self._precomputed_bytes += size_bytes
        return route

    def choose(self, binding: Binding) -> tuple[list[Runner], dict[int, str]]:
        """A runner for each site, and the id of each searched class's variant."""
        picks, choices = self.selection.pick(binding)
        return [runners[pick] for runners, pick in zip(self._runners, picks, strict=True)], choices

    def _agrees(self, route: Route, tensors: list[Tensor]) -> bool:
        with torch.no_grad(), exact_fp32():
            expected = self.captured.eager(tensors)  # bad input raises here, as it would in the original
            try:
                return checking.model_error(
                    self.captured.program.run(tensors, route.precomputed, route.runners),
                    expected,
                    self.plan.slack,
                )[1]
            except Exception:  # whatever the graph raises, the original serves this shape
                return False


_ATOMS = (Tensor, int, float, str, type(None))


def _constant(leaf: Any) -> Any:
    return (type(leaf), leaf) if isinstance(leaf, _ATOMS) else id(leaf)


class Optimized(ModuleWatchingMoves):
    """Calls like the original model, which stays at `.original`. For inference only; thread-safe."""

    def __init__(self, captured: Captured, plan: Plan, binder: Binder | None = None) -> None:
        super().__init__()
        self.original = captured.model
        self.training = False
        self._device_types = {x.device.type for x in (*captured.examples[0], *captured.program.sources)}
        pick = picker(Model.from_json(plan.tiles) if plan.tiles else None)
        with torch.inference_mode(False):
            self._dispatcher = Dispatcher(captured, plan, binder or Binder(pick))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        # In another dtype or on another device, the kernels and their packed weights do not suit the model.
        if self._moved or any(map(torch.is_autocast_enabled, self._device_types)):
            return self.original(*args, **kwargs)
        route, leaves = self._dispatcher.route((args, kwargs))
        if torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in leaves):
            raise SearchError(
                f"{_INFERENCE_ONLY} An input requires one: call it under torch.no_grad(), or use .original."
            )
        with torch.no_grad():
            if route is None:
                return self.original(*args, **kwargs)
            program = self._dispatcher.captured.program
            results = program.run(
                [leaves[position] for position in route.positions], route.precomputed, route.runners
            )
            return pytree.tree_unflatten(results, program.results)

    def choices(self, *args: Any, **kwargs: Any) -> dict[int, str] | None:
        """The id of each subgraph's variant for these arguments; None if the original model runs."""
        route = None if self._moved else self._dispatcher.route((args, kwargs))[0]
        return dict(route.choices) if route else None

    @property
    def weight_bytes(self) -> int:
        """The model's own weights and all that the kept variants derive from them."""
        own = selection.own_bytes(self._dispatcher.captured.program)
        return own + self._dispatcher.selection.extra_bytes

    def front(self) -> list[dict[str, Any]]:
        """Every variant that can be pinned: its id, subgraph, rules, latency at each example, and error."""
        plan = self._dispatcher.plan
        kept = {v.id for chosen in self._dispatcher.selection.portfolios for v in chosen.variants}
        return [
            {
                "id": variant.id,
                "subgraph": front.subgraph,
                "kept": variant.id in kept,
                "rules": list(variant.rules),
                "latency_us": dict(zip(plan.samples, variant.latency_us, strict=True)),
                "error": variant.error,
            }
            for front in plan.fronts
            for variant in front.variants
        ]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan, for `wavescope.load_plan`. It holds no weights."""
        self._dispatcher.plan.save(Path(path))

    def __getattr__(self, name: str) -> Any:
        """Other attributes, such as `config`, are the original's."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("original"), name)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Optimized":
        # Packed weights, locks and symbolic sizes cannot be copied, so the copy is captured anew.
        captured = self._dispatcher.captured
        examples = [FullCall(*captured.convention.call(tensors)) for tensors in captured.examples]
        copied = capture(copy.deepcopy(self.original, memo), examples, captured.program.patterns)
        return Optimized(copied, self._dispatcher.plan)

    def __reduce__(self) -> NoReturn:
        raise SearchError("The optimised module cannot be pickled. Use its save() and wavescope.load_plan.")

    def train(self, mode: bool = True) -> Self:
        if mode:
            raise SearchError(f"{_INFERENCE_ONLY} Train .original instead.")
        return super().train(False)
