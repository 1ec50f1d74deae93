"""All that we use of vLLM's internals. It launches as `TritonExperts` and `TritonWNA16Experts` do."""

import importlib
import math
import os
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from wavescope.tuning.errors import TuningError
from wavescope.tuning.moe.entries import as_config, as_entry
from wavescope.tuning.moe.layer import Layer
from wavescope.tuning.moe.problem import Batch, per_token
from wavescope.tuning.shapes.mapping import Config

NO_GPU = "Triton_interpreter"
"""In place of a GPU's name in the file's, so that no server loads it."""


class Vllm:
    """vLLM's kernel for one layer. Off a GPU this alters vLLM for the rest of the process."""

    def __init__(self, layer: Layer, on_gpu: bool) -> None:
        if not torch.cuda.is_available():
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # else vLLM finds no driver, and swaps Triton for a stub
        try:
            module: Any = importlib.import_module("vllm.model_executor.layers.fused_moe.fused_moe")
        except ImportError as error:
            raise TuningError(f"vLLM cannot be imported where the kernel is to run: {error}.") from error
        self._moe = module
        if self._moe.envs.VLLM_BATCH_INVARIANT:
            raise TuningError("With VLLM_BATCH_INVARIANT set, vLLM reads no config file. Unset it.")
        if not on_gpu:
            self._moe.ops.moe_align_block_size = sort_by_expert
            self._moe.get_device_name_as_file_name = lambda: NO_GPU
        self._layer, form = layer, layer.quantization
        self._block_shape = list(form.block_shape) if form.block_shape else None
        self._uses = {f"use_{name}": form.scheme == name for name in ("int8_w8a16", "int4_w4a16")}
        self._scheme = self._moe._get_config_dtype_str(
            getattr(torch, layer.dtype), use_fp8_w8a8=form.scheme == "fp8_w8a8", **self._uses
        )
        # Rows for other GPUs' experts are skipped, unless one scale is to be found over all rows.
        scanned = form.scheme is not None and form.scales == "tensor" and not form.static_inputs
        self._skips_remote_rows = not (form.group_size or scanned)

    @property
    def fp8(self) -> torch.dtype:
        dtype: torch.dtype = self._moe.current_platform.fp8_dtype()
        return dtype

    @property
    def elsewhere(self) -> float:
        """What a row holds whose expert is on another GPU. A check fills new tensors with NaN."""
        return math.nan if self._skips_remote_rows else 0.0

    @property
    def source_path(self) -> str:
        return str(self._moe.__file__)

    def file_name(self) -> str:
        layer = self._layer
        name = self._moe.get_config_file_name(
            layer.local_experts, layer.intermediate, self._scheme, self._block_shape
        )
        return str(name)

    def has_down_file(self) -> bool:
        return self._block_shape == [128, 128] and bool(self._file(down_moe=True))

    def baselines(self, tokens: int) -> dict[str, Config]:
        """What vLLM would use now, what it would with no file, and the entry of the file that it ships."""
        layer = self._layer
        sizes = (layer.local_experts, layer.intermediate, layer.hidden, layer.topk)
        default = self._moe.get_default_config(tokens, *sizes, self._scheme, self._block_shape)
        with patch.object(self._moe.envs, "VLLM_TUNED_CONFIG_FOLDER", None, create=True):
            shipped = self._file()
        files = {"current": self._file(), "shipped": shipped}
        nearest = {
            name: file[min(file, key=lambda m: abs(m - tokens))] for name, file in files.items() if file
        }
        entries = {"current": default, "default": default} | nearest
        return {name: as_config(entry) for name, entry in entries.items()}

    def _file(self, **which: bool) -> Any:
        read = self._moe.get_moe_configs.__wrapped__  # past its cache
        sizes = (self._layer.local_experts, self._layer.intermediate)
        return read(*sizes, self._scheme, *(self._block_shape or (0, 0)), **which)

    def run(self, batch: Batch, **config: Any) -> tuple[Tensor, Tensor]:
        """Sort the rows by expert, then launch the up and the down projection."""
        layer, entry, tokens = self._layer, as_entry(config), len(batch.topk_ids)
        assignment = self._moe._prepare_expert_assignment(
            batch.topk_ids,
            entry,
            tokens,
            layer.topk,
            layer.experts,
            batch.expert_map,
            **self._uses,
            block_shape=self._block_shape,
            ignore_invalid_experts=batch.expert_map is not None and self._skips_remote_rows,
        )
        return self._project(batch, 0, assignment, entry), self._project(batch, 1, assignment, entry)

    def _project(self, batch: Batch, down: int, assignment: Any, entry: dict[str, Any]) -> Tensor:
        layer, form, tokens = self._layer, self._layer.quantization, len(batch.topk_ids)
        rows, weights = batch.inputs[down], batch.weights[down]
        size = (tokens, layer.topk, layer.projections[down][0])
        out = rows.values.new_empty(size, dtype=getattr(torch, layer.dtype))
        routing = (
            batch.topk_weights if down else None,
            *assignment,
            bool(down) and not layer.weights_on_input,
        )
        compute_type = getattr(self._moe.tl, layer.dtype if rows.scales is None else "bfloat16")
        launch = (*routing, 1 if down else layer.topk, entry, compute_type)
        operands, shared = (
            (rows.values, weights.values, out),
            {**self._uses, "block_shape": self._block_shape},
        )
        if form.group_size:
            self._moe.invoke_fused_moe_wna16_triton_kernel(
                *operands, weights.scales, weights.zero_points, *launch, **shared, num_input_tokens=tokens
            )
            return out
        self._moe.invoke_fused_moe_triton_kernel(
            *operands,
            rows.scales,
            weights.scales,
            *launch,
            **shared,
            use_fp8_w8a8=form.scheme == "fp8_w8a8",
            use_int8_w8a8=form.scheme == "int8_w8a8",
            per_channel_quant=per_token(layer),
            per_out_ch_quant=form.scales == "channel",
            B_bias=weights.bias,
        )
        return out


def sort_by_expert(
    topk_ids: Tensor,
    experts: int,
    block: int,
    sorted_rows: Tensor,
    block_experts: Tensor,
    padded_count: Tensor,
    expert_map: Tensor | None,
    _: None = None,
) -> None:
    """Stands in for vLLM's CUDA operator: each expert's rows in turn, padded to whole blocks."""
    if topk_ids.is_meta:
        return
    routed = topk_ids.flatten() if expert_map is None else expert_map[topk_ids.flatten()]
    sorted_rows.fill_(len(routed))
    block_experts.fill_(0)
    first = 0
    for expert in sorted(set(routed.tolist()) - {-1}):
        rows = (routed == expert).nonzero().flatten()
        blocks = -(-len(rows) // block)
        sorted_rows[first * block :][: len(rows)] = rows
        block_experts[first : first + blocks] = expert
        first += blocks
    padded_count.fill_(first * block)
