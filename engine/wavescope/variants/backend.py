"""`torch.compile(model, backend="wavescope")`.

Dynamo hands over one graph, with the weights among its inputs, and one example. The search runs at the
first call, on that example and on longer and shorter ones wherever Dynamo left a size symbolic.
Dynamo traces again when a size first changes, and for a size of 1. Those graphs take over the first plan.
"""

import contextlib
import warnings
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx, nn

from wavescope.variants.adapters.aten import is_dynamo_buffer
from wavescope.variants.adapters.symbolic_shapes import expression, symbols_of
from wavescope.variants.capture.samples import Captured, capture
from wavescope.variants.errors import CaptureError, PlanError, SearchError, TrainingError
from wavescope.variants.locks import Lock
from wavescope.variants.runtime.fallback import Ledger, Unserved
from wavescope.variants.runtime.module import Optimized
from wavescope.variants.runtime.plan_loading import apply
from wavescope.variants.search import timing
from wavescope.variants.search.plan_transfer import transfer
from wavescope.variants.search.planning import find
from wavescope.variants.search.searcher import Observer
from wavescope.variants.settings import Settings, as_pins

_SCALES = (0.1, 0.35, 3.0)  # of an input's elements
_MAX_MODULES = 8  # for one graph; past that, some number among its inputs changes at every call
_OPTIONS = ("budget_s", "seed", "max_weight_mb", "pin", "max_error")
_NAME = "graph from torch.compile"
_EVER_NEW = f"its weights or the numbers among its inputs have been replaced more than {_MAX_MODULES} times"

# By the settings and the addresses of the parameters, which the module keeps alive.
_SEARCHED: weakref.WeakValueDictionary[tuple[Settings, frozenset[int]], Optimized] = (
    weakref.WeakValueDictionary()
)


