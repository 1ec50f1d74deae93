"""An encoder-decoder model of Transformers, run by CTranslate2 in fp32, greedily and for a fixed length."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np


def _converted(name: str, folder: Path) -> str:
    path = folder / f"{name.replace('/', '--')}.ct2"
    if not path.exists():
        ctranslate2.converters.TransformersConverter(name).convert(str(path), quantization="float32")
    return str(path)


def translator(
    name: str, folder: Path, threads: int, tokenizer: Any, source: Sequence[int], new_tokens: int
) -> Callable[[], list[int]]:
    model = ctranslate2.Translator(_converted(name, folder), compute_type="float32", intra_threads=threads)
    words = [tokenizer.convert_ids_to_tokens(source)]
    lengths = {"max_decoding_length": new_tokens, "end_token": [len(tokenizer) - 1]}  # which never comes
    return lambda: tokenizer.convert_tokens_to_ids(
        model.translate_batch(words, beam_size=1, **lengths)[0].hypotheses[0]
    )


def transcriber(
    name: str,
    folder: Path,
    threads: int,
    features: np.ndarray,
    prompt: Sequence[int],
    suppressed: Sequence[int],
    new_tokens: int,
) -> Callable[[], list[int]]:
    model = ctranslate2.models.Whisper(
        _converted(name, folder), compute_type="float32", intra_threads=threads
    )
    view = ctranslate2.StorageView.from_array(features)
    # It writes at most half of `max_length` tokens.
    options = {"max_length": 2 * new_tokens, "suppress_blank": False, "suppress_tokens": list(suppressed)}
    return lambda: model.generate(view, [list(prompt)], beam_size=1, **options)[0].sequences_ids[0]
