"""The process that runs kernels. A config may crash or hang it, and the executor then starts another."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from wavescope.executor import FatalWorkerError
from wavescope.kernels.precision import exact_fp32
from wavescope.tuning.errors import TuningError, first_line
from wavescope.tuning.inference.launches import observe
from wavescope.tuning.live import timing
from wavescope.tuning.live.checking import Expected, copy_inputs
from wavescope.tuning.live.consensus import consensus, output_of
from wavescope.tuning.live.devices import Device
from wavescope.tuning.live.loading import TENSOR_DEVICES, driver_for, load, triton_context
from wavescope.tuning.live.orders import Inspection, KeyQuery, Target, TimingOrder
from wavescope.tuning.shapes.mapping import Config, Shape, key
from wavescope.tuning.shapes.occupancy import Resources, resources_on
from wavescope.tuning.trials import Trial
from wavescope.tuning.tunables.kernel_code import code_of
from wavescope.tuning.tunables.tunable import Tunable

_Result = TypeVar("_Result")
_TIMERS = {"cpu": timing.time_on_cpu, "cuda": timing.time_on_gpu, "interpreter": timing.time_once}


@dataclass(frozen=True, slots=True)
class _Problem:
    case: tuple[str, bool]
    inputs: Sequence[Any]
    expected: Expected | None


class KernelWorker:
    def __init__(self, target: Target, loaded: tuple[Device, Tunable] | None = None) -> None:
        self._budget_ms = target.effort.timing_ms
        self._problem: _Problem | None = None
        self._device, self._kernel = loaded or load(target)
        self._timer = _TIMERS.get(self._device.backend, timing.time_once)
        self._space = self._kernel.space.with_settings(target.settings)

    def facts(self) -> Mapping[str, Any]:
        """The fields of `orders.LoadedKernel`, as plain values."""
        kernel = self._kernel
        return {
            "device": asdict(self._device),
            "mapping": kernel.mapping.to_json(),
            "space": asdict(self._space),
            "configs": [dict(config) for config in kernel.configs],
            "vendors": list(kernel.vendor),
            "kernel_hash": kernel.kernel_hash,
            "kernel_code": code_of(kernel.sources),
            "arguments": dict(kernel.arguments),
            "notes": list(kernel.notes),
            "has_reference": kernel.reference is not None,
            "autotuned": kernel.autotuner is not None,
        }

    def __call__(self, order: TimingOrder | Inspection | KeyQuery) -> Any:
        with torch.no_grad(), exact_fp32(), triton_context(self._device):
            if isinstance(order, TimingOrder):
                return self._measure(order)
            return self._inspect(order) if isinstance(order, Inspection) else self._autotune_key(order.shape)

    def _measure(self, order: TimingOrder) -> list[Trial]:
        try:
            problem = self._problem_for(order)
        except torch.OutOfMemoryError:
            reason = "the inputs and the reference do not fit in memory"
            return [Trial(order.shape, config, None, None, 0, "failed", reason) for config in order.configs]
        refusals = [self._check(problem, order.shape, config) for config in order.configs]
        if order.dry_run:
            return []
        correct = [config for config, refusal in zip(order.configs, refusals, strict=True) if refusal is None]
        timed = iter(self._time(problem, order.shape, correct))
        return [refusal or next(timed) for refusal in refusals]

    def _check(self, problem: _Problem, shape: Shape, config: Config) -> Trial | None:
        try:
            output = output_of(self._kernel, config, problem.inputs)
            mismatch = problem.expected.mismatch(output) if problem.expected else None
        except Exception as error:
            return Trial(shape, config, None, None, 0, "failed", self._failure_reason(error))
        return Trial(shape, config, None, None, 0, "wrong", mismatch) if mismatch else None

    def _time(self, problem: _Problem, shape: Shape, configs: Sequence[Config]) -> list[Trial]:
        if not configs:
            return []
        try:
            inputs = copy_inputs(problem.inputs)
            calls = [self._kernel.bind(config, inputs) for config in configs]
            samples = self._timer(calls, self._budget_ms)
        except Exception as error:
            reason = self._failure_reason(error)
            if len(configs) == 1:
                return [Trial(shape, configs[0], None, None, 0, "failed", reason)]
            return [trial for config in configs for trial in self._time(problem, shape, [config])]
        typical = timing.undisturbed_us if self._device.backend == "cpu" else statistics.median
        return [
            Trial(shape, config, typical(times), _spread(times), len(times))
            for config, times in zip(configs, samples, strict=True)
        ]

    def _problem_for(self, order: TimingOrder) -> _Problem:
        case = (key(order.shape), order.dry_run)
        if self._problem is None or self._problem.case != case:
            self._problem = None  # frees the last shape's memory first
            inputs = self._inputs(order.shape)
            self._problem = _Problem(case, inputs, None if order.dry_run else self._expected(order, inputs))
        return self._problem

    def _expected(self, order: TimingOrder, inputs: Sequence[Any]) -> Expected | None:
        kernel = self._kernel
        if (reference := kernel.reference) is None:
            return consensus(kernel, order.shape, inputs, order.crashed, self._failure_reason)
        return _call_spec(
            "reference", order.shape, lambda: Expected(reference(*copy_inputs(inputs)), kernel.tolerance)
        )

    def _inputs(self, shape: Shape) -> Sequence[Any]:
        torch.manual_seed(0)
        device = TENSOR_DEVICES[self._device.backend]
        return _call_spec("inputs", shape, lambda: self._kernel.inputs_for(device, shape))

    def _inspect(self, order: Inspection) -> Resources:
        from wavescope.kernels.gpu.compilation import compile_launches, usage_of

        gpu, kernel = self._device.gpu, self._kernel
        assert gpu
        try:
            call = kernel.bind(order.config, self._inputs(order.shape))
        except torch.OutOfMemoryError:
            return Resources(reason="not compiled: the inputs do not fit in memory")
        try:
            compiled = compile_launches(
                call,
                driver_for(gpu),
                lambda launch: not kernel.autotuner or kernel.is_tuned(launch, order.config),
            )
        except Exception as error:
            return Resources(reason=self._failure_reason(error))
        if not compiled:
            raise TuningError("The spec's `run` launched no Triton kernel, so there is nothing to compile.")
        # Of several launches, the one that fits worst decides whether the config can run.
        return min(
            (resources_on(gpu, **asdict(usage_of(x))) for x in compiled), key=lambda r: r.blocks_per_sm
        )

    def _autotune_key(self, shape: Shape) -> str | None:
        """None if no config reaches the launch. Meta tensors serve, unless the wrapper reads values."""
        kernel = self._kernel
        for device in ("meta", TENSOR_DEVICES[self._device.backend]):
            for config in kernel.configs:
                with suppress(Exception):
                    seen = observe(kernel, shape, config, kernel.inputs_for(device, shape))
                    return seen.autotune_key if seen else None
        return None

    def _failure_reason(self, error: Exception) -> str:
        """The reason to store. Raises if the fault spoiled the CUDA context, as an illegal access does."""
        reason = first_line(error)
        if self._device.backend == "cuda":
            try:
                torch.cuda.synchronize()
            except RuntimeError:
                raise FatalWorkerError(reason) from error
        return reason


def _call_spec(role: str, shape: Shape, call: Callable[[], _Result]) -> _Result:
    """A fault in `inputs` or `reference` is the spec's and not a config's, so it ends the run."""
    try:
        return call()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise TuningError(f"The kernel's `{role}` failed on {key(shape)}: {first_line(error)}") from error


def _spread(times_us: Sequence[float]) -> float | None:
    low, median, high = map(float, np.quantile(times_us, [0.2, 0.5, 0.8]))
    return (high - low) / median if len(times_us) > 1 else None
