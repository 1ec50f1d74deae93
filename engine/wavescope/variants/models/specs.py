"""How models and shapes are named on the command line. Nothing here imports PyTorch."""

import math
import re
from pathlib import Path

from wavescope.errors import LimitError
from wavescope.variants.errors import SearchError

BUILT_INS = {
    "encoder": "a four-layer Transformer encoder; shapes are batch x tokens",
    "decoder": "cross-attention with low-rank adapters; shapes are batch x source tokens x target tokens",
    "convnet": "a small residual network; shapes are batch x pixels a side",
}
_BUILT_IN_RANKS = {"encoder": (2,), "decoder": (3,), "convnet": (2, 3)}
MAX_SHAPES = 16
MAX_SHAPE_PRODUCT = 1 << 24
_MAX_TEXT = 10_000  # characters; far more than the most shapes take

Shape = tuple[int, ...]


def model_file(spec: str) -> tuple[Path, str] | None:
    """The file and the function of `file.py:function`."""
    path, _, function = spec.rpartition(":")
    return (Path(path), function) if path.lower().endswith(".py") and not spec.startswith("hf:") else None


def check_model(spec: str) -> str:
    """The spec in its usual spelling."""
    spec = spec.strip()
    if "\0" in spec:
        raise SearchError(f"The model's name {spec[:80]!r} holds a NUL character.")
    if spec.lower().removeprefix("builtin:") in BUILT_INS:
        return spec.lower().removeprefix("builtin:")
    if spec[:3].lower() == "hf:" and spec[3:].strip():
        return "hf:" + spec[3:].strip()
    if (found := model_file(spec)) and found[1].isidentifier():
        return spec
    raise SearchError(
        f"Cannot tell which model {spec!r} is. "
        f"Use hf:NAME, file.py:function, or a built-in: {', '.join(BUILT_INS)}."
    )


def check_shape(spec: str, shape: Shape) -> None:
    """As far as can be told without loading the model."""
    if spec in BUILT_INS and len(shape) not in _BUILT_IN_RANKS[spec]:
        raise SearchError(f"The {spec} is {BUILT_INS[spec]}; {shape_text(shape)} is not one.")
    if spec.startswith("hf:") and len(shape) > 3:
        raise SearchError(
            f"A Hugging Face model's shapes have two or three sizes, such as batch x tokens; "
            f"{shape_text(shape)} is not one."
        )


def parse_shapes(text: str) -> list[Shape]:
    """Shapes such as "1x8, 1x32 8x128", in order and without repeats."""
    shapes = []
    for word in re.split(r"[\s,;]+", re.sub(r"\s*[xX×*]\s*", "x", text[:_MAX_TEXT].lstrip("\ufeff"))):
        if not word:
            continue
        if not re.fullmatch(r"[0-9]{1,12}(x[0-9]{1,12}){1,5}", word) or not all(
            sizes := tuple(map(int, word.split("x")))
        ):
            raise SearchError(
                f"Cannot read the shape {word[:40]!r}. "
                "Write positive sizes joined by x, the batch first: 1x8,4x128."
            )
        if math.prod(sizes) > MAX_SHAPE_PRODUCT:
            raise LimitError(f"The sizes of {word} multiply to more than {MAX_SHAPE_PRODUCT:,}.")
        shapes.append(sizes)
    shapes = list(dict.fromkeys(shapes))
    if len(shapes) > MAX_SHAPES or len(text) > _MAX_TEXT:
        raise LimitError(f"A search takes up to {MAX_SHAPES} shapes. Four or five are plenty.")
    return shapes


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape))
