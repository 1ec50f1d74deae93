"""The process that runs kernels. A config may crash or hang it, and the executor then starts another."""

import os
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wavescope.executor import FatalWorkerError
from wavescope.tuning.errors import TuningError
from wavescope.tuning.live import timing
from wavescope.tuning.live.checking import Expected, call_poisoned, copy_inputs
from wavescope.tuning.live.devices import Device, open_device, require_triton
from wavescope.tuning.live.occupancy import Resources, resources_on
from wavescope.tuning.live.orders import Inspection, Target, TimingOrder
from wavescope.tuning.shapes.mapping import Config, Shape, key
from wavescope.tuning.trials import Trial
from wavescope.tuning.tunables.kernel_code import code_of
from wavescope.tuning.tunables.tunable import Tunable
from wavescope.tuning.tunables.user_kernel import load_spec, tunable_of

_TIMERS = {"cpu": timing.time_on_cpu, "cuda": timing.time_on_gpu, "interpreter": timing.time_once}
_REASON_CHARS = 300


@dataclass(frozen=True, slots=True)
class _Problem:
    shape_key: str
    inputs: Sequence[Any]
    expected: Expected


class KernelWorker:
    def __init__(self, target: Target) -> None:
        self._budget_ms = target.effort.timing_ms
        self._problem: _Problem | None = None
        self._device, self._kernel = _open(target)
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
        }

    def __call__(self, order: TimingOrder | Inspection) -> Any:
        with torch.no_grad():
            return self._measure(order) if isinstance(order, TimingOrder) else self._inspect(order)

    def _measure(self, order: TimingOrder) -> list[Trial]:
        try:
            problem = self._problem_for(order.shape)
        except torch.OutOfMemoryError:
            reason = "the inputs and the reference do not fit in memory"
            return [Trial(order.shape, config, None, None, 0, "failed", reason) for config in order.configs]
        refusals = [self._check(problem, order.shape, config) for config in order.configs]
        correct = [config for config, refusal in zip(order.configs, refusals, strict=True) if refusal is None]
        timed = iter(self._time(problem, order.shape, correct))
        return [refusal or next(timed) for refusal in refusals]

    def _check(self, problem: _Problem, shape: Shape, config: Config) -> Trial | None:
        try:
            mismatch = problem.expected.mismatch(
                call_poisoned(self._kernel.bind(config, copy_inputs(problem.inputs)))
            )
        except Exception as error:
            return Trial(shape, config, None, None, 0, "failed", self._failure_reason(error))
        return Trial(shape, config, None, None, 0, "wrong", mismatch) if mismatch else None

    def _time(self, problem: _Problem, shape: Shape, configs: Sequence[Config]) -> list[Trial]:
        if not configs:
            return []
        try:
            inputs = copy_inputs(problem.inputs)
            calls = [self._kernel.bind(config, inputs) for config in configs]
            samples = _TIMERS[self._device.backend](calls, self._budget_ms)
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

    def _problem_for(self, shape: Shape) -> _Problem:
        if self._problem is None or self._problem.shape_key != key(shape):
            self._problem = None  # frees the last shape's memory first
            inputs = self._inputs(shape, "cuda" if self._device.backend == "cuda" else "cpu")
            kernel = self._kernel
            expected = _call_spec(
                "reference", shape, lambda: Expected(kernel.reference(*copy_inputs(inputs)), kernel.tolerance)
            )
            self._problem = _Problem(key(shape), inputs, expected)
        return self._problem

    def _inputs(self, shape: Shape, device: str) -> Sequence[Any]:
        torch.manual_seed(0)
        inputs = _call_spec("inputs", shape, lambda: self._kernel.inputs(device, **shape))
        return inputs if isinstance(inputs, tuple | list) else (inputs,)

    def _inspect(self, order: Inspection) -> Resources:
        from wavescope.kernels.gpu.compilation import compile_launches, usage_of

        gpu = self._device.gpu
        assert gpu
        try:
            inputs = self._inputs(order.shape, "cuda" if self._device.backend == "cuda" else "meta")
        except torch.OutOfMemoryError:
            return Resources(reason="not compiled: the inputs do not fit in memory")
        try:
            compiled = compile_launches(self._kernel.bind(order.config, inputs), gpu.arch)
        except Exception as error:
            return Resources(reason=self._failure_reason(error))
        if not compiled:
            raise TuningError("The spec's `run` launched no Triton kernel, so there is nothing to compile.")
        # Of several launches, the one that fits worst decides whether the config can run.
        return min(
            (resources_on(gpu, **asdict(usage_of(x))) for x in compiled), key=lambda r: r.blocks_per_sm
        )

    def _failure_reason(self, error: Exception) -> str:
        """The reason to store. Raises if the fault spoiled the CUDA context, as an illegal access does."""
        reason = _reason(error)
        if self._device.backend == "cuda":
            try:
                torch.cuda.synchronize()
            except RuntimeError:
                raise FatalWorkerError(reason) from error
        return reason


def _open(target: Target) -> tuple[Device, Tunable]:
    backend = _backend(target)
    interpreted = backend == "interpreter" or (backend == "cpu" and target.file is not None)
    os.environ["TRITON_INTERPRET"] = str(int(interpreted))  # read when a kernel is defined
    if target.gpu:
        require_triton(backend)
    kernel = None
    if target.file:
        spec = load_spec(target.file, Path(tempfile.mkdtemp(prefix="wavescope-", dir=target.scratch)))
        kernel = tunable_of(spec, target.file)
        if spec.runs_on == "cpu" and (target.gpu or target.device == "cuda"):
            raise TuningError(f"{target.file.name}:{target.file.variable} says that it runs on the CPU.")
        backend = "cpu" if spec.runs_on == "cpu" else "interpreter" if interpreted else backend
    device = Device.absent(target.gpu) if target.gpu else open_device(backend, target.threads)
    return device, kernel or _built_in(target, device)


def _backend(target: Target) -> str:
    if target.gpu:
        return "absent"
    if target.device != "cpu" and os.environ.get("TRITON_INTERPRET") == "1":
        return "interpreter"
    if target.device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return target.device


def _built_in(target: Target, device: Device) -> Tunable:
    if device.backend == "cpu":
        from wavescope.tuning.tunables.cpu_kernels import cpu_kernel

        return cpu_kernel(target.kernel)
    from wavescope.tuning.tunables.triton_kernels import triton_kernel

    amd = device.gpu is not None and device.gpu.arch.startswith("gfx")
    return triton_kernel(target.kernel, "cuda" if device.gpu else "interpreter", target.effort.wide, amd)


def _call_spec(role: str, shape: Shape, call: Callable[[], Any]) -> Any:
    """A fault in `inputs` or `reference` is the spec's and not a config's, so it ends the run."""
    try:
        return call()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise TuningError(f"The kernel's `{role}` failed on {key(shape)}: {_reason(error)}") from error


def _reason(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    # Triton's compile errors quote the source first, and keep the cause apart.
    lines = str(getattr(error, "error_message", None) or error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0] if lines else ''}"[:_REASON_CHARS].rstrip(": ")


def _spread(times_us: Sequence[float]) -> float | None:
    low, median, high = map(float, np.quantile(times_us, [0.2, 0.5, 0.8]))
    return (high - low) / median if len(times_us) > 1 else None
