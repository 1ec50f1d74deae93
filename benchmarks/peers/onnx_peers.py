"""A model exported to ONNX, run by ONNX Runtime or OpenVINO. Each returns the model's results as a list."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from wavescope.kernels.cpu.codegen import jit

Peer = Callable[..., list[Tensor]]


def export(model: nn.Module, call: Mapping[str, Tensor], path: Path) -> Path:
    if not path.exists():
        free = {name: dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO) for name, x in call.items()}
        torch.onnx.export(model, (), path, kwargs=dict(call), dynamic_shapes=free, verbose=False)
    return path


def as_int8(path: Path) -> Path:
    """ONNX Runtime's dynamic quantisation, which it recommends for Transformers, after its own fusions.

    A scale for each row, and 7 bits where sums of 8 would saturate, halve its error and cost it no time.
    """
    import onnx
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    if not (target := path.with_suffix(".int8.onnx")).exists():
        fused = optimize_model(str(path), opt_level=0).model
        fused.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        del fused.graph.value_info[:]  # the quantiser transposes weights, which these would contradict
        saturates = "vpdpbusd" not in jit.host().vectors.dots
        extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(fused, target, per_channel=True, reduce_range=saturates, extra_options=extra)
    return target


def onnx_runtime(path: Path, threads: int) -> Peer:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads must leave the cores to the next in turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    return lambda **call: [
        torch.from_numpy(x) for x in session.run(None, {k: v.numpy() for k, v in call.items()})
    ]


def open_vino(path: Path, threads: int) -> tuple[Peer, str]:
    """At its default precision, whose name is returned too: bf16 where the processor has it."""
    import openvino

    options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    compiled = openvino.Core().compile_model(path, "CPU", options)
    request = compiled.create_infer_request()

    def run(**call: Tensor) -> list[Tensor]:
        results = request.infer({k: v.numpy() for k, v in call.items()}, share_inputs=True)
        return [torch.from_numpy(x) for x in results.values()]

    return run, compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
