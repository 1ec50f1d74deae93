"""Load the model that a command names, and make its examples."""

import contextlib
import inspect
import math
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from wavescope.errors import LimitError, WavescopeError
from wavescope.variants.errors import SearchError
from wavescope.variants.models import built_ins
from wavescope.variants.models.specs import Shape, shape_text

_MAX_ELEMENTS = 1 << 26
_TEXT = ((1, 3), (1, 20), (1, 80), (3, 96))
_PAIRS = ((1, 96, 2), (1, 160, 12), (1, 48, 48), (2, 112, 96))
_IMAGES = ((1, 64), (1, 128), (2, 208))
_AUDIO = ((1, 4000), (1, 16000), (2, 32000))
_TARGETS = ((1, 2), (1, 48))


@dataclass(frozen=True)
class LoadedModel:
    """A model, and the way from a shape such as (1, 128) to a call."""

    model: nn.Module
    pattern: str
    defaults: Sequence[Shape]
    make: Callable[..., dict[str, Any]]

    def example(self, shape: Shape) -> dict[str, Any]:
        try:
            inspect.signature(self.make).bind(*shape)
        except TypeError:
            raise SearchError(
                f"This model's shapes are {self.pattern}; {shape_text(shape)} is not one."
            ) from None
        return self.make(*shape)


def load(spec: str, seed: int, device: str = "cpu") -> LoadedModel:
    """A built-in or `hf:NAME`."""
    torch.manual_seed(seed)
    loaded = _hugging_face(spec[3:], device) if spec.startswith("hf:") else _built_in(spec, device)
    loaded.model.eval().to(device)
    return loaded


def _tokens(vocabulary: int, device: str, *shape: int) -> Tensor:
    return torch.randint(min(4, vocabulary - 1), vocabulary, shape).to(device)


def _floats(device: str, *shape: int) -> Tensor:
    if math.prod(shape) > _MAX_ELEMENTS:
        raise LimitError(
            f"An input of shape {shape_text(shape)} is past the limit of {_MAX_ELEMENTS:,} elements."
        )
    return torch.randn(shape).to(device)


def _images(
    model: nn.Module, name: str, channels: int, defaults: Sequence[Shape], device: str
) -> LoadedModel:
    def make(batch: int, height: int, width: int | None = None) -> dict[str, Any]:
        return {name: _floats(device, batch, channels, height, width or height)}

    return LoadedModel(model, "batch x pixels a side, or batch x height x width", defaults, make)


def _pairs(
    model: nn.Module, names: tuple[str, str], vocabulary: int, device: str, **extra: Any
) -> LoadedModel:
    def make(batch: int, source: int, target: int) -> dict[str, Any]:
        return {
            names[0]: _tokens(vocabulary, device, batch, source),
            names[1]: _tokens(vocabulary, device, batch, target),
            **extra,
        }

    return LoadedModel(model, "batch x source tokens x target tokens", _PAIRS, make)


def _built_in(name: str, device: str) -> LoadedModel:
    if name == "convnet":
        return _images(built_ins.ConvNet(), "pixels", 3, ((1, 16), (1, 48), (2, 96)), device)
    if name == "decoder":
        return _pairs(built_ins.Decoder(), ("source", "target"), built_ins.VOCABULARY, device)

    def make(batch: int, tokens: int) -> dict[str, Any]:
        return {"tokens": _tokens(built_ins.VOCABULARY, device, batch, tokens)}

    return LoadedModel(built_ins.Encoder(), "batch x tokens", _TEXT, make)


def _download(name: str) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise SearchError(
            "hf: models need Transformers: run `pip install '.[transformers]'` in the checkout."
        ) from error
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        named = getattr(transformers, (config.architectures or [""])[0], None)
        kind: Any = named if hasattr(named, "main_input_name") else transformers.AutoModel
        return kind.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
    except Exception as error:  # the hub's client has many kinds of failure, and no common base for them
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise SearchError(f"Cannot load {name!r} from Hugging Face or from a folder: {reason}") from error


def _takes(model: nn.Module, example: dict[str, Any]) -> bool:
    with contextlib.suppress(ValueError, RuntimeError), torch.no_grad():
        model(**example)
        return True
    return False


def _hugging_face(name: str, device: str) -> LoadedModel:
    model = _download(name).to(device)
    for part in (getattr(module, "config", None) for module in model.modules()):
        if hasattr(part, "use_cache"):
            part.use_cache = False  # type: ignore[union-attr]
    main = model.main_input_name
    takes = inspect.signature(model.forward).parameters
    if main == "input_ids" and "pixel_values" not in takes:
        return _text(model, device)
    if "decoder_input_ids" in takes and (sizes := _fixed_input(model.config, main)):
        return _transcriber(model, sizes, device)
    if main == "pixel_values" and "input_ids" not in takes and "decoder_input_ids" not in takes:
        return _pictures(model, device)
    if main == "input_values":

        def audio(batch: int, count: int) -> dict[str, Any]:
            return {main: _floats(device, batch, count)}

        return LoadedModel(model, "batch x audio samples", _AUDIO, audio)
    raise SearchError(
        f"Cannot make examples for {name!r}, a {type(model).__name__}. Write a function that returns "
        "the model and its examples, and search file.py:function."
    )


def _text(model: Any, device: str) -> LoadedModel:
    if model.config.is_encoder_decoder:
        return _pairs(model, ("input_ids", "decoder_input_ids"), model.config.vocab_size, device)

    def make(batch: int, tokens: int) -> dict[str, Any]:
        ids = _tokens(model.config.vocab_size, device, batch, tokens)
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    return LoadedModel(model, "batch x tokens", _TEXT, make)


def _pictures(model: Any, device: str) -> LoadedModel:
    pictures = _images(model, "pixel_values", getattr(model.config, "num_channels", 3), _IMAGES, device)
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


def _transcriber(model: Any, sizes: Shape, device: str) -> LoadedModel:
    vocabulary = getattr(model.config, "decoder", model.config).vocab_size

    def make(batch: int, tokens: int) -> dict[str, Any]:
        return {
            model.main_input_name: _floats(device, batch, *sizes),
            "decoder_input_ids": _tokens(vocabulary, device, batch, tokens),
        }

    return LoadedModel(model, "batch x target tokens", _TARGETS, make)


def load_file(
    path: Path, folder: Path, function: str, shapes: Sequence[Shape], seed: int
) -> tuple[nn.Module, Any]:
    """What the user's function returns: a model and its examples. It gets `shapes` if any were given."""
    torch.manual_seed(seed)
    sys.path.insert(0, str(folder))
    try:
        build = runpy.run_path(str(path), run_name=path.stem).get(function)
        if not callable(build):
            raise SearchError(f"{path.name} has no function {function!r}.")
        if shapes and "shapes" not in inspect.signature(build).parameters:
            raise SearchError(
                f"To use --shapes, give {function}() a parameter `shapes`: a list of tuples of sizes."
            )
        built = build(shapes=list(shapes)) if shapes else build()
    except WavescopeError:
        raise
    except (Exception, SystemExit) as error:  # the user's code
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        where = f", line {lines[-1]}" if lines else ""
        raise SearchError(f"{path.name}{where}: {type(error).__name__}: {error}") from error
    if not (isinstance(built, tuple | list) and len(built) == 2 and isinstance(built[0], nn.Module)):
        raise SearchError(
            f"{function}() must return (model, examples): a torch.nn.Module and a list of argument tuples."
        )
    return built[0].eval(), built[1]
