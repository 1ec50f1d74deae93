"""Check and time the variants of one class of subgraphs, on the activations that the model really gives it.

Variants share most of their kernel calls. Each distinct call is timed once, with its weights cold and
its operands warm, and a variant's latency is the sum over its calls. `race.py` then times the best
variants whole, inside the model.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wavescope.kernels.operands import OperandError
from wavescope.kernels.timing import rounds
from wavescope.variants.graph import Graph, Node
from wavescope.variants.runtime import checking
from wavescope.variants.runtime.binding import Binder, Runner
from wavescope.variants.runtime.lowering import Schedule, lower
from wavescope.variants.search.pareto import Floats
from wavescope.variants.search.timing import timed

_REPEATS = 3  # enough to rank variants; the race decides
_REASON_CHARS = 300
_LONG_CALL_US = 10_000  # the cache matters little to such a call, and so does noise

Timings = dict[Any, tuple[float, Any]]
"""A kernel call's microseconds and the layout of its result. Classes share one of these."""


@dataclass(frozen=True, slots=True)
class Verdict:
    error: float
    reason: str | None  # why the variant is rejected
    broken: bool = False  # neither rounding nor a kernel's refusal explains it, so the user is told

    @staticmethod
    def of(error: float, dtype: torch.dtype, where: str = "") -> "Verdict":
        excess = error / checking.tolerance(dtype)
        reason = f"differs from the original by {error:.1e}{where}" if excess > 1 else None
        return Verdict(error, reason, excess > checking.MODEL_FACTOR)


class Bench:
    def __init__(
        self,
        original: Graph,
        weights: Sequence[Tensor],
        samples: Sequence[Sequence[Any]],
        checks: Sequence[Sequence[Any]],
        binder: Binder,
        timings: Timings,
        flush: Callable[[], None],
    ) -> None:
        self._weights = weights
        self._samples = samples
        self._binder = binder
        self._timings = timings
        self._flush = flush
        reference = binder.bind(lower(original), weights)
        self._checks = [(inputs, reference(*inputs)) for inputs in checks]
        self._dtype: torch.dtype = self._checks[0][1].dtype
        self._own_bytes = max(1, sum(weight.nbytes for weight in weights))
        self.verdicts: dict[str, Verdict] = {}

    def weight_bytes(self, schedule: Schedule) -> int:
        """The site's own weights, which the model keeps, and all that the variant derives from them."""
        return self._own_bytes + sum(schedule.derived().values()) * self._dtype.itemsize

    def __call__(self, graph: Graph) -> Floats | None:
        """Microseconds at each sample, then weight bytes. None if the variant is rejected."""
        schedule = lower(graph)
        try:
            runner = self._binder.bind(schedule, self._weights)
            error = max(checking.error(runner(*inputs), expected) for inputs, expected in self._checks)
            verdict = Verdict.of(error, self._dtype)
            latencies = [self._latency_us(runner, inputs) for inputs in self._samples if not verdict.reason]
        except (OperandError, RuntimeError) as failure:  # how our kernels refuse, and how PyTorch's fail
            reason = f"{type(failure).__name__}: {failure}".splitlines()[0][:_REASON_CHARS]
            verdict = Verdict(
                math.nan, reason, not isinstance(failure, OperandError | torch.OutOfMemoryError)
            )
        self.verdicts[graph.root.structure] = verdict
        return None if verdict.reason else np.array([*latencies, self.weight_bytes(schedule)], dtype=float)

    def _latency_us(self, runner: Runner, inputs: Sequence[Any]) -> float:
        layouts = {node: _layout(inputs[node["index"]]) for node in runner.schedule.inputs}
        total = 0.0
        for step in runner.schedule.steps:
            key = _key(step, layouts, self._weights)
            if key not in self._timings:
                self._measure(runner, inputs)
            latency_us, layouts[step] = self._timings[key]
            total += latency_us
        return total

    def _measure(self, runner: Runner, inputs: Sequence[Any]) -> None:
        """Time each call of this variant that no variant has made before."""
        values = runner.slots(inputs)
        layouts = {node: _layout(inputs[node["index"]]) for node in runner.schedule.inputs}
        new: dict[Any, _Call] = {}
        for step, (kernel, operands, result, _) in zip(runner.schedule.steps, runner.steps, strict=True):
            args = [values[slot] for slot in operands]
            first_us, values[result] = timed(kernel, *args)
            layouts[step] = _layout(values[result])
            if (key := _key(step, layouts, self._weights)) not in self._timings:
                activations = [x for arg, x in zip(step.args, args, strict=True) if arg in layouts]
                times_us = [first_us] if first_us > _LONG_CALL_US else []
                new[key] = _Call(partial(kernel, *args), activations, layouts[step], times_us)
        for repeat in range(_REPEATS):
            if due := [call for call in new.values() if not repeat or min(call.times_us) < _LONG_CALL_US]:
                self._flush()
                next(rounds(due, _Call.measure, 1, seed=repeat))
        # Other work on the machine only ever adds time, so the fastest repeat is the cleanest.
        self._timings.update({key: (min(call.times_us), call.layout) for key, call in new.items()})


class _Call(NamedTuple):
    run: Callable[[], Any]
    activations: list[Any]
    layout: Any  # of the result
    times_us: list[float]

    def measure(self) -> None:
        for operand in self.activations:
            if isinstance(operand, Tensor):
                operand.sum()  # in the model, the kernel before has just left it in cache
        self.times_us.append(timed(self.run)[0])


def _layout(value: Any) -> Any:
    return (value.shape, value.stride(), value.dtype) if isinstance(value, Tensor) else value


def _key(step: Node, layouts: dict[Node, Any], weights: Sequence[Tensor]) -> Any:
    def describe(arg: Node | None) -> Any:
        if arg is None or not arg.constant:
            return arg and layouts[arg]
        if arg.op.startswith("pack."):
            return arg.dims, *arg.params.items()
        strided = len(arg.dims) > 1 and arg.op == "weight" and not weights[arg["index"]].is_contiguous()
        return arg.dims, strided

    return step.op, tuple(step.params.items()), tuple(map(describe, step.args))
