"""A model of Transformers by its name or folder, and the calls that suit its kind."""

import contextlib
import inspect
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from wavescope.variants.errors import SearchError
from wavescope.variants.models import examples, generating
from wavescope.variants.models.examples import LoadedModel, Tokens, random_floats
from wavescope.variants.models.prose import Prose
from wavescope.variants.models.specs import Shape, shape_text

_IMAGES = ((1, 64), (1, 128), (2, 208))
_AUDIO = ((1, 4000), (1, 16000), (2, 32000))
_TARGETS = ((1, 2), (1, 48))
_PROMPTS = ((1, 24), (1, 128))


def load(name: str, device: str, text: str | None, generate: bool) -> LoadedModel:
    model = _download(name).to(device)
    for part in (getattr(module, "config", None) for module in model.modules()):
        if hasattr(part, "use_cache"):
            part.use_cache = generate  # type: ignore[union-attr]
    if generate and not model.can_generate():
        raise SearchError(
            f"{name!r} is a {type(model).__name__}, which writes no text. Leave out --generate."
        )
    main = model.main_input_name
    takes = inspect.signature(model.forward).parameters
    if main == "input_ids" and "pixel_values" not in takes:
        draw: Tokens = partial(examples.random_tokens, model.config.vocab_size, device)
        if text is not None:
            draw = Prose(_tokenizer(name), text, device)
        return replace((_prompts if generate else _text)(model, draw), reads_text=text is not None)
    if "decoder_input_ids" in takes and (sizes := _fixed_input(model.config, main)):
        return _transcriber(model, sizes, device, generate)
    if main == "pixel_values" and "input_ids" not in takes and "decoder_input_ids" not in takes:
        return _pictures(model, device)
    if main == "input_values" and not generate:

        def audio(batch: int, count: int) -> dict[str, Any]:
            return {main: random_floats(device, batch, count)}

        return LoadedModel(model, "batch x audio samples", _AUDIO, audio)
    raise SearchError(
        f"Cannot make examples for {name!r}, a {type(model).__name__}. Write a function that returns "
        "the model and its examples, and search file.py:function."
    )


@contextlib.contextmanager
def _hub(what: str) -> Iterator[Any]:
    try:
        import transformers
    except ImportError as error:
        raise SearchError(
            "hf: models need Transformers: run `pip install '.[transformers]'` in the checkout."
        ) from error
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # the hub's client has many kinds of failure, and no common base for them
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise SearchError(f"Cannot load {what} from Hugging Face or from a folder: {reason}") from error


def _download(name: str) -> Any:
    with _hub(repr(name)) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        named = getattr(transformers, (config.architectures or [""])[0], None)
        kind: Any = named if hasattr(named, "main_input_name") else transformers.AutoModel
        return kind.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)


def _tokenizer(name: str) -> Any:
    with _hub(f"the tokenizer of {name!r}") as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # what a folder without its files gives
            raise ValueError("it has no vocabulary. Save the tokenizer beside the model.")
        return tokenizer


def _takes(model: nn.Module, example: dict[str, Any]) -> bool:
    with contextlib.suppress(ValueError, RuntimeError), torch.no_grad():
        model(**example)
        return True
    return False


def _unmasked(draw: Tokens, batch: int, tokens: int) -> dict[str, Any]:
    ids = draw(batch, tokens)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def _text(model: Any, draw: Tokens) -> LoadedModel:
    if model.config.is_encoder_decoder:
        return examples.pairs(model, ("input_ids", "decoder_input_ids"), draw)
    return LoadedModel(model, "batch x tokens", examples.TEXT, partial(_unmasked, draw))


def _prompts(model: Any, draw: Tokens) -> LoadedModel:
    def make(batch: int, tokens: int) -> dict[str, Any]:
        longest = getattr(model.config, "max_position_embeddings", None)
        if longest and tokens + generating.NEW_TOKENS * (not model.config.is_encoder_decoder) > longest:
            raise SearchError(
                f"This model holds {longest:,} tokens, too few for a prompt of {tokens:,} and "
                f"{generating.NEW_TOKENS} new ones. Give shorter prompts with --shapes."
            )
        return _unmasked(draw, batch, tokens) | generating.greedy(generating.NEW_TOKENS)

    return LoadedModel(model, "batch x prompt tokens", _PROMPTS, make)


def _pictures(model: Any, device: str) -> LoadedModel:
    channels = getattr(model.config, "num_channels", 3)
    pictures = examples.images(model, "pixel_values", channels, _IMAGES, device)
    side = getattr(model.config, "image_size", None)
    # Some vision Transformers take only the size that they were trained at.
    if isinstance(side, int) and not _takes(model, pictures.example(_IMAGES[0])):
        return replace(pictures, defaults=((1, side), (2, side)))
    return pictures


def _fixed_input(config: Any, main: str) -> Shape | None:
    """The one size of spectrogram or picture that a model's encoder reads."""
    if main == "input_features" and hasattr(config, "num_mel_bins"):
        return config.num_mel_bins, 2 * config.max_source_positions  # the encoder halves the frames
    side: Any = getattr(getattr(config, "encoder", None), "image_size", None)
    is_picture = main == "pixel_values" and isinstance(side, int)
    return (config.encoder.num_channels, side, side) if is_picture else None


def _transcriber(model: Any, sizes: Shape, device: str, generate: bool) -> LoadedModel:
    vocabulary = getattr(model.config, "decoder", model.config).vocab_size

    def make(batch: int, tokens: int) -> dict[str, Any]:
        source = {model.main_input_name: random_floats(device, batch, *sizes)}
        if not generate:
            return source | {"decoder_input_ids": examples.random_tokens(vocabulary, device, batch, tokens)}
        if tokens < 2:
            raise SearchError(f"{shape_text((batch, tokens))} has no next token to time. Write 2 or more.")
        return source | generating.greedy(tokens)

    defaults = ((1, generating.NEW_TOKENS),) if generate else _TARGETS
    return LoadedModel(model, "batch x target tokens", defaults, make)
