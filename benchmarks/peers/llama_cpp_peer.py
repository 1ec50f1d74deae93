"""A Llama model of Transformers, run by llama.cpp. `llama-cpp-python` compiles it for this processor."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

TYPES = {"F32": gguf.LlamaFileType.ALL_F32, "BF16": gguf.LlamaFileType.MOSTLY_BF16}
TYPES["Q8_0"] = gguf.LlamaFileType.MOSTLY_Q8_0
_CONTEXT_TOKENS = 512


def system_info() -> str:
    return llama_cpp.llama_print_system_info().decode()


def write_gguf(model: Any, kind: str, path: Path) -> None:
    """Weights alone: the benchmark feeds token numbers, so the file needs no tokenizer."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(TYPES[kind])
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Transformers rotates a head's two halves; llama.cpp rotates neighbouring pairs.
            halves = weight.reshape(-1, 2, config.head_dim // 2, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        stored = gguf.GGMLQuantizationType[kind if weight.ndim == 2 else "F32"]
        writer.add_tensor(
            names.get_name(name, try_suffixes=(".weight",)), gguf.quantize(weight, stored), raw_dtype=stored
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    """Through its C interface, so that the binding's sampling in Python costs it nothing."""

    def __init__(self, path: Path, threads: int, flash_attention: bool) -> None:
        llama_cpp._logger.set_verbose(False)
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = options.n_batch = options.n_ubatch = _CONTEXT_TOKENS
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(flash_attention)
        self._context = llama_cpp.llama_init_from_model(model, options)
        self._vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
        self._batch = llama_cpp.llama_batch_init(_CONTEXT_TOKENS, 0, 1)

    def _decode(self, tokens: Sequence[int], start: int, rows: int) -> np.ndarray:
        """The logits of the last `rows` tokens."""
        batch = self._batch
        if not start:
            llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)
        batch.n_tokens = len(tokens)
        for index, token in enumerate(tokens):
            batch.token[index], batch.pos[index], batch.n_seq_id[index] = token, start + index, 1
            batch.seq_id[index][0], batch.logits[index] = 0, index >= len(tokens) - rows
        if llama_cpp.llama_decode(self._context, batch):
            raise RuntimeError("llama.cpp could not decode the batch")
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(self._context), (rows, self._vocabulary))

    def logits(self, tokens: Sequence[int], prompt_tokens: int) -> np.ndarray:
        """The prompt in one call, and the other tokens one by one."""
        rows = [self._decode(tokens[:prompt_tokens], 0, prompt_tokens).copy()]
        rows += [self._decode([tokens[at]], at, 1).copy() for at in range(prompt_tokens, len(tokens))]
        return np.concatenate(rows)

    def generate(self, prompt: Sequence[int], new_tokens: int) -> list[float]:
        """The clock at the start, and after each greedy token."""
        clock, fed, start = [time.perf_counter()], prompt, 0
        for _ in range(new_tokens):
            fed, start = [int(self._decode(fed, start, 1).argmax())], start + len(fed)
            clock.append(time.perf_counter())
        return clock
