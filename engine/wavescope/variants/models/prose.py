"""Real text for a model's examples: rounding errors on random tokens say little about real use."""

from typing import Any

import torch
from torch import Tensor

from wavescope.variants.errors import SearchError

_CHARS_A_TOKEN = 64  # more than any tokenizer averages


def default_text() -> str:
    """Python's manual, which every installation has."""
    from pydoc_data.topics import topics

    chapters = ("objects", "naming", "import", "exceptions", "types", "specialnames", "compound", "debugger")
    return " ".join(word for chapter in chapters for word in topics[chapter].split())


class Prose:
    """Hands out each passage once, so that a check never meets the text of the search."""

    def __init__(self, tokenizer: Any, text: str, device: str) -> None:
        self._tokenizer = tokenizer
        self._text = "\n".join(text.strip().splitlines())
        self._device = device
        self._used = 0

    def __call__(self, batch: int, tokens: int) -> Tensor:
        return torch.tensor([self._passage(tokens) for _ in range(batch)], device=self._device)

    def _passage(self, tokens: int) -> list[int]:
        rest = self._text[self._used : self._used + _CHARS_A_TOKEN * tokens]
        ids: list[int] = self._tokenizer(rest, max_length=tokens, truncation=True).input_ids[:tokens]
        if len(ids) < tokens:
            raise SearchError(
                f"The text's {len(self._text):,} characters are too few for these shapes, since no passage "
                "is used twice. Give a longer one with --text, or smaller shapes with --shapes."
            )
        self._used += len(self._tokenizer.decode(ids, skip_special_tokens=True))
        return ids
