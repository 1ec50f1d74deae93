"""Check and time the variants of one class of subgraphs, on the activations that the model really gives it.

Variants share most of their kernel calls. Each distinct call is timed once, with its weights cold and
its operands warm, and a variant's latency is the sum over its calls. `race.py` then times the best
variants whole, inside the model.
"""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from subprocess import CalledProcessError
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wavescope.kernels.operands import OperandError
from wavescope.kernels.precision import exact_fp32
from wavescope.kernels.timing import rounds
from wavescope.variants.accuracy import relative_error
from wavescope.variants.graph import Graph, Node
from wavescope.variants.mix import is_rounded
from wavescope.variants.runtime import checking
from wavescope.variants.runtime.binding import Binder, Runner
from wavescope.variants.runtime.lowering import Schedule, lower
from wavescope.variants.search import timing
from wavescope.variants.search.pareto import Floats

_REPEATS = 3  # enough to rank variants; the race decides
_MAX_REPEATS = 12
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


class _Call(NamedTuple):
    run: Callable[[], Any]
    activations: list[Any]
    layout: Any  # of the result
    first: timing.Lap
    times_us: list[float]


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
        clock: timing.Clock,
    ) -> None:
        self._weights = weights
        self._samples = samples
        self._binder = binder
        self._timings = timings
        self._flush = flush
        reference = binder.bind(lower(original), weights)
        self._clock = clock
        self._compiled: set[Any] = set()
        with exact_fp32():
            self._checks = [(inputs, reference(*inputs)) for inputs in checks]
        self._dtype: torch.dtype = self._checks[0][1].dtype
        self._device: torch.device = self._checks[0][1].device
        self._own_bytes = max(1, sum(weight.nbytes for weight in weights))
        self.verdicts: dict[str, Verdict] = {}

    def weight_bytes(self, schedule: Schedule) -> int:
        """The site's own weights, which the model keeps, and all that the variant derives from them."""
        return self._own_bytes + sum(schedule.derived(self._dtype.itemsize).values())

    def __call__(self, graph: Graph) -> Floats | None:
        """Microseconds at each sample, then weight bytes. None if the variant is rejected."""
        schedule = lower(graph)
        try:
            runner = self._binder.bind(schedule, self._weights)
            self._compile(runner)
            verdict = self._judge(graph, runner)
            latencies = [self._latency_us(runner, inputs) for inputs in self._samples if not verdict.reason]
        except (*_refusals(), *_failures()) as failure:
            lines = str(getattr(failure, "error_message", None) or failure).strip().splitlines() or [""]
            reason = f"{type(failure).__name__}: {lines[0]}"[:_REASON_CHARS]
            verdict = Verdict(math.nan, reason, broken=not isinstance(failure, _refusals()))
        self.verdicts[graph.root.structure] = verdict
        return None if verdict.reason else np.array([*latencies, self.weight_bytes(schedule)], dtype=float)

    def latencies(self, graphs: Sequence[Graph], seconds: float) -> list[Floats]:
        """No race will settle these choices, so the graphs' calls are timed again while time lasts."""
        runners = [self._binder.bind(lower(graph), self._weights) for graph in graphs]
        deadline_s = self._clock.elapsed_s() + seconds
        for done, inputs in enumerate(self._samples):
            calls: dict[Any, _Call] = {}
            for runner in runners:
                self._latency_us(runner, inputs)
                calls |= self._calls(runner, inputs, skipped=calls)
            left_s = (deadline_s - self._clock.elapsed_s()) / (len(self._samples) - done)
            if left_s > 0:
                taken = list(
                    rounds([None], partial(self._round, list(calls.values())), 1, _MAX_REPEATS, left_s)
                )
                for (key, call), times_us in zip(calls.items(), np.concatenate(taken).T, strict=True):
                    self._timings[key] = min(self._timings[key][0], *times_us), call.layout
        return [np.array([self._latency_us(runner, x) for x in self._samples]) for runner in runners]

    def _round(self, calls: list[_Call], _: None) -> list[float]:
        self._flush()
        return [self._lap(call)() for call in calls]

    def rounding_error(self, graph: Graph) -> float:
        """Of a variant that has been checked; 0 for one that rounds nothing."""
        return self.verdicts[graph.root.structure].error if is_rounded(graph) else 0.0

    @exact_fp32()
    def _judge(self, graph: Graph, runner: Runner) -> Verdict:
        if not is_rounded(graph):
            errors = (checking.error(runner(*inputs), expected) for inputs, expected in self._checks)
            return Verdict.of(max(errors), checking.judged_as(graph, self._dtype))
        inputs, expected = self._checks[0]
        error = relative_error(runner(*inputs), expected)
        return Verdict(error, None if error < 1 else f"rounding leaves an error of {error:.1e}")

    def _compile(self, runner: Runner) -> None:
        """Make each kernel's first call outside the budget: compiling or loading it takes seconds."""
        kernels = {
            (step.op, *step.params.items(), *(arg and arg.shape for arg in step.args))
            for step in runner.schedule.steps
        }
        if kernels <= self._compiled:
            return
        # Our CPU kernels compile once for all sizes. A GPU's libraries choose and load code for each.
        every = [*self._samples, *(inputs for inputs, _ in self._checks)]
        with self._clock.paused():
            for inputs in every if timing.on_gpu(self._device) else every[:1]:
                runner(*inputs)
        self._compiled |= kernels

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
        new = self._calls(runner, inputs, skipped=self._timings)
        for call in new.values():
            call.times_us.extend(us for us in [call.first()] if us > _LONG_CALL_US)
        for repeat in range(_REPEATS):
            if due := [call for call in new.values() if not repeat or min(call.times_us) < _LONG_CALL_US]:
                self._flush()
                [laps] = rounds(due, self._lap, 1, seed=repeat)
                for call, lap in zip(due, laps, strict=True):
                    call.times_us.append(lap())
        # Other work on the machine only ever adds time, so the fastest repeat is the cleanest.
        self._timings.update({key: (min(call.times_us), call.layout) for key, call in new.items()})

    def _calls(self, runner: Runner, inputs: Sequence[Any], skipped: Container[Any]) -> dict[Any, _Call]:
        values = runner.slots(inputs)
        layouts = {node: _layout(inputs[node["index"]]) for node in runner.schedule.inputs}
        new: dict[Any, _Call] = {}
        for step, (kernel, operands, result, _) in zip(runner.schedule.steps, runner.steps, strict=True):
            args = [values[slot] for slot in operands]
            first, values[result] = timing.lap(self._device, kernel, *args)
            layouts[step] = _layout(values[result])
            if (key := _key(step, layouts, self._weights)) not in skipped:
                activations = [x for arg, x in zip(step.args, args, strict=True) if arg in layouts]
                new[key] = _Call(partial(kernel, *args), activations, layouts[step], first, [])
        return new

    def _lap(self, call: _Call) -> timing.Lap:
        for operand in call.activations:
            if isinstance(operand, Tensor):
                operand.sum()  # in the model, the kernel before has just left it in cache
        return timing.lap(self._device, call.run)[0]


def _refusals() -> tuple[type[Exception], ...]:
    """How a sound kernel says that these operands, or this device, are not for it."""
    triton = [import_module("triton").OutOfResources] if find_spec("triton") else []
    return (OperandError, torch.OutOfMemoryError, *triton)


def _failures() -> tuple[type[Exception], ...]:
    """How PyTorch's kernels, Triton, and the C compiler that Triton calls break. Anything else is our bug."""
    triton = [import_module("triton").TritonError] if find_spec("triton") else []
    return (RuntimeError, CalledProcessError, *triton)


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
