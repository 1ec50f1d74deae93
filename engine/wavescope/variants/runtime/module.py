"""What `optimize` returns: a module that calls like the original, and runs the searched graph."""

import copy
import functools
import inspect
import os
from pathlib import Path
from types import MethodType
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn

from wavescope.variants.capture.calls import FullCall
from wavescope.variants.capture.samples import Captured, capture
from wavescope.variants.capture.structure import flatten
from wavescope.variants.errors import SearchError
from wavescope.variants.plan import Plan
from wavescope.variants.runtime import freeing, rounded
from wavescope.variants.runtime.binding import Binder
from wavescope.variants.runtime.dispatcher import Dispatcher
from wavescope.variants.runtime.fallback import Ledger, Report, Unserved, warn

_INFERENCE_ONLY = "The optimised module is for inference only: it computes no gradients."
_PREFIX = "original."


class Optimized(nn.Module):
    """Calls like the original model, which stays at `.original`. For inference only; thread-safe."""

    def __init__(self, captured: Captured, plan: Plan, binder: Binder | None = None) -> None:
        super().__init__()
        self.original = captured.model
        self.training = False
        self._ledger = Ledger()
        self._name = type(captured.model).__name__
        self._dispatcher = Dispatcher(captured, plan, binder)
        self.register_state_dict_post_hook(_drop_prefix)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_add_prefix)  # type: ignore[no-untyped-call]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled() and any(
            isinstance(x, Tensor) and x.requires_grad for x in flatten((args, kwargs))[0]
        ):
            raise SearchError(
                f"{_INFERENCE_ONLY} An input requires one: call it under torch.no_grad(), or use .original."
            )
        try:
            result = self._dispatcher.serve((args, kwargs))
        except Unserved as why:
            self._ledger.unserved(self._name, why)
        else:
            self._ledger.served()
            return result
        with torch.no_grad():
            return self.original(*args, **kwargs)

    def choices(self, *args: Any, **kwargs: Any) -> dict[int, str] | None:
        """Each subgraph's variant for these arguments; None and a warning if the original runs."""
        try:
            return dict(self._dispatcher.route((args, kwargs))[0].choices)
        except Unserved as why:
            warn(f"This call would run the original {self._name}: {why}.")
            return None

    def report(self) -> Report:
        """How many calls were served, and how many ran the original, by reason."""
        return self._ledger.report({self._name: self._dispatcher.accuracy})

    def _free_weights(self) -> None:
        freeing.rehearse(self._dispatcher)
        freeing.free([self._dispatcher], self._ledger)

    def precisions(self) -> list[rounded.Layer]:
        """Each projection and convolution, with its precision at each example's shape."""
        return rounded.layers(self._dispatcher.captured, self._dispatcher.plan)

    @property
    def weight_bytes(self) -> int:
        """The model's own weights, unless freed, and all that the kept variants derive from them."""
        return self._dispatcher.selection.weight_bytes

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
        self._dispatcher.saved().save(Path(path))

    def __getattr__(self, name: str) -> Any:
        """Other attributes, such as `config`, are the original's. Its methods call this module's forward."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            original = super().__getattr__("original")
        found = getattr(original, name)
        if inspect.ismethod(found) and found.__self__ is original:
            return MethodType(found.__func__, self._stand_in())
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        ours = "_dispatcher" not in vars(self) or name in vars(self) or hasattr(type(self), name)
        if ours or name == "original":
            super().__setattr__(name, value)
        else:
            setattr(self.original, name, value)

    def _stand_in(self) -> nn.Module:
        """An object of the original's class, with the original's very attributes, that calls this module."""
        kind: Any = type(self.original)
        stand_in: Any = object.__new__(_redirected(kind))
        object.__setattr__(stand_in, "__dict__", vars(self.original))
        object.__setattr__(stand_in, "wavescope_module", self)
        return stand_in  # type: ignore[no-any-return]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Optimized":
        # Packed weights, locks and symbolic sizes cannot be copied, so the copy is captured anew.
        captured = self._dispatcher.captured
        examples = [FullCall(*captured.convention.call(tensors)) for tensors in captured.examples]
        copied = capture(copy.deepcopy(self.original, memo), examples, captured.program.patterns)
        twin = Optimized(copied, self._dispatcher.plan)
        twin._ledger.refusal = self._ledger.refusal
        return twin

    def __reduce__(self) -> NoReturn:
        raise SearchError("The optimised module cannot be pickled. Use its save() and wavescope.load_plan.")

    def train(self, mode: bool = True) -> Self:
        if mode:
            raise SearchError(f"{_INFERENCE_ONLY} Train .original instead.")
        return super().train(False)


@functools.cache
def _redirected(kind: Any) -> Any:
    @functools.wraps(kind.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self.wavescope_module(*args, **kwargs)

    names = {
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "__slots__": ("wavescope_module",),
    }
    return type(kind)(kind.__name__, (kind,), {**names, "forward": forward, "__call__": forward})


def _drop_prefix(_: nn.Module, state: dict[str, Any], prefix: str, *__: Any) -> None:
    """Checkpoints are the original's, key for key."""
    for key in [key for key in state if key.startswith(prefix + _PREFIX)]:
        state[prefix + key.removeprefix(prefix + _PREFIX)] = state.pop(key)


def _add_prefix(_: nn.Module, state: dict[str, Any], prefix: str, *__: Any) -> None:
    """Keys that have the prefix already load too."""
    for key in [key for key in state if key.startswith(prefix) and not key.startswith(prefix + _PREFIX)]:
        state[prefix + _PREFIX + key.removeprefix(prefix)] = state.pop(key)
