"""The process that runs vLLM's kernel."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from wavescope.environment import version_of
from wavescope.errors import LimitError
from wavescope.tuning.errors import TuningError
from wavescope.tuning.live.devices import Device, open_device
from wavescope.tuning.live.timing import Call, time_on_gpu
from wavescope.tuning.live.worker import KernelWorker
from wavescope.tuning.moe.adapter import Vllm
from wavescope.tuning.moe.layer import Layer
from wavescope.tuning.moe.orders import CHECKED_VERSION, MoeTarget
from wavescope.tuning.moe.problem import random_batch, random_weights, reference
from wavescope.tuning.shapes.space import Space
from wavescope.tuning.tunables.tunable import Tunable

_EIGHT_BIT_TOLERANCE = 5e-2  # with 8-bit inputs vLLM rounds to bfloat16, whatever the model's dtype
_FP8_FROM_SM = 89


class MoeWorker(KernelWorker):
    def __init__(self, target: MoeTarget) -> None:
        on_gpu = target.device == "cuda"
        os.environ["TRITON_INTERPRET"] = str(int(not on_gpu))  # read when a kernel is defined
        device = _open_device(target)
        try:
            vllm = Vllm(target.layer, on_gpu)
            self._lookups = {
                "file_name": vllm.file_name(),
                "has_down_file": vllm.has_down_file(),
                "baselines": [vllm.baselines(tokens) for tokens in target.counts],
            }
        except (AttributeError, TypeError, ValueError) as error:
            raise TuningError(
                f"vLLM {version_of('vllm')} could not look up its configs ({error!r}). This command follows "
                f"vLLM {CHECKED_VERSION}. Check that, and any file in VLLM_TUNED_CONFIG_FOLDER."
            ) from error
        super().__init__(target, (device, _tunable(target, vllm, "cuda" if on_gpu else "cpu")))
        if on_gpu:
            self._timer = time_as_graphs

    def facts(self) -> Mapping[str, Any]:
        return {**super().facts(), **self._lookups}


def time_as_graphs(calls: Sequence[Call], budget_ms: float) -> list[list[float]]:
    """vLLM decodes from CUDA graphs. Outside one, a small batch would time Python and not the kernel."""
    samples = []
    for call in calls:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):  # the check has compiled it
            call()
        samples += time_on_gpu([graph.replay], budget_ms)
    return samples


def _open_device(target: MoeTarget) -> Device:
    if target.device == "cuda" and not torch.cuda.is_available():
        raise TuningError(
            "PyTorch sees no GPU here. Run this where the model is served, or reach that GPU with "
            "--ray ADDRESS. --device interpreter tries the command on a tiny model."
        )
    device = open_device(target.device, None)
    if device.gpu:
        _require_fp8(target.layer, device.gpu.name, device.gpu.arch)
    return replace(device, versions=device.versions | {"vllm": version_of("vllm") or ""})


def _require_fp8(layer: Layer, name: str, arch: str) -> None:
    old = arch.startswith("sm_") and int(arch.removeprefix("sm_")) < _FP8_FROM_SM
    if old and layer.quantization.scheme == "fp8_w8a8":
        raise TuningError(
            f"{name} has no fp8 arithmetic, so vLLM serves fp8 weights there with another kernel."
        )


def _tunable(target: MoeTarget, vllm: Vllm, device: str) -> Tunable:
    layer = target.layer
    torch.manual_seed(target.seed)
    try:
        weights = random_weights(layer, device, vllm.fp8)
    except torch.OutOfMemoryError:
        raise LimitError(
            f"The layer's {layer.weight_count:,} weights do not fit in the GPU's free memory. "
            "Stop any server that holds it, or use a larger --tp."
        ) from None
    return Tunable(
        mapping=layer.mapping(),
        space=Space({"m": list(target.counts)}),
        configs=[],  # the search makes its own
        sources={vllm.source_path: Path(vllm.source_path).read_bytes()},
        inputs=lambda _, m: random_batch(layer, weights, m, target.seed),
        run=vllm.run,
        reference=lambda batch: reference(layer, batch, vllm.elsewhere),
        tolerance=_EIGHT_BIT_TOLERANCE if (layer.quantization.scheme or "").endswith("a8") else None,
    )
