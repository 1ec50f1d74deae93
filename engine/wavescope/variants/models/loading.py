"""Load the model that a command names: a built-in, `hf:NAME` or a function in a file."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from wavescope.errors import WavescopeError
from wavescope.variants.errors import SearchError
from wavescope.variants.models import built_ins, examples, hugging_face
from wavescope.variants.models.examples import LoadedModel
from wavescope.variants.models.specs import Shape


def load(
    spec: str, seed: int, device: str = "cpu", text: str | None = None, generate: bool = False
) -> LoadedModel:
    """A built-in or `hf:NAME`, which takes its tokens from `text` if that is given."""
    torch.manual_seed(seed)
    if spec.startswith("hf:"):
        loaded = hugging_face.load(spec[3:], device, text, generate)
    else:
        loaded = _built_in(spec, device)
    loaded.model.eval().to(device)
    return loaded


def _built_in(name: str, device: str) -> LoadedModel:
    if name == "convnet":
        return examples.images(built_ins.ConvNet(), "pixels", 3, ((1, 16), (1, 48), (2, 96)), device)
    draw = partial(examples.random_tokens, built_ins.VOCABULARY, device)
    if name == "decoder":
        return examples.pairs(built_ins.Decoder(), ("source", "target"), draw)

    def make(batch: int, tokens: int) -> dict[str, Any]:
        return {"tokens": draw(batch, tokens)}

    return LoadedModel(built_ins.Encoder(), "batch x tokens", examples.TEXT, make)


def load_file(path: Path, folder: Path, function: str, shapes: Sequence[Shape], seed: int) -> tuple[Any, Any]:
    """What the user's function returns: a model, and its examples or a workload.

    It gets `shapes` if any were given.
    """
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
    match built:
        case (nn.Module() as model, examples_or_workload):
            return model.eval(), examples_or_workload
        case (pipeline, workload) if callable(workload):
            return pipeline, workload
    raise SearchError(
        f"{function}() must return (model, examples): a torch.nn.Module and a list of argument tuples. "
        "In place of the examples it may return a function that uses the model."
    )
