"""A variant joined to one site's weights, ready to call."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wavescope.kernels.cpu.codegen import jit
from wavescope.kernels.cpu.tape import Shelf, Taped
from wavescope.kernels.precision import exact_fp32
from wavescope.variants.adapters.aten import version
from wavescope.variants.graph import Node
from wavescope.variants.runtime.lowering import FUNCTIONS, OWN_KERNELS, Schedule, size_bytes
from wavescope.variants.runtime.tile_picker import TilePicker


@dataclass(frozen=True, eq=False)
class _Derived:
    value: Any
    sources: list[Tensor]  # kept alive, so that no other tensor takes their addresses


# A model's layers share their tapes, so that a new shape is recorded in the first and replayed in the rest.
_SHELVES: weakref.WeakValueDictionary[Hashable, Shelf] = weakref.WeakValueDictionary()


class Step(NamedTuple):
    """A kernel call, by its slots in a list of values."""

    kernel: Callable[..., Tensor]
    operands: list[int]
    result: int
    spent: list[int]


class Runner:
    """A schedule with its weights, called with the site's inputs. Threads can share one."""

    def __init__(self, schedule: Schedule, derived: list[_Derived], pick: TilePicker | None) -> None:
        self.schedule = schedule
        self._derived = derived  # the binder holds these weakly, so they live as long as their runners
        self._rest = [None, *(weight.value for weight in derived), *[None] * len(schedule.steps)]
        self.untaped = plain = _steps(schedule, pick)
        own = [node.op in OWN_KERNELS for node in schedule.steps]
        self.steps = [
            step._replace(kernel=Taped(step.kernel)) if ours else step
            for step, ours in zip(plain, own, strict=True)
        ]
        self._call: Callable[..., Tensor] = partial(_execute, self.steps, self._rest)
        if all(ours or node.op == "columns" for node, ours in zip(schedule.steps, own, strict=True)):
            weights = [tensor for weight in derived for tensor in _tensors(weight.value)]
            starts = [weight.data_ptr() for weight in weights]
            layouts = [(x.shape, x.stride(), x.dtype, starts.index(x.data_ptr())) for x in weights]
            shelf = _SHELVES.setdefault((schedule.steps[-1], pick, jit.host().vectors, *layouts), Shelf())
            self._call = Taped(partial(_execute, plain, self._rest), weights, shelf)

    def __call__(self, *inputs: Any) -> Tensor:
        return self._call(*inputs)

    def slots(self, inputs: Sequence[Any]) -> list[Any]:
        return [*inputs, *self._rest]


def _tensors(weight: Any) -> list[Tensor]:
    if is_dataclass(weight):
        return [tensor for field in fields(weight) for tensor in _tensors(getattr(weight, field.name))]
    return [weight] if isinstance(weight, Tensor) else []


def _steps(schedule: Schedule, pick: TilePicker | None) -> list[Step]:
    count = 1 + max(node["index"] for node in schedule.inputs)
    later = [None, *schedule.constants, *schedule.steps]
    slots: dict[Node | None, int] = {node: count + index for index, node in enumerate(later)}
    slots |= {node: node["index"] for node in schedule.inputs}
    last_reader = {arg: step for step in schedule.steps for arg in step.args if arg in schedule.steps}
    return [
        Step(
            partial(
                FUNCTIONS[step.op], **step.params, **({"pick": pick} if step.op == "linear.tuned" else {})
            ),
            [slots[arg] for arg in step.args],
            slots[step],
            [slots[arg] for arg, reader in last_reader.items() if reader is step],
        )
        for step in schedule.steps
    ]


def _execute(steps: list[Step], rest: list[Any], *inputs: Any) -> Tensor:
    values = [*inputs, *rest]
    for kernel, operands, result, spent in steps:
        values[result] = kernel(*[values[slot] for slot in operands])
        for slot in spent:
            values[slot] = None
    return values[-1]  # type: ignore[no-any-return]


class Binder:
    """Makes runners. They share derived weights, each of which is freed with its last runner."""

    def __init__(self, pick: TilePicker | None = None, shared: "Binder | None" = None) -> None:
        self.pick = pick
        self.stamp: int | None = None
        """Set anew when weights were written in a way that their versions may not show."""
        self._alive: weakref.WeakValueDictionary[Any, _Derived] = (
            shared._alive if shared else weakref.WeakValueDictionary()
        )
        self._recent: OrderedDict[_Derived, int] = OrderedDict()
        self._keep_bytes = 0

    def keep_recent(self, limit_bytes: int) -> None:
        """Hold on to this many bytes of weights that no runner uses, in case the next variant does."""
        self._keep_bytes = limit_bytes
        while self._recent and sum(self._recent.values()) >= limit_bytes:
            self._recent.popitem(last=False)

    def forget(self) -> None:
        """Let go of the model's weights. Runners keep what was derived, but later ones will not share it."""
        for derived in list(self._alive.values()):
            derived.sources.clear()
        self._alive.clear()

    def bind(self, schedule: Schedule, weights: Sequence[Tensor]) -> Runner:
        with torch.no_grad():
            return Runner(schedule, [self._derive(node, weights) for node in schedule.constants], self.pick)

    def _derive(self, node: Node, weights: Sequence[Tensor]) -> _Derived:
        sources = [weights[index] for index in sorted(node.leaves)]
        key = (
            self.stamp,
            identity(node, weights),
            *((x.data_ptr(), x.stride(), x.is_inference() or version(x)) for x in sources),
        )
        derived = self._alive.get(key)
        if derived is None:
            with exact_fp32():  # a weight folded in TF32 would keep that error for good
                derived = self._alive[key] = _Derived(_compute(node, weights), sources)
        if self._keep_bytes and node.op != "weight":
            self._recent[derived] = size_bytes(node, sources[0].element_size())
            self._recent.move_to_end(derived)
            self.keep_recent(self._keep_bytes)
        return derived


def identity(node: Node, weights: Sequence[Tensor]) -> Hashable:
    """Equal for constants of equal value, at any site: tied weights are packed once."""
    if node.op == "weight":
        weight = weights[node["index"]]
        return weight.data_ptr(), weight.dtype, weight.shape, weight.stride()
    return node.op, *node.params.items(), *(arg and identity(arg, weights) for arg in node.args)


def _compute(node: Node, weights: Sequence[Tensor]) -> Any:
    if node.op == "weight":
        return weights[node["index"]]
    return FUNCTIONS[node.op](*(arg and _compute(arg, weights) for arg in node.args), **node.params)