def backend(
    graph: fx.GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` takes the keywords of `wavescope.optimize`, but for `db`, `held_out` and `free_weights`."""
    given: dict[str, Any] = {"pin": (), **(options or {})}
    if unknown := given.keys() - set(_OPTIONS):
        raise SearchError(
            f"The wavescope backend has no option {min(unknown)!r}. It takes {', '.join(_OPTIONS)}."
        )
    given["pin"] = as_pins(given["pin"])
    return _Compiled(graph, example_inputs, Settings(**given)).run


class _Bound(nn.Module):
    """Dynamo's graph as a function of its changing tensors."""

    def __init__(self, graph: fx.GraphModule, args: Sequence[Any], roles: "_Roles") -> None:
        super().__init__()
        self.graph = graph
        self.roles = roles
        self.constants = [None if isinstance(arg, Tensor) else arg for arg in args]
        self.numbers = {place: args[place].item() for place in roles.numbers}
        for place in roles.weights:
            self.register_buffer(f"weight_{place}", args[place].detach())

    def forward(self, *tensors: Tensor) -> Any:
        args = dict(enumerate(self.constants)) | dict(zip(self.roles.changing, tensors, strict=True))
        args |= {place: getattr(self, f"weight_{place}") for place in self.roles.weights}
        args |= {place: _Number(number) for place, number in self.numbers.items()}
        args |= {place: tensors[index].shape[dim] for place, (index, dim) in self.roles.sizes.items()}
        return self.graph.forward(*args.values())


class _Number:
    """Stands for the tensor that Dynamo wraps a Python float in, so that it is traced as a constant."""

    def __init__(self, number: float) -> None:
        self.item = lambda: number


class _Roles:
    """What each input of Dynamo's graph is."""

    def __init__(self, graph: fx.GraphModule, examples: Sequence[Any]) -> None:
        nodes = graph.graph.find_nodes(op="placeholder")
        fakes = [node.meta["example_value"] for node in nodes]
        tensors = [place for place, arg in enumerate(examples) if isinstance(arg, Tensor)]
        self.weights = [
            p for p in tensors if isinstance(examples[p], nn.Parameter) or is_dynamo_buffer(nodes[p])
        ]
        scalars = [p for p in tensors if p not in self.weights and not examples[p].dim()]
        self.numbers = [p for p in scalars if all(user.target == "item" for user in nodes[p].users)]
        self.changing = [place for place in tensors if place not in self.weights + self.numbers]
        self.symbols = {
            (index, dim): symbols_of(size)
            for index, place in enumerate(self.changing)
            for dim, size in enumerate(fakes[place].shape)
            if symbols_of(size) and not isinstance(expression(size), int)
        }
        where = {symbol: place for place, symbols in self.symbols.items() for symbol in symbols}
        self.sizes = {p: where[s] for p, x in enumerate(fakes) for s in symbols_of(x) if s in where}
        self.others = [
            place for place in range(len(nodes)) if place not in tensors and place not in self.sizes
        ]


class _Compiled:
    def __init__(self, graph: fx.GraphModule, examples: Sequence[Any], settings: Settings) -> None:
        self._graph = graph
        self._roles = _Roles(graph, examples)
        self._settings = settings
        self._modules: dict[Any, Optimized | None] = {}
        self._ledger = Ledger()
        self._lock = Lock()

    def run(self, *args: Any) -> Any:
        roles = self._roles
        # Dynamo reuses one graph for every model of a class, so the weights are part of the key.
        key = (
            *[args[place].data_ptr() for place in roles.weights],
            *[args[place] for place in roles.others],
            *[args[place].item() for place in roles.numbers],
        )
        if key not in self._modules:
            with self._lock:
                if len(self._modules) >= _MAX_MODULES:
                    self._ledger.unserved(_NAME, Unserved(_EVER_NEW))
                elif key not in self._modules:
                    self._modules[key] = module = self._prepare(args)
                    if module:
                        module._name, module._ledger = _NAME, self._ledger
        module = self._modules.get(key)
        return self._graph(*args) if module is None else module(*[args[place] for place in roles.changing])

    def _prepare(self, args: Sequence[Any]) -> Optimized | None:
        if not self._roles.weights or not self._roles.changing:
            return None
        if torch.is_grad_enabled():
            warnings.warn(
                "The wavescope backend is for inference only: it computes no gradients. Use torch.no_grad().",
                stacklevel=1,
            )
        model = _Bound(self._graph, args, self._roles)
        example = tuple(args[place].detach() for place in self._roles.changing)
        weights = [args[place] for place in self._roles.weights]
        weights = [weight for weight in weights if isinstance(weight, nn.Parameter)] or weights
        key = (self._settings, frozenset(weight.data_ptr() for weight in weights))
        try:
            captured = capture(model, [example])
            # An error bound is checked on each graph, so its plan cannot move to another.
            if (known := _SEARCHED.get(key)) and not self._settings.max_error:
                first = known._dispatcher
                with contextlib.suppress(Unserved):
                    first.check()  # its packed weights are about to be shared, so they must be current
                return apply(
                    captured, transfer(first.plan, first.captured.program, captured.program), first.binder
                )
            captured.examples.extend(_neighbours(captured, self._roles.symbols))
            result = find(captured, self._settings, Observer())
        except TrainingError:
            raise
        except (CaptureError, PlanError) as error:
            warnings.warn(f"Wavescope leaves one graph as it is. {error}", stacklevel=1)
            return None
        for warning in replace(result, unserved=[]).warnings({}):  # the other sizes were our own guesses
            warnings.warn(warning, stacklevel=1)
        _SEARCHED.setdefault(key, result.module)
        return result.module


def _neighbours(captured: Captured, symbolic: Collection[tuple[int, int]]) -> list[list[Tensor]]:
    """The example at other sizes, where both Dynamo and our capture left them free."""
    example = captured.examples[0]
    sizes = captured.program.sizes
    found = []
    free = [(index, dim) for index, dim in symbolic if dim in sizes.free_dims(index)]
    # A longer input may run off a table of positions. On a GPU, that would spoil the process's context.
    scales = [scale for scale in _SCALES if scale < 1 or not timing.on_gpu(captured.device)]
    for scale in scales if free else ():
        tensors = list(example)
        for index, dim in free:
            size = example[index].shape[dim]
            factor = scale ** (1 / sum(place[0] == index for place in free))
            wanted = torch.arange(max(2, round(size * factor)), device=example[index].device) % size
            tensors[index] = tensors[index].index_select(dim, wanted)
        with contextlib.suppress(RuntimeError, IndexError, ValueError), torch.no_grad():
            captured.eager(tensors)
            found.append(tensors)
    return found
