"""Launch vLLM's MoE kernel with tensors that hold no data, as we do and as its server does."""

import importlib
from unittest.mock import patch

import torch
from triton.runtime.jit import JITFunction

from wavescope.kernels.gpu.compilation import compile_launches, usage_of
from wavescope.tuning.moe.problem import per_token, random_batch, random_weights
from wavescope.tuning.shapes.gpus import find_gpu
from wavescope.tuning.shapes.occupancy import resources_on

PACKAGE = "vllm.model_executor.layers.fused_moe"


class OnGpu(torch.Tensor):
    """vLLM loads block-fp8 weights through TMA only if they say that they are on a GPU."""

    device = torch.device("cuda")


def empty_batch(layer, tokens):
    batch = random_batch(layer, random_weights(layer, "meta", torch.float8_e4m3fn), tokens, seed=0)
    for weights in batch.weights:
        weights.values.__class__ = OnGpu
    return batch


def launches(call):
    """Each launch's kernel, grid and arguments, with tensors as their dtype, shape and strides."""

    def plain(value):
        if isinstance(value, torch.Tensor):
            return value.dtype, value.shape, value.stride()
        return getattr(value, "block_shape", value)  # of a TMA descriptor

    def record(kernel, *args, grid, warmup, **named):
        named |= dict(zip(kernel.arg_names, args, strict=False))
        found.append(
            {"kernel": kernel.__name__, "grid": grid(named)} | {n: plain(v) for n, v in named.items()}
        )

    found = []
    with patch.object(JITFunction, "run", record):
        call()
    return found


def why_unfit_for_h100(call):
    """Compile both projections for sm_90. Each gives None if it fits on an SM."""
    compiled = compile_launches(call, "sm_90")
    assert all(".target sm_90" in kernel.asm["ptx"] for kernel in compiled)
    usages = [usage_of(kernel) for kernel in compiled]
    fields = ("warps", "shared_bytes", "registers", "spill_bytes")
    return [resources_on(find_gpu("H100"), **{f: getattr(u, f) for f in fields}).reason for u in usages]


def serve(layer, batch):
    """Run the class that vLLM's server runs, with its own lookup. Its CUDA operators are left out."""
    module = importlib.import_module(f"{PACKAGE}.experts.triton_moe")
    experts = _experts(module, layer, batch)
    (up, down), (rows, between) = batch.weights, batch.inputs
    dtype, tokens = getattr(torch, layer.dtype), len(batch.topk_ids)
    spaces = [torch.empty(tokens * layer.topk * 2**16, dtype=dtype, device="meta") for _ in range(2)]
    quantised = lambda *_, **__: (between.values, between.scales)  # noqa: E731
    with (
        patch.multiple(module, moe_kernel_quantize_input=quantised, masked_amax_scale=lambda *_, **__: None),
        patch.multiple(module.ops, silu_and_mul_per_block_quant=quantised, moe_sum=lambda *_: None),
        patch.object(module, "is_deep_gemm_e8m0_used", lambda: False),
        patch.object(module.TritonExperts, "activation", lambda *_: None),
    ):
        experts.apply(
            *(None, rows.values, up.values, down.values, batch.topk_weights, batch.topk_ids),
            *(experts.moe_config.activation, layer.experts, batch.expert_map),
            *(rows.scales, experts.a2_scale, *spaces, None, layer.weights_on_input),
        )


def _experts(module, layer, batch):
    config, form, (up, down) = importlib.import_module(f"{PACKAGE}.config"), layer.quantization, batch.weights
    tensors = {"w1_scale": up.scales, "w2_scale": down.scales}
    if form.group_size:
        make = getattr(config, f"{form.scheme}_moe_quant_config")
        scales = make(
            **tensors, w1_zp=up.zero_points, w2_zp=down.zero_points, block_shape=[0, form.group_size]
        )
    else:
        scales = config.FusedMoEQuantConfig.make(
            up.values.dtype if form.scheme else None,
            per_act_token_quant=per_token(layer),
            per_out_ch_quant=form.scales == "channel",
            block_shape=form.block_shape and list(form.block_shape),
            a2_scale=batch.inputs[1].scales if form.static_inputs else None,
            **tensors,
            w1_bias=up.bias,
            w2_bias=down.bias,
        )
    sizes = config.FusedMoEConfig(
        *(layer.experts, layer.topk, layer.hidden, layer.intermediate, layer.local_experts, layer.experts),
        *(module.MoEActivation.SILU, "meta", config.RoutingMethodType.Default),
        *(config.FusedMoEParallelConfig.make_no_parallel(), getattr(torch, layer.dtype)),
    )
    return (module.TritonWNA16Experts if form.group_size else module.TritonExperts)(sizes, scales)
