"""Transformers' processors that ban tokens, without their search of the whole vocabulary at every step.

On the CPU that search takes up to 2 ms, which is half as long as a step of Whisper.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from wavescope.variants.patch import Patch

_Banned = Callable[[Any, int], Tensor | None]
# What each bans after a text of this length.
_BANNED: dict[str, _Banned] = {
    "SuppressTokensLogitsProcessor": lambda x, _: x.suppress_tokens,
    "SuppressTokensAtBeginLogitsProcessor": lambda x, n: (
        x.begin_suppress_tokens if n == x.begin_index else None
    ),
    "MinLengthLogitsProcessor": lambda x, n: x.eos_token_id if n < x.min_length else None,
    "MinNewTokensLengthLogitsProcessor": (
        lambda x, n: x.eos_token_id if n - x.prompt_length_to_skip < x.min_new_tokens else None
    ),
}


class QuickBans(Patch):
    """Gives `generate` the same processors, of which those in `_BANNED` are quick."""

    method = "_get_logits_processor"

    @classmethod
    def suits(cls, module: nn.Module) -> bool:
        return hasattr(type(module), cls.method)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        processors = self.unpatched()(*args, **kwargs)
        return type(processors)(map(quick, processors))


def quick(processor: Any) -> Any:
    """The two share their attributes, since Whisper sets some later."""
    kind: Any = type(processor)
    if kind.__module__ != "transformers.generation.logits_process" or kind.__name__ not in _BANNED:
        return processor
    twin = object.__new__(_quick_class(kind))
    twin.__dict__ = vars(processor)
    return twin


@functools.cache
def _quick_class(kind: Any) -> Any:
    def call(self: Any, input_ids: Tensor, scores: Tensor) -> Any:
        if not scores.is_cpu:
            return kind.__call__(self, input_ids, scores)
        if (tokens := _BANNED[kind.__name__](self, input_ids.shape[-1])) is None:
            return scores
        known = tokens[(tokens >= 0) & (tokens < scores.shape[-1])]
        return scores.index_fill(-1, known.long(), -math.inf)

    # Transformers tells processors apart by their classes, and by those classes' names.
    return type(kind.__name__, (kind,), {"__call__": call})
