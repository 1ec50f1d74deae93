"""Tiny language models of many families, with random weights."""

import torch
import transformers

VOCABULARY = 97
_COMMON = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
_DECODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.2}
_LLAMA = _DECODER | {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
_BART = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 2, "attention_heads": 4, "ffn_dim": 48}.items()
} | {"d_model": 32, "init_std": 0.2, "decoder_start_token_id": 1}

CONFIGS = {
    "llama": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
    "gemma": _LLAMA,
    "gemma2": _LLAMA | {"sliding_window": 6, "attn_implementation": "eager"},
    "gemma3_text": _LLAMA | {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
    "mistral": _LLAMA | {"sliding_window": 6},
    "phi": _DECODER | {"intermediate_size": 48},
    "phi3": _DECODER | {"intermediate_size": 48},
    "gpt2": _DECODER,
    "gpt_neox": _DECODER | {"intermediate_size": 48},
    "opt": _DECODER | {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2},
    "bart": _BART | {"forced_eos_token_id": None},
    "t5": {
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 48,
        "num_layers": 2,
        "num_heads": 4,
        "decoder_start_token_id": 0,
    },
    "whisper": _BART | {"num_mel_bins": 8, "max_source_positions": 20, "begin_suppress_tokens": None},
}


def tiny(family, **changes):
    torch.manual_seed(0)
    settings = _COMMON | CONFIGS.get(family, _LLAMA) | changes
    config = transformers.AutoConfig.for_model(family, **settings)
    if family == "whisper":
        return transformers.AutoModelForSpeechSeq2Seq.from_config(config).eval()
    maker = (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )
    return maker.from_config(config).eval()


def prompt(model, *lengths, seed=0):
    """A batch of these lengths, padded as the model expects."""
    generator = torch.Generator().manual_seed(seed)
    if model.main_input_name == "input_features":
        return {"input_features": torch.randn(len(lengths), 8, 40, generator=generator)}
    ids = torch.randint(3, VOCABULARY, (len(lengths), max(lengths)), generator=generator)
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    mask = mask if model.config.is_encoder_decoder else mask.flip(1)
    return {"input_ids": ids * mask, "attention_mask": mask}
